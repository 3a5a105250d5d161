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
    file_names = {source.name.rpartition("/")[2] for source in sources}
    fixed: set[Partitions] = set()
    patterns: set[Partitions] = set()
    for argument in arguments:
        path = without_secrets(argument) if scheme_of(argument) else os.path.abspath(argument)
        if globs.is_glob(path) and not os.path.exists(path):
            directory, choices = globs.split(path)
            patterns.update(_directories(directory + "/".join(parts), file_names) for parts in choices)
        else:
            fixed.add(_directories(path, file_names))
    named = by_column(target, fixed)
    named += [
        values for pattern in by_column(target, patterns) for values in _expanded(pattern, target, sources)
    ]
    if not arguments or {} in named:
        return WHOLE
    if not named:
        raise MismatchError(
            "The source's glob matches no partition, so --sync cannot tell which rows it stands for"
        )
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


def _directories(path: str, file_names: set[str]) -> Partitions:
    """Return the `key=value` parts of a path. The name of a file is none, whatever it looks like."""
    parent, _, last = path.rpartition("/")
    wild = "=" in last and globs.is_wild(last)
    is_file = last in file_names or (wild and any(globs.matches(last, name, False) for name in file_names))
    return partitions_of(parent if is_file else path)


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
