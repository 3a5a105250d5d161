"""The conditions of --where and --delete-when, over the fields of one schema."""

from collections.abc import Mapping
from dataclasses import replace

from ybload.loader.plan.copy_layout import Condition, CopyColumn
from ybload.loader.plan.target import Target
from ybload.sql import names_in


def conditions_over(target: Target, operands: Mapping[str, CopyColumn]) -> list[Condition]:
    """Join the parts that use the same fields. `operands` has a COPY column for each field that SQL names."""
    by_names: dict[tuple[str, ...], list[str]] = {}
    for part in target.where:
        by_names.setdefault(tuple(sorted(names_in(part) & operands.keys())), []).append(part)
    return [
        Condition(
            [part for part in alike if part not in target.met],
            [_without_length(operands[name]) for name in names],
        )
        for names, alike in by_names.items()
    ]


def deletion_over(target: Target, operands: Mapping[str, CopyColumn]) -> Condition | None:
    if target.delete_when is None:
        return None
    names = sorted(names_in(target.delete_when) & operands.keys())
    return Condition([target.delete_when], [_without_length(operands[name]) for name in names])


def _without_length(operand: CopyColumn) -> CopyColumn:
    """Text that is too long for its column can still be tested, and so be ruled out."""
    if operand.type.kind not in ("varchar", "bpchar") or operand.rules.values.on_string_too_long != "ERROR":
        return operand
    return replace(operand, type=replace(operand.type, typmod=-1))
