"""Iceberg tables, planned by pyiceberg."""
