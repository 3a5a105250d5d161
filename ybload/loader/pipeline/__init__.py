"""The sources' rows, in order, as chunks that are ready for COPY."""
