"""Adding the columns and partitions that a load needs, in its own transaction."""
