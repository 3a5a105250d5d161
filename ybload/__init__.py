"""A bulk loader of Parquet, delimited text and ORC into PostgreSQL."""
