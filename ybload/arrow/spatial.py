"""The Arrow type of a field of WKB, which carries what its file says of the coordinates."""

from typing import NamedTuple

import pyarrow as pa

UNKNOWN_SRID = 0
"""PostGIS's SRID for coordinates in no stated system."""
_VENDOR = "ybload.spatial"


class Spatial(NamedTuple):
    kind: str
    """`geometry`, or `geography` if its edges follow the globe."""
    srid: int | None
    """None if the file names a coordinate reference system (CRS) that has no SRID."""
    dimensions: str | None = None
    """XY, XYZ, XYM or XYZM, if the file says that all its values have the same."""

    @property
    def type(self) -> pa.DataType:
        srid = "" if self.srid is None else self.srid
        return pa.opaque(pa.binary(), f"{self.kind}:{srid}:{self.dimensions or ''}", _VENDOR)


def spatial_of(kind: pa.DataType) -> Spatial | None:
    if not isinstance(kind, pa.OpaqueType) or kind.vendor_name != _VENDOR:
        return None
    name, srid, dimensions = kind.type_name.split(":")
    return Spatial(name, int(srid) if srid else None, dimensions or None)
