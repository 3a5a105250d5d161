"""The driver's requests to a Dask task, and the task's replies.

A worker imports this module on its event loop, so the imports that take long are for type checking only.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ybload.badrows.row import BadRow
    from ybload.counts import Counts
    from ybload.errors import YbloadError
    from ybload.loader.plan.plan import Input
    from ybload.loader.workers.dask.divide import SplitPoint
    from ybload.loader.workers.protocol import FollowerConfig, TransactionResult
    from ybload.postgres.barrier import CommitBarrier
    from ybload.postgres.catalog import Table
    from ybload.postgres.endpoint import Endpoint
    from ybload.row_ranges import RowRanges


class JoinRequest(NamedTuple):
    """The first request. The rows are divided only among the tasks that reply `Joined`."""

    endpoint: Endpoint
    barrier: CommitBarrier
    table: Table
    zone: str
    threads: int


class SplitRequest(NamedTuple):
    input: Input


class LoadRequest(NamedTuple):
    """The last request. Its plan has only the inputs that these rows come from."""

    config: FollowerConfig
    ranges: RowRanges


class Joined(NamedTuple):
    transaction: int


class SplitFound(NamedTuple):
    source: int
    points: Sequence[SplitPoint]


class Loaded(NamedTuple):
    result: TransactionResult


class Failed(NamedTuple):
    error: YbloadError


class Counted(NamedTuple):
    counts: Counts


class Refused(NamedTuple):
    rows: Sequence[BadRow]


Request = JoinRequest | SplitRequest | LoadRequest
Reply = Joined | SplitFound | Loaded | Failed
"""Each request gets one reply. `Loaded` or `Failed` is the task's last."""
Message = Reply | Counted | Refused
