"""Finding out whether a key comes twice among staged rows, from a 64-bit hash of each row's key.

That is quicker than sorting the rows. It also works across connections, which cannot see each other's
staging tables, and which do not meet in the table when one of them leaves a row alone. Equal keys have equal
fingerprints. Two other keys rarely do, and then the load only takes the slower way that repeated keys need.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ybload.loader.write.isolate import attempt
from ybload.loader.write.stage import Stage
from ybload.postgres.catalog import Column
from ybload.postgres.session import Session
from ybload.sql import quote

Hashes = NDArray[np.uint64]

# One query hashes this many pages of a staging table, which is at most 1.9 million rows.
PAGES_PER_QUERY = 8192
COMPARED_AT_ONCE = 500_000
MEMORY_BYTES = 16 << 20
_BUCKETS = 1024
_BUCKET_STARTS = np.arange(_BUCKETS, dtype=np.uint64) * np.uint64(2**64 // _BUCKETS)
_NO_FUNCTION = "42883"


class Fingerprints:
    """The fingerprints of one connection's keys, in sorted runs. They go to disk if there are many."""

    def __init__(self, runs: Iterable[Hashes]) -> None:
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._bounds: list[NDArray[np.intp]] = []
        """For each run, how many hashes the file holds before each bucket, and after the last."""
        self.count = 0
        for run in map(np.sort, runs):
            self._bounds.append(np.append(run.searchsorted(_BUCKET_STARTS), len(run)) + self.count)
            self._file.write(run.tobytes())
            self.count += len(run)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fingerprints, (list(self.between(0, _BUCKETS)),)

    def between(self, first_bucket: int, stop_bucket: int) -> Iterator[Hashes]:
        """Yield each run's hashes in these buckets."""
        for bounds in self._bounds:
            start, stop = int(bounds[first_bucket]), int(bounds[stop_bucket])
            self._file.seek(8 * start)
            yield np.frombuffer(self._file.read(8 * (stop - start)), np.uint64)


def may_repeat(fingerprints: Fingerprints) -> bool:
    """Whether one connection may have a key twice."""
    spans = _bucket_spans(fingerprints.count)
    return any(_has_twice(list(fingerprints.between(*span))) for span in spans)


def may_share(connections: Sequence[Fingerprints]) -> bool:
    """Whether two connections may have the same key."""
    if len(connections) < 2:
        return False
    spans = _bucket_spans(sum(fingerprints.count for fingerprints in connections))
    return any(_has_twice([_distinct(list(own.between(*span))) for own in connections]) for span in spans)


def _bucket_spans(count: int) -> Iterator[tuple[int, int]]:
    """Divide the buckets so that few enough of `count` fingerprints are in memory at once."""
    stride = max(1, _BUCKETS * COMPARED_AT_ONCE // max(count, 1))
    return ((first, min(first + stride, _BUCKETS)) for first in range(0, _BUCKETS, stride))


def _distinct(runs: Sequence[Hashes]) -> Hashes:
    hashes = np.concatenate(runs)
    hashes.sort()
    return np.delete(hashes, np.flatnonzero(hashes[1:] == hashes[:-1]))


def _has_twice(runs: Sequence[Hashes]) -> bool:
    return len(_distinct(runs)) < sum(map(len, runs))


def take_fingerprints(session: Session, stage: Stage, keys: Sequence[Column], where: str) -> Fingerprints:
    """Hash the keys of the staged rows, `s`, that meet `where`."""
    fingerprint = "0"
    for key in keys:
        fingerprint = _hash(session, stage, key, fingerprint)

    def runs() -> Iterator[Hashes]:
        start, pages = 0, 1
        while start < pages:
            stop = start + PAGES_PER_QUERY
            [(hashes, pages)] = session.rows(
                f"SELECT string_agg(int8send({fingerprint}), ''), "
                f"pg_relation_size('{stage.sql}') / current_setting('block_size')::int "
                f"FROM {stage.sql} s WHERE ctid >= '({start},0)' AND ctid < '({stop},0)' AND {where}"
            )
            yield np.frombuffer(hashes or b"", np.uint64)
            start = stop

    return Fingerprints(runs())


def _hash(session: Session, stage: Stage, key: Column, seed: str) -> str:
    """SQL for a hash of one key column that agrees with the column's `=`."""
    name, kind = quote(key.name), key.type.kind
    if kind in ("int2", "int4"):
        return f"hashint4extended({name}, {seed})"
    # The server folds a 64-bit value into 32 bits before it hashes it, so that large ones often collide.
    if kind == "int8":
        return f"hashint8extended({name}, hashint8extended({name} >> 32, {seed}))"
    if kind in ("timestamp", "timestamptz", "time"):
        return f"hash_array_extended(ARRAY[{kind}_send({name})], {seed})"
    probe = f"SELECT hash_array_extended(ARRAY(SELECT {name} FROM {stage.sql} LIMIT 0), 0)"
    if attempt(session, session.run, probe, also=[_NO_FUNCTION]):
        # The type has no hash function, so only the other key columns tell keys apart.
        return seed
    return f"hash_array_extended(ARRAY[{name}], {seed})"
