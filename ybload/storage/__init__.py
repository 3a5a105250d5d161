"""Finding and opening sources: local files, pipes, objects in stores and gpfdist."""
