"""Which fields hold WKB, and in which coordinate system, as GeoParquet, GeoArrow or Parquet says."""

import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.arrow.spatial import UNKNOWN_SRID, Spatial
from ybload.formats.columnar.fixups import Fixup, RowErrors

GEO = b"geo"
"""The key of GeoParquet's metadata."""
DEFAULT_CRS = "OGC:CRS84"
DIMENSIONS = ("XY", "XYZ", "XYM", "XYZM")
"""In the order of the thousands in WKB's type codes."""
IN_FOOTER = "projjson:"
"""Starts a CRS that names the footer's key under which it is defined."""

# Coordinates are stored longitude first whatever the CRS says, as in PostGIS. So these are the same systems.
_OGC_SRIDS = {"CRS84": 4326, "CRS84H": 4979, "CRS83": 4269, "CRS27": 4267}
_SRIDS = {"SRID": range(999_000), "EPSG": range(1, 999_000), "ESRI": range(37_001, 999_000)}
"""For each authority, the codes that PostGIS uses as SRIDs."""
_CODE = re.compile(r"(?:urn:ogc:def:crs:)?(\w+):(?:[\d.]*:)?(\w+)", re.IGNORECASE)
_WKT_CODE = re.compile(r'.*,\s*(?:ID|AUTHORITY)\["(\w+)",\s*"?(\w+)"?\]\s*\]', re.DOTALL)


def geoparquet_fixup(field: pa.Field, keys: Mapping[bytes, bytes]) -> Fixup | None:
    """The fixup for a field that GeoParquet's metadata lists as WKB."""
    if GEO not in keys or plain_type(field.type) != pa.binary():
        return None
    entry = _object(_object(_object(keys[GEO]).get("columns")).get(field.name))
    if str(entry.get("encoding")).upper() != "WKB":
        return None
    names = entry.get("geometry_types")
    dimensions = {"XY" + str(name).partition(" ")[2] for name in names} if isinstance(names, list) else ()
    return _fixup(entry.get("edges"), entry.get("crs", DEFAULT_CRS), dimensions)


def geoarrow_fixup(metadata: bytes) -> Fixup:
    """The fixup for GeoArrow's extension type. Unlike the file formats, it has no default CRS."""
    entry = _object(metadata)
    return _fixup(entry.get("edges"), entry.get("crs"))


def logical_type_fixup(logical_type: Any, field: pa.Field, keys: Mapping[bytes, bytes]) -> Fixup:
    """The fixup for Parquet's GEOMETRY or GEOGRAPHY, within `field`."""
    found = re.fullmatch(r"\w+\(crs=(.*?)(?:, algorithm=(\w+))?\)", str(logical_type), re.DOTALL)
    assert found
    crs, edges = found.groups()
    if not crs and (listed := geoparquet_fixup(field, keys)):
        return listed
    if crs.startswith(IN_FOOTER):
        crs = keys.get(crs.removeprefix(IN_FOOTER).encode(), b"").decode(errors="replace") or crs
    return _fixup(edges, crs or DEFAULT_CRS)


def uniform(dimensions: Collection[str]) -> str | None:
    """The dimensions that all values have, given the distinct ones that occur."""
    return next((name for name in DIMENSIONS if set(dimensions) == {name}), None)


def _fixup(edges: Any, crs: Any, dimensions: Collection[str] = ()) -> Fixup:
    kind = "geometry" if edges in (None, "planar") else "geography"
    return partial(_marked, Spatial(kind, srid_of(crs), uniform(dimensions)))


def _marked(spatial: Spatial, array: pa.Array) -> tuple[pa.Array, RowErrors]:
    return pa.ExtensionArray.from_storage(spatial.type, array), []


def srid_of(crs: Any) -> int | None:
    """The SRID of a CRS that is given as a code, as PROJJSON or as WKT. Only its own identifier counts."""
    if crs is None:
        return UNKNOWN_SRID
    if definition := _object(crs):
        listed = definition["ids"] if isinstance(definition.get("ids"), list) else [definition.get("id")]
        codes = [(entry.get("authority"), entry.get("code")) for entry in map(_object, listed)]
    else:
        text = str(crs).strip().strip('"')
        found = _CODE.fullmatch(text) or _WKT_CODE.fullmatch(text)
        codes = [(found[1], found[2])] if found else []
    srids = (_coded_srid(str(authority).upper(), str(code).upper()) for authority, code in codes)
    return next((srid for srid in srids if srid is not None), None)


def _coded_srid(authority: str, code: str) -> int | None:
    if authority == "OGC":
        return _OGC_SRIDS.get(code)
    return int(code) if re.fullmatch("[0-9]{1,6}", code) and int(code) in _SRIDS.get(authority, ()) else None


def _object(value: Any) -> dict[str, Any]:
    """A JSON object, given parsed or as text. Anything else gives an empty one."""
    if isinstance(value, str | bytes):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}
