"""An Arrow column to the type of its target column, plus the rows that do not fit and why."""
