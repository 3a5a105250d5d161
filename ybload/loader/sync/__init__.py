"""--sync: what to read, which rows to delete, and the state that lets the next sync read less."""
