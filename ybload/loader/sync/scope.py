"""A sync's scope: the whole table, narrowed by the `key=value` directories in the source arguments."""

from collections.abc import Iterator, Sequence

from ybload.errors import MismatchError
from ybload.history import files, schema, syncs
from ybload.history.files import LoadedFile
from ybload.history.regions import WHOLE, Region, partition_of
from ybload.loader.plan.column_text import text_sql
from ybload.loader.plan.target import Target
from ybload.loader.sync.arguments import Named, named_partitions
from ybload.loader.sync.partitions import Values, by_column, converted, source_partitions
from ybload.postgres.session import Session
from ybload.sql import quote
from ybload.storage import globs
from ybload.storage.partitions import Partitions, partitions_of
from ybload.storage.source import Source

_Pattern = tuple[Named, Values]
"""A glob, and its patterns by column."""


def scope_of(session: Session, target: Target, arguments: Sequence[str], sources: Sequence[Source]) -> Region:
    """Return the part of the table that the sync may change.

    A glob stands for the partitions that it matches, whether the sources have them or only the table.
    """
    given = named_partitions(arguments, sources)
    named, patterns = [], []
    for argument, values in zip(given, by_column(target, (each.partitions for each in given)), strict=True):
        if argument.is_glob and any(globs.is_wild(value or "") for value in values.values()):
            patterns.append((argument, values))
        else:
            named.append(values)
    if not arguments or {} in named:
        return WHOLE
    if not patterns:
        return _region(session, target, named)
    recorded = map(recorded_partitions, recorded_files(session, target))
    known = by_column(target, {*map(source_partitions, sources), *recorded})
    named += [
        {name: values[name] for name in pattern}
        for argument, pattern in patterns
        for values in known
        if argument.matches(values, pattern)
    ]
    scope = _region(session, target, named)
    # Once a sync has been there, history knows every partition, which spares a scan of the table.
    settings = target.settings
    if settings.cron.full or settings.write.verify or not syncs.read_state(session, target.table.oid, scope):
        scope |= _region(session, target, list(_only_in_table(session, target, patterns, known)))
    if not scope:
        raise MismatchError(
            "The source's glob matches no partition, so --sync cannot tell which rows it stands for"
        )
    return scope


def recorded_files(session: Session, target: Target) -> list[LoadedFile]:
    """Return the files that, according to history, have rows in the table."""
    loaded = files.loaded_files(session, target.table.oid) if schema.exists(session) else []
    return [file for file in loaded if file.has_own_rows]


def recorded_partitions(file: LoadedFile) -> Partitions:
    return (*partitions_of(file.lake_table or ""), *partitions_of(file.name.rpartition("/")[0]))


def _region(session: Session, target: Target, named: Sequence[Values]) -> Region:
    stored = converted(session, target, named)
    for name in sorted({name for values in named for name in values}):
        if name in target.expressions or target.table.column(name).generated:
            raise MismatchError(
                f"The source names a partition by {name}, but that column is computed, so --sync cannot tell "
                "which of the table's rows the partition stands for",
                ["Sync the directory that holds all the partitions."],
            )
        if not any(name in values for values in stored):
            raise MismatchError(
                f"The source names a partition by {name}, with a value that the column "
                f"({target.table.column(name).type.sql}) cannot hold"
            )
    return Region.from_json(stored)


def _only_in_table(
    session: Session, target: Target, patterns: Sequence[_Pattern], known: Sequence[Values]
) -> Iterator[Values]:
    """Yield the partitions that match a glob and have rows in the table, but no known directory."""
    table, stored = target.table, converted(session, target, known)
    for argument, pattern in patterns:
        wild = {name: value for name, value in pattern.items() if globs.is_wild(value or "")}
        fixed = {name: value for name, value in pattern.items() if name not in wild}
        seen = {partition_of(values, pattern) for values in stored}
        within = _region(session, target, [fixed])
        texts = ", ".join(text_sql(table.column(name), f"t.{quote(name)}") for name in wild)
        for row in session.rows(f"SELECT DISTINCT {texts} FROM {table.sql} t WHERE {within.condition('t')}"):
            values = dict(zip(wild, row, strict=True))
            if partition_of(within.to_json()[0] | values, pattern) in seen:
                continue
            padded = {name: _padded(target, name, value, known) for name, value in values.items()}
            if argument.matches(values, wild) != argument.matches(padded, wild):
                raise MismatchError(
                    f"The table has rows of {Region.from_json([values])}, and the sources have none. "
                    "Whether the glob matches that partition depends on whether its name had a leading zero",
                    ["List the partitions in braces, as in day={1,10,11}."],
                )
            if argument.matches(values, wild):
                yield fixed | values


def _padded(target: Target, name: str, value: str | None, known: Sequence[Values]) -> str | None:
    """Return a number with the zeros that its directory would have if all had the same length."""
    if not (value and value.isdigit()) or target.table.column(name).type.kind in ("text", "varchar"):
        return value
    return value.zfill(min((len(text) for values in known if (text := values.get(name))), default=2))
