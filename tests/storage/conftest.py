from tests.support.gpfdist import gpfdist
from tests.support.stores import azure, gs, s3, store

__all__ = ["azure", "gpfdist", "gs", "s3", "store"]
