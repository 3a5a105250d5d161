"""Saying what a load left undone, and reading that back from --only-rows."""

import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence

from ybload.counts import Counts
from ybload.errors import PartlyCommitted, UnknownOutcome, UsageError, YbloadError
from ybload.loader.context import LoadContext
from ybload.redact import without_secrets
from ybload.row_ranges import RowRange, RowRanges, range_of, whole
from ybload.storage.source import Source
from ybload.storage.tree import SourceChanged

RANGES_SHOWN = 10
_AS_IT_WAS = "Row numbers are those of the sources as they were, so first put back what has changed."
RESET = "none"
"""The value of --only-rows that cancels those before it, so that advice can be appended to any command."""


def requested_rows(only_rows: Sequence[str], sources: Sequence[Source]) -> RowRanges:
    if not only_rows:
        return RowRanges(map(whole, range(len(sources))))
    indexes = {source.name: index for index, source in enumerate(sources)}
    ranges: list[RowRange] = []
    for item in map(without_secrets, only_rows):
        if item == RESET:
            ranges.clear()
            continue
        found = re.fullmatch(r"(.+):([1-9]\d*)-(\d*)", item, re.S)
        if not found or (found[3] and int(found[3]) < int(found[2])):
            raise UsageError(
                f"--only-rows takes SOURCE:FIRST-LAST or SOURCE:FIRST-, counting from 1, not {item!r}"
            )
        index = indexes.get(found[1], indexes.get(os.path.abspath(found[1])))
        if index is None:
            raise UsageError(f"--only-rows names {found[1]}, which is not one of the sources")
        ranges.append(range_of(index, int(found[2]), int(found[3]) if found[3] else None))
    if not ranges:
        raise UsageError(f"--only-rows {RESET} cancels the ranges before it, so another must follow")
    return RowRanges(ranges)


def partly_committed(load: LoadContext, cause: YbloadError, left: RowRanges) -> PartlyCommitted:
    """Return the error that lists the committed rows and says how to load those that are `left`."""
    done = _described(load, load.commits.rows)
    more = [f"   and {len(done) - RANGES_SHOWN} more"] if done[RANGES_SHOWN:] else []
    repeats = load.settings.write.before_sql
    return PartlyCommitted(
        f"{cause.message}. The load is partly committed",
        [
            *cause.details,
            "These rows are committed, apart from any bad ones:",
            *(f"   {rows}" for rows in done[:RANGES_SHOWN]),
            *more,
            *(["--before-sql is committed too, so leave it out from now on."] if repeats else []),
            *([_AS_IT_WAS] if isinstance(cause, SourceChanged) else []),
            f"To finish, {_how_to_finish(load, left, load.tally.committed)}",
        ],
    )


def _how_to_finish(load: LoadContext, left: RowRanges, done: Counts) -> str:
    if load.settings.cron.skip_loaded and not load.commits.finished:
        return "run the same command again"
    limit = load.limit_after(done)
    return f"run the same command with: {only_rows_arguments(load, left)}" + f" --limit {limit}" * (
        limit is not None
    )


def unknown_commit(
    load: LoadContext, unknown: UnknownOutcome, pending: Mapping[int, RowRanges]
) -> UnknownOutcome:
    """Say how to recover. `pending` has the rows of each transaction that was to follow the leader's."""
    steps = [
        f"If SELECT txid_status({transaction}) says aborted, run the same command with: "
        f"{only_rows_arguments(load, ranges)}"
        for transaction, ranges in pending.items()
        if ranges
    ]
    if load.commits.finished:
        lines = [
            "Part of the load is committed, so do not simply repeat it. When the server is back:",
            *steps,
        ]
    else:
        lines = [*unknown.details, *(["If it committed, other parts may not have:", *steps] if steps else [])]
    return UnknownOutcome(unknown.message, lines)


def unknown_step(load: LoadContext, unknown: UnknownOutcome, step: RowRanges) -> UnknownOutcome:
    """Say how to go on if a step that is not the last did commit."""
    finish = _how_to_finish(load, load.uncommitted - step, load.tally.counts)
    without = " leave out --before-sql and" if load.settings.write.before_sql else ""
    return UnknownOutcome(unknown.message, [*unknown.details, f"If that step committed,{without} {finish}"])


def _described(load: LoadContext, ranges: RowRanges) -> list[str]:
    return [f"{load.sources[index].name}:{first}-{last or ''}" for index, first, last in ranges.by_source()]


def only_rows_arguments(load: LoadContext, ranges: RowRanges) -> str:
    """Return the arguments that, added to the load's command, make it load just these rows."""
    items = [RESET] * bool(load.settings.source.only_rows) + _described(load, ranges)
    arguments = [f"--only-rows {shlex.quote(item)}" for item in items]
    # Another snapshot may have other files, and other live rows in these.
    if len(tables := load.finder.tables) == 1 and not load.settings.cron.skip_loaded:
        arguments.insert(0, f"--snapshot {tables[0].snapshot_id}")
    if len(items) > RANGES_SHOWN:
        try:
            with tempfile.NamedTemporaryFile(
                "w", prefix="ybload.", suffix=".resume", dir=".", delete=False
            ) as file:
                file.write("\n".join(arguments) + "\n")
            return shlex.quote(f"@{os.path.abspath(file.name)}")
        except OSError:
            pass  # A very long message is better than none.
    return " ".join(arguments)
