"""What the partition values of a load's sources decide of --where."""

from dataclasses import dataclass, field, replace

from ybload.loader.plan.plan import Input, Plan
from ybload.loader.plan.target import Target
from ybload.row_ranges import RowRanges


@dataclass(frozen=True)
class Pruning:
    ruled_out: RowRanges = field(default_factory=RowRanges)
    """The rows of the sources that need not be opened."""
    parts: frozenset[str] = frozenset()
    """The parts of --where that rule out no row of the other sources."""
    all_tested: bool = True
    """False if some partition values could not be tested. Their rows are bad rows."""
    types: frozenset[tuple[str, str]] = frozenset()
    """The name and SQL type of each operand that was tested."""

    def applied_to(self, target: Target) -> Target:
        return replace(target, on_partitions=self.parts, met=self.parts if self.all_tested else frozenset())

    def fits(self, plan: Plan) -> bool:
        """Whether the opened sources have those operands too. A file's own field hides a directory's."""
        return not self.types or all(map(self._fits, plan.inputs.values()))

    def _fits(self, planned: Input) -> bool:
        source, tested = planned.reader.source, dict(self.types)
        in_metadata = {key.casefold() for key in source.partition_values}
        keys = in_metadata | {key.casefold() for key, _ in source.partitions}
        return all(
            (operand.field.place is None or operand.name.casefold() in in_metadata)
            and (operand.name, operand.type.sql) in self.types
            for condition in planned.copy_layout.conditions
            for operand in condition.operands
            if operand.name in tested and operand.name.casefold() in keys
        )
