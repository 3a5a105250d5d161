"""The `ybload` schema: what each load did, and which rows each table has received."""
