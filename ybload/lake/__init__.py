"""Delta Lake, Iceberg and Paimon tables: a snapshot to its files and their readers."""
