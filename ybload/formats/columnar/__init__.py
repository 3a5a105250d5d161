"""What the readers of Parquet, ORC and Arrow data share."""
