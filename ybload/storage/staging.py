"""The names by which a directory shows that a writer has begun there and not finished."""

import re
from collections.abc import Collection

_STAGING = re.compile(r"_temporary|__magic.*|[._].*staging[-_].+|_tmp\..+|.+\._COPYING_", re.S)
"""The temporary names used by Hadoop's and Spark's committers, Hive, and `hadoop fs -put`."""


def staging_among(names: Collection[str]) -> list[str]:
    """Return those of a directory's names that belong to an unfinished write."""
    return [
        name
        for name in names
        if _STAGING.fullmatch(name)
        or (name.startswith("_started_") and name.replace("_started_", "_committed_") not in names)
    ]
