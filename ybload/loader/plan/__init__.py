"""Fields and the table's catalog entry to a column mapping, or to all the mismatches."""
