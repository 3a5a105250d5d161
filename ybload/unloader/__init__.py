"""ybunload: writing a table or a query's rows to CSV, text or Parquet files. Start reading at `run`."""
