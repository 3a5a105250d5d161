"""Names, globs and URIs to files that can be opened."""
