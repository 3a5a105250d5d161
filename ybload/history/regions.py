"""Parts of a table, named by the values of its partition columns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ybload.sql import literal, quote, shown

Partition = tuple[tuple[str, str | None], ...]
"""Pairs of a column and its value as the server writes it, sorted. No pairs stand for the whole table."""

PARTITIONS_SHOWN = 3


def partition_of(values: Mapping[str, str | None], columns: Collection[str]) -> Partition:
    return tuple((name, values[name]) for name in sorted(values) if name in columns)


@dataclass(frozen=True)
class Region:
    """The rows that are in any of some partitions."""

    partitions: frozenset[Partition] = frozenset()

    @classmethod
    def of(cls, partitions: Iterable[Partition]) -> Self:
        found = frozenset(partitions)
        return cls(frozenset([()]) if () in found else found)

    def __bool__(self) -> bool:
        return bool(self.partitions)

    def __or__(self, other: "Region") -> "Region":
        return Region.of(self.partitions | other.partitions)

    def __sub__(self, other: "Region") -> "Region":
        """Leave out the partitions that are wholly in the other region."""
        return Region.of(partition for partition in self.partitions if not other.holds(partition))

    def __str__(self) -> str:
        names = [
            "/".join(f"{shown(name)}={'NULL' if value is None else value}" for name, value in partition)
            for partition in self._sorted
        ]
        more = f" and {len(names) - PARTITIONS_SHOWN} more" if names[PARTITIONS_SHOWN:] else ""
        return "the whole table" if self.is_whole else ", ".join(names[:PARTITIONS_SHOWN]) + more

    @property
    def is_whole(self) -> bool:
        return () in self.partitions

    @property
    def columns(self) -> set[str]:
        return {name for names in self._column_sets for name in names}

    def holds(self, partition: Partition) -> bool:
        """Whether all the rows of a partition are in the region."""
        values = dict(partition)
        return any(partition_of(values, names) in self.partitions for names in self._column_sets)

    def by_columns(self, columns: Collection[str]) -> "Region":
        """Return the smallest region around this one that only these columns describe."""
        return Region.of(partition_of(dict(partition), columns) for partition in self.partitions)

    def overlaps(self, other: "Region", columns: Collection[str]) -> bool:
        """False if, by these columns, no row can be in both regions."""
        shared = set(columns).intersection(*self._column_sets, *other._column_sets)
        return bool(self.by_columns(shared).partitions & other.by_columns(shared).partitions)

    def condition(self, alias: str) -> str:
        """Return SQL that is true for the region's rows, in constants that let the planner use an index."""
        if self.is_whole or not self:
            return str(self.is_whole).lower()
        terms = []
        innermost: dict[tuple[Partition, str], list[str]] = {}
        for partition in self._sorted:
            name, value = partition[-1]
            if value is None:
                terms.append(_equal(alias, partition))
            else:
                innermost.setdefault((partition[:-1], name), []).append(literal(value))
        for (outer, name), values in innermost.items():
            terms.append([*_equal(alias, outer), f"{alias}.{quote(name)} IN ({', '.join(values)})"])
        return f"({' OR '.join(' AND '.join(term) for term in terms)})"

    def to_json(self) -> list[dict[str, str | None]]:
        return [dict(partition) for partition in self._sorted]

    @classmethod
    def from_json(cls, partitions: Iterable[Mapping[str, str | None]]) -> Self:
        return cls.of(partition_of(values, values) for values in partitions)

    @cached_property
    def _column_sets(self) -> set[frozenset[str]]:
        return {frozenset(dict(partition)) for partition in self.partitions}

    @cached_property
    def _sorted(self) -> list[Partition]:
        return sorted(self.partitions, key=repr)


WHOLE = Region.of([()])


def _equal(alias: str, partition: Partition) -> list[str]:
    return [
        f"{alias}.{quote(name)} {'IS NULL' if value is None else '= ' + literal(value)}"
        for name, value in partition
    ]
