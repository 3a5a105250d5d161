"""A source to Arrow batches. Each format implements `Reader`."""
