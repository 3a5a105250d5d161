"""The options that name fields and columns in SQL's way: --field-defs, --set and --duplicate-handler."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ybload.errors import UsageError
from ybload.sql import NAME, unquote


class FieldDef(NamedTuple):
    name: str
    type: str | None
    key: bool


def parse_field_defs(text: str) -> list[FieldDef]:
    defs = []
    for item in _split(text):
        found = re.fullmatch(rf"\s*({NAME})(?:\s+(.+?))??(\s+primary\s+key)?\s*", item, re.I | re.S)
        if not found:
            raise UsageError(
                f"--field-defs cannot take {item.strip()!r}",
                ["Give each field as NAME [TYPE] [primary key], with double quotes around an unusual name."],
            )
        defs.append(FieldDef(unquote(found[1]), (found[2] or "").strip() or None, bool(found[3])))
    names = [field.name for field in defs]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"--field-defs names {twice} more than once")
    return defs


def parse_set(items: Sequence[str]) -> dict[str, str]:
    """Return the expression that --set gives to each column."""
    expressions: dict[str, str] = {}
    for item in items:
        found = re.fullmatch(rf"\s*({NAME})\s*=\s*(\S.*)", item, re.S)
        if not found:
            raise UsageError(f"--set takes COLUMN=EXPRESSION, not {item!r}")
        if unquote(found[1]) in expressions:
            raise UsageError(f"--set gives column {found[1]} more than once")
        expressions[unquote(found[1])] = found[2]
    return expressions


def parse_ranking(handler: str | None) -> str | None:
    """Return the SQL after `order by` in --duplicate-handler."""
    if not handler or not handler.startswith("order by "):
        return None
    ranking = outside = handler.removeprefix("order by ")
    while (shorter := re.sub(r"""'[^']*'|"[^"]*"|\([^()'"]*\)|\[[^][('"]*\]""", "x", outside)) != outside:
        outside = shorter
    # In a window's order the server would take the number for a constant, and order nothing.
    if re.search(r"(^|,)\s*\d+\s*(,|$|asc|desc|nulls)", outside, re.I):
        raise UsageError(f"--duplicate-handler orders by names or expressions, not by position: {ranking!r}")
    return ranking


def _split(text: str) -> list[str]:
    """Split text at the commas that are outside quotes and brackets."""
    items = [""]
    for token in re.findall(r'"[^"]*"|\([^()]*\)|.', text, re.S):
        if token == ",":
            items.append("")
        else:
            items[-1] += token
    return items
