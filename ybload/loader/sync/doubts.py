"""Cases in which a sync fails rather than delete a row, because the sources may be incomplete."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ybload.errors import MismatchError, SourceError, YbloadError
from ybload.history.files import LoadedFile, rows_given
from ybload.history.regions import Region
from ybload.lake.source import TableFile
from ybload.loader.context import LoadContext
from ybload.loader.plan.target import Target
from ybload.loader.sync.arguments import Named, keyless_glob, named_partitions, reach_of
from ybload.loader.sync.partitions import Values, as_partitions, by_column, converted
from ybload.loader.sync.scope import recorded_files, recorded_partitions
from ybload.names import match_names
from ybload.postgres.session import Session
from ybload.storage.partitions import Partitions, partitions_of


class Doubt(NamedTuple):
    """A part of the table in which the sync must delete nothing."""

    region: Region
    error: YbloadError
    """What to raise if a row of the region is to be deleted."""


def doubts_about(
    load: LoadContext, session: Session, target: Target, scope: Region, region: Region
) -> Iterator[Doubt]:
    """Yield the doubts that no option has waived. `region` is the part of `scope` that the sync replaces."""
    if not load.settings.cron.allow_removed_files:
        yield from _unfinished_writes(load, session, target)
    if not load.settings.cron.allow_wider_scope:
        recorded = recorded_files(session, target)
        yield from _keys_without_columns(load, session, target, scope, region, recorded)
        yield from _globs_without_keys(load, scope)
        yield from _files_left_out(load, session, target, scope, recorded)
        yield from _live_files_left_out(load, session, target, scope)


def _unfinished_writes(load: LoadContext, session: Session, target: Target) -> Iterator[Doubt]:
    """Doubt the partitions that a writer is still writing.

    A writer that overwrites a directory removes the old files long before it commits the new ones.
    """
    names = sorted(load.finder.unfinished_writes())
    directories = by_column(target, (partitions_of(name.rpartition("/")[0]) for name in names))
    stored = converted(session, target, directories)
    for region, name in {
        Region.from_json([at]): name for at, name in zip(stored, names, strict=True)
    }.items():
        error = SourceError(
            f"--sync would delete rows of {region}, but a write to the sources is unfinished: {name}",
            [
                "Run it again when the writer has finished.",
                "If that is left from a write that failed, and the sources are complete, remove it or give "
                "--allow-removed-files.",
            ],
        )
        yield Doubt(region, error)


def _keys_without_columns(
    load: LoadContext,
    session: Session,
    target: Target,
    scope: Region,
    region: Region,
    recorded: Sequence[LoadedFile],
) -> Iterator[Doubt]:
    """Doubt the scope if an argument has a `key=value` directory whose key is not a column.

    Such a key cannot narrow the scope. That is harmless only if all its rows came from those directories.
    """
    named = named_partitions(load.arguments, load.sources)
    wanted = _without_columns(target, named)
    if not (others := {key for values in wanted.values() for key in values}):
        return
    own = [file for file, _ in _files_in(session, target, scope, recorded)]
    directories = map(dict, {*map(recorded_partitions, own)})
    if (
        own
        and all(any(each.matches(values, wanted[each]) for each in named) for values in directories)
        and not _holds_unrecorded_rows(session, target, scope, region, own)
    ):
        return
    error = MismatchError(
        f"The source names a directory by {', '.join(sorted(others))}, which is no column of "
        f"{target.table.name}, so --sync would delete rows of {scope} that may have come from elsewhere",
        [
            "Check the spelling, or sync the directory that holds all the partitions.",
            f"If the source holds all the rows of {scope}, give --allow-wider-scope.",
        ],
    )
    yield Doubt(scope, error)


def _without_columns(target: Target, named: Sequence[Named]) -> dict[Named, Values]:
    """Return each argument's `key=value` directories whose key is not a column."""
    keys = sorted({key for argument in named for key, _ in argument.partitions})
    claims = match_names(keys, target.table.column_names).values()
    columns = {keys[index] for claimed in claims for index in claimed}
    return {each: {key: value for key, value in each.partitions if key not in columns} for each in named}


