"""--verify: comparing the sources with the table, and changing nothing."""
