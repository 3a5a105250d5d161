"""Cases in which a sync fails rather than delete a row, because the sources may be incomplete."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ybload.errors import MismatchError, SourceError, YbloadError
from ybload.history.files import LoadedFile, rows_given
from ybload.history.regions import Region
from ybload.loader.context import LoadContext
from ybload.loader.plan.target import Target
from ybload.loader.sync.arguments import keyless_glob, named_partitions, reach_of
from ybload.loader.sync.partitions import by_column, converted
from ybload.loader.sync.scope import recorded_files, recorded_partitions
from ybload.names import match_names
from ybload.postgres.session import Session
from ybload.storage.partitions import partitions_of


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
    keys = sorted({key for argument in named for key, _ in argument.partitions})
    claims = match_names(keys, target.table.column_names).values()
    if not (others := {*keys} - {keys[index] for claimed in claims for index in claimed}):
        return
    wanted = {
        argument: {key: value for key, value in argument.partitions if key in others} for argument in named
    }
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
        if not any(reaches(source.name) for source in load.sources):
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


def _files_in(
    session: Session, target: Target, scope: Region, files: Sequence[LoadedFile]
) -> Iterator[tuple[LoadedFile, Region]]:
    """Yield the files that may have rows in the scope, each with the region that its directories name."""
    stored = converted(session, target, by_column(target, map(recorded_partitions, files)))
    overlaps = cache(lambda region: scope.overlaps(region, region.columns))
    for file, values in zip(files, stored, strict=True):
        if overlaps(region := Region.from_json([values])):
            yield file, region
