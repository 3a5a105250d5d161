"""Where a row's absence from the sources does not show that it should be deleted."""

from collections.abc import Iterator
from typing import NamedTuple

from ybload.errors import MismatchError, SourceError, YbloadError
from ybload.history.regions import Region
from ybload.loader.context import LoadContext
from ybload.loader.plan.target import Target
from ybload.loader.sync.arguments import keyless_glob, named_partitions
from ybload.loader.sync.partitions import by_column, converted
from ybload.loader.sync.scope import recorded_partitions
from ybload.names import match_names
from ybload.postgres.session import Session
from ybload.storage.partitions import partitions_of


class Doubt(NamedTuple):
    region: Region
    error: YbloadError
    """What to raise if a row of the region is to be deleted."""


def doubts_about(load: LoadContext, session: Session, target: Target, scope: Region) -> Iterator[Doubt]:
    if not load.settings.job.allow_removed_files:
        yield from _unfinished_writes(load, session, target)
    if not load.settings.job.allow_wider_scope:
        yield from _keys_without_columns(load, session, target, scope)
        yield from _globs_without_keys(load, scope)


def _unfinished_writes(load: LoadContext, session: Session, target: Target) -> Iterator[Doubt]:
    """A writer that overwrites a directory removes the old files long before it commits the new ones."""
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
    load: LoadContext, session: Session, target: Target, scope: Region
) -> Iterator[Doubt]:
    """A key that is no column narrows nothing, which is right if the scope holds no other source's rows."""
    named = named_partitions(load.arguments, load.sources)
    keys = sorted({key for argument in named for key, _ in argument.partitions})
    claims = match_names(keys, target.table.column_names).values()
    if not (others := {*keys} - {keys[index] for claimed in claims for index in claimed}):
        return
    wanted = {
        argument: {key: value for key, value in argument.partitions if key in others} for argument in named
    }
    recorded = list(recorded_partitions(session, target))
    in_scope = [
        dict(partitions)
        for partitions, values in zip(
            recorded, converted(session, target, by_column(target, recorded)), strict=True
        )
        if scope.overlaps(Region.from_json([values]), values)
    ]
    if in_scope and all(
        any(argument.matches(values, wanted[argument]) for argument in named) for values in in_scope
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
