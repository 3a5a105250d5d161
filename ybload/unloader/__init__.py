"""ybunload: query -> connections -> text or Parquet -> parts -> destination. `job` joins them."""
