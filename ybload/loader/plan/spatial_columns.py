"""The PostGIS types that hold fields of WKB. `postgis` stands before their names, as in `gis.`."""

from collections.abc import Iterable

import pyarrow as pa

from ybload.arrow.spatial import UNKNOWN_SRID, Spatial, spatial_of


def spatial_fields(kinds: Iterable[pa.DataType]) -> list[Spatial]:
    """What each of one column's fields holds, if they all hold WKB or only NULLs."""
    found = [spatial_of(kind) for kind in kinds if not pa.types.is_null(kind)]
    return list(filter(None, found)) if all(found) else []


def differences(fields: Iterable[Spatial]) -> str | None:
    """How the fields differ, if no one column suits them all."""
    srids = {None: "a CRS that has no SRID", UNKNOWN_SRID: "an unknown CRS"}
    names = dict.fromkeys(
        f"{field.kind} in {srids.get(field.srid, f'SRID {field.srid}')}" for field in fields
    )
    return " and ".join(names) if len(names) > 1 else None


def new_column_type(fields: list[Spatial], postgis: str) -> str:
    """A modifier cannot fix the SRID without fixing the dimensions, so it is given only if they are known."""
    first = fields[0]
    if not first.srid or not first.dimensions or len(set(fields)) > 1:
        return _bare_type(first, postgis)
    return f"{_bare_type(first, postgis)}(Geometry{first.dimensions.removeprefix('XY')},{first.srid})"


def type_in_sql(kind: pa.DataType, postgis: str | None) -> str | None:
    """The type under which SQL sees a field, if it is PostGIS's. It keeps the SRID with each value."""
    field = spatial_of(kind)
    return _bare_type(field, postgis) if field and field.srid is not None and postgis is not None else None


def _bare_type(field: Spatial, postgis: str) -> str:
    return postgis + (field.kind if field.srid else "geometry")


def type_name(kind: pa.DataType) -> str:
    """Any field's type as a message names it."""
    field = spatial_of(kind)
    return field.kind if field else str(kind)
