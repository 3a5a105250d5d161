"""The `.bad` file: rows that were set aside, in a form that a person can edit and load again."""
