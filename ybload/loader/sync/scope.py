"""A sync's scope: the whole table, narrowed by the `key=value` directories in the source arguments."""

import os
from collections.abc import Iterator, Sequence

from ybload.errors import MismatchError
from ybload.history.regions import WHOLE, Region
from ybload.loader.plan.target import Target
from ybload.loader.sync.partitions import Values, by_column, converted, source_partitions
from ybload.postgres.session import Session
from ybload.redact import without_secrets
from ybload.storage import globs
from ybload.storage.partitions import Partitions, partitions_of
from ybload.storage.source import Source
from ybload.storage.uris import scheme_of


def scope_of(session: Session, target: Target, arguments: Sequence[str], sources: Sequence[Source]) -> Region:
    names = {source.name for source in sources}
    patterns = by_column(target, {found for argument in arguments for found in _directories(argument, names)})
    named = [values for pattern in patterns for values in _expanded(pattern, target, sources)]
    if not arguments or {} in named:
        return WHOLE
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


def _directories(argument: str, files: set[str]) -> list[Partitions]:
    """Return an argument's `key=value` directories, once for each choice between braces."""
    path = without_secrets(argument) if scheme_of(argument) else os.path.abspath(argument)
    if path in files:
        return [partitions_of(path.rpartition("/")[0])]
    if "{" not in path or os.path.exists(path):
        return [partitions_of(path)]
    directory, choices = globs.split(path)
    return [partitions_of(directory + "/".join(parts)) for parts in choices]


def _expanded(pattern: Values, target: Target, sources: Sequence[Source]) -> Iterator[Values]:
    """`day=*` narrows nothing. Any other glob stands for the partitions that it matches, as in a shell."""
    pattern = {name: value for name, value in pattern.items() if value != "*"}
    if not any(globs.is_wild(value or "") for value in pattern.values()):
        yield pattern
        return
    for values in by_column(target, set(map(source_partitions, sources))):
        if all(name in values and _matches(wanted, values[name]) for name, wanted in pattern.items()):
            yield {name: values[name] for name in pattern}


def _matches(pattern: str | None, value: str | None) -> bool:
    return pattern == value or bool(pattern and value and globs.matches(pattern, value, True))