def _holds_unrecorded_rows(
    session: Session, target: Target, scope: Region, region: Region, files: Sequence[LoadedFile]
) -> bool:
    """Tell whether the rows to replace are more than the loads of these files can have written."""
    given = rows_given(session, {file.load_id for file in files})
    rows = f"SELECT FROM {target.table.sql} t WHERE {scope.condition('t')} AND {region.condition('t')}"
    return given is not None and bool(session.value(f"SELECT count(*) > {given} FROM ({rows}) replaced"))


def _globs_without_keys(load: LoadContext, scope: Region) -> Iterator[Doubt]:
    if found := keyless_glob(load.arguments, load.sources):
        part, key = found
        error = MismatchError(
            f"The glob {part} picks partitions without naming their key, so --sync would delete the rows "
            "of the others too",
            [
                f"Write it as {key}= and a pattern for the value.",
                f"If the source holds all the rows of {scope}, give --allow-wider-scope.",
            ],
        )
        yield Doubt(scope, error)


def _files_left_out(
    load: LoadContext, session: Session, target: Target, scope: Region, recorded: Sequence[LoadedFile]
) -> Iterator[Doubt]:
    """Doubt the partitions of loaded files that still exist, but that narrower arguments now leave out."""
    names = {name for source in load.sources for name in (source.name, source.identity)}
    others = [file for file in recorded if names.isdisjoint((file.name, file.identity))]
    earlier = {file.found_by for file in recorded} - {source.found_by for source in load.sources}
    for argument in sorted(filter(None, earlier)) if others else ():
        reaches = reach_of(argument)
        if not any(map(reaches, names)):
            continue
        reached = _files_in(session, target, scope, [file for file in others if reaches(file.name)])
        if left_out := [(file, region) for file, region in reached if not load.finder.is_gone(file.name)]:
            error = MismatchError(
                f"The table was loaded from {argument}, and the source names only a part of that, so --sync "
                f"would delete the rows of {len(left_out)} file(s) that are still there, such as "
                f"{left_out[0][0].name}",
                [
                    f"Sync {argument}. Only what has changed is read.",
                    f"If the source holds all the rows of {scope}, give --allow-wider-scope.",
                ],
            )
            yield Doubt(Region.of(part for _, region in left_out for part in region.partitions), error)


def _live_files_left_out(
    load: LoadContext, session: Session, target: Target, scope: Region
) -> Iterator[Doubt]:
    """Doubt the partitions in which a lake table may have live rows outside the directories named.

    Iceberg leaves the old files where they are when a table's partitioning changes.
    """
    wanted = _without_columns(target, named_partitions(load.arguments, load.sources))
    read = {(source.lake_table, source.file.path) for source in load.sources if isinstance(source, TableFile)}
    for live in load.finder.live_files:
        left_out: dict[Partitions, str] = {}
        for file, place in live.all_files():
            if (live.table.name, file.path) in read:
                continue
            pairs = (*partitions_of(place.name.rpartition("/")[0]), *as_partitions(file.partition))
            # A key that is no column rules a file out only if the file has another value for it.
            if any(each.matches(values | dict(pairs), values) for each, values in wanted.items()):
                left_out.setdefault(pairs, place.name)
        regions = _regions_in(session, target, scope, list(left_out))
        names = {region: name for name, region in zip(left_out.values(), regions, strict=True) if region}
        for region, name in names.items():
            error = MismatchError(
                f"--sync would delete rows of {scope} that the {live.table} may still have, in live files "
                f"that the source does not name, such as {name}",
                [
                    f"Sync {live.table.name}. Only what has changed is read.",
                    f"If the source holds all the rows of {scope}, give --allow-wider-scope.",
                ],
            )
            yield Doubt(region, error)


def _files_in(
    session: Session, target: Target, scope: Region, files: Sequence[LoadedFile]
) -> Iterator[tuple[LoadedFile, Region]]:
    """Yield the files that may have rows in the scope, each with the region that its directories name."""
    regions = _regions_in(session, target, scope, [*map(recorded_partitions, files)])
    return ((file, region) for file, region in zip(files, regions, strict=True) if region)


def _regions_in(
    session: Session, target: Target, scope: Region, directories: Sequence[Partitions]
) -> list[Region]:
    """Return the region that each path's directories name, or an empty one if that is outside the scope."""
    overlaps = cache(lambda region: scope.overlaps(region, region.columns))
    stored = converted(session, target, by_column(target, directories))
    regions = (Region.from_json([values]) for values in stored)
    return [region if overlaps(region) else Region() for region in regions]
