"""One load on a Dask cluster: the driver leads, and each task is a follower on a connection of its own."""
