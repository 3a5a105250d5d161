"""Composite types, from structs by member name, and from text."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from ybload.arrow.buffers import join, only, valid_of
from ybload.arrow.layouts import as_bytes
from ybload.convert.arrays import Choose, of_part, with_plain_numbers
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.combine import with_faults
from ybload.convert.copy_rows import encode_cells
from ybload.convert.record_text import joined_members, split_members
from ybload.convert.result import Conversion, Converted, Fault, Unconvertible, faults_where
from ybload.convert.text.columns import to_text_column
from ybload.names import match_names


def composite_from_text(column: ColumnType, rules: Rules, choose: Choose) -> Conversion | None:
    """The conversion of strings; None if some attribute has a type that only the server can read."""
    rules = with_plain_numbers(rules)
    members = [choose(pa.string(), attribute, rules) for _, attribute in column.attributes]
    if not members or any(member.parsed_by_server for member in members):
        return None
    reason = f"not a value of {column.sql}, which has {len(members)} member(s) between parentheses"

    def convert(text: pa.Array) -> Converted:
        arrays, sound = split_members(text, len(members))
        parts, faults = _converted(column, members, arrays)
        malformed = faults_where(~sound, reason, valid_of(text))
        return with_faults(Converted(_encoded(column, parts), valid_of(text)), [*malformed, *faults])

    return Conversion(convert, as_bytes, uses_zone=any(member.uses_zone for member in members))


def choose_composite(kind: pa.DataType, column: ColumnType, rules: Rules, choose: Choose) -> Conversion:
    """The conversion of a struct. An attribute with no member is NULL."""
    rules = with_plain_numbers(rules)
    if not composite_from_text(column, rules, choose):
        rules = replace(rules, text_for_server=True)
    places, spare = _matched(kind.names, column, rules)
    members = []
    for place, (name, attribute) in zip(places, column.attributes, strict=True):
        try:
            members.append(choose(pa.null() if place is None else kind.field(place).type, attribute, rules))
        except Unconvertible as why:
            raise Unconvertible(f"member {name}: {why}") from None
        spare += [f"{name}.{inner}" for inner in members[-1].spare_members]
    by_server = any(member.parsed_by_server for member in members)

    def arrays_of(structs: pa.Array) -> list[pa.Array]:
        arrays = structs.flatten()
        return [pa.nulls(len(structs)) if place is None else arrays[place] for place in places]

    def to_text(structs: pa.Array) -> pa.Array:
        texts = [member.to_text(array) for member, array in zip(members, arrays_of(structs), strict=True)]
        return only(joined_members(texts), valid_of(structs))

    def convert(structs: pa.Array) -> Converted:
        parts, faults = _converted(column, members, arrays_of(structs))
        if by_server:
            return with_faults(to_text_column(to_text(structs), column, rules.values), faults)
        return with_faults(Converted(_encoded(column, parts), valid_of(structs)), faults)

    uses_zone = any(member.uses_zone for member in members)
    return Conversion(convert, to_text, parsed_by_server=by_server, uses_zone=uses_zone, spare_members=spare)


def _matched(names: Sequence[str], column: ColumnType, rules: Rules) -> tuple[list[int | None], list[str]]:
    """The index of each attribute's member, and the members left over, as for columns and fields."""
    attributes = [name for name, _ in column.attributes]
    claims = match_names(names, attributes)
    used = [index for claimed in claims.values() for index in claimed]
    for attribute, claimed in claims.items():
        found = " and ".join(names[index] for index in claimed)
        if len(claimed) > 1:
            raise Unconvertible(f"members {found} all match attribute {attribute} of {column.sql}")
        if used.count(claimed[0]) > 1:
            raise Unconvertible(f"member {found} matches attribute {attribute} of {column.sql} and another")
    spare = [name for index, name in enumerate(names) if index not in used]
    blank = [name for name in attributes if name not in claims]
    if not claims:
        raise Unconvertible(f"no member matches an attribute of {column.sql} ({', '.join(attributes)})")
    if spare and blank and not rules.allow_unmatched:
        raise Unconvertible(
            f"member(s) {', '.join(spare)} match no attribute, and attribute(s) {', '.join(blank)} of "
            f"{column.sql} would get no value (--allow-unmatched-fields would leave those NULL)"
        )
    return [claims[name][0] if name in claims else None for name in attributes], spare


def _converted(
    column: ColumnType, members: Sequence[Conversion], arrays: Sequence[pa.Array]
) -> tuple[list[Converted], list[Fault]]:
    parts = [member.convert(array) for member, array in zip(members, arrays, strict=True)]
    named = zip(column.attributes, parts, strict=True)
    return parts, [fault for (name, _), part in named for fault in of_part(f"member {name}", part.faults)]


def _encoded(column: ColumnType, parts: Sequence[Converted]) -> pa.Array:
    """The number of attributes, then each one's type and cell."""
    prefixes = [attribute.oid.to_bytes(4) for _, attribute in column.attributes]
    prefixes[0] = len(parts).to_bytes(4) + prefixes[0]
    count = len(parts[0].values)
    return join([encode_cells([part], count, prefix) for part, prefix in zip(parts, prefixes, strict=True)])
