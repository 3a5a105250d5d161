"""The threads or Dask tasks that read rows and load them over further connections."""
