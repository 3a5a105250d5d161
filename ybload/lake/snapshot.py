"""What a table format provides: one snapshot's schema and data files.

A format is a module with `read_snapshot(location: Location, snapshot_id: int | None) -> Snapshot`, which
`lake/formats.py` imports when it meets such a table. Without an id it reads the latest snapshot. It raises
SourceError for a damaged table, an unknown id, and any feature that it cannot apply.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.storage.tree import Tree
from ybload.storage.uris import Bucket

FIELD_ID = b"PARQUET:field_id"
"""A key of a field's metadata, at any depth. In files that have field ids, the field goes by this id."""

STORED_NAMES = b"ybload:stored_names"
"""A key of a field's metadata, at any depth: a JSON list of the names that it has in files, where it does
not go by id. Without this key, a field goes by its own name."""


class Location(NamedTuple):
    """Where a table lies."""

    name: str
    """For messages: an absolute path, or a URI with no secret in it."""
    path: str
    """The table's directory or metadata file: an absolute path, or a key in the bucket."""
    bucket: Bucket | None
    """None on disk. `clouds.with_environment` adds the keys that the environment holds."""
    locate: Callable[[str], tuple[Tree, str]]
    """Gives the load's own disk or bucket for an absolute path or a URI, and the path there."""
    trusts_newest_metadata: bool = False


@dataclass(frozen=True)
class DataFile:
    """A live data file, or several that the format merges. It becomes one source of the load.

    `stream` is pickled for Dask workers, so it is a partial of a module-level function, or such an object.
    """

    path: str
    """Relative to `Snapshot.root`, or else an absolute path or a URI. It is not percent-encoded."""
    size: int
    """Its stored bytes, by the table's metadata."""
    partition: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """The fields that have one value in all its rows, by name. What the file stores for them is not read."""
    deletes: str = ""
    """Empty if the live rows are just the rows in the file. Else a text that is the same at two snapshots
    only if the live rows are, such as a digest of the deleted positions or of the other files' paths."""
    deleted_rows: Callable[[], NDArray[np.int64]] | None = None
    """Gives the ascending, distinct, 0-based positions of the deleted rows, for our reader to leave out.
    It is called once, on any thread, and only if the file is to be read."""
    stream: Callable[[Sequence[str]], Iterator[pa.RecordBatch]] | None = None
    """Only where our readers cannot read the file. Gives the live rows, in the same order each time, with
    the named fields of `Snapshot.schema` (at least one). Raises SourceError."""
    merged: Sequence[str] = ()
    """The other data files whose rows `stream` merges in, spelt as `path` is."""
    format: str = "parquet"
    """`parquet` or `orc`: which of our readers reads it, if there is no `stream`."""


@dataclass(frozen=True)
class Snapshot:
    """A table's state at one commit."""

    root: str
    """The table's directory: `Location.name`, or else an absolute path or a URI."""
    id: int | None
    """What --snapshot takes. None for a table that has no snapshot yet."""
    schema: pa.Schema
    """The fields as users know them, partition fields included. Each file's fields are matched to these at
    every depth, and widened to their types. A field that a file lacks is NULL, or has its default."""
    files: Sequence[DataFile]
    """In the order of loading. Oldest first lets the newest row of a key win an upsert."""
    defaults: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """By name: the value of a top-level field in the files that were written before it was added."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """By name: why a top-level field cannot be read. A load that would use it is refused."""
