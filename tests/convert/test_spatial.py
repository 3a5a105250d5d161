import json
import struct
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, reference, reloaded, stored
from tests.formats.columnar.reading import opened, written
from tests.support.loading import load, refusal
from ybload.arrow.spatial import Spatial, spatial_of
from ybload.parquet.footer import read_footer, with_trailer
from ybload.parquet.thrift import schema_elements, write_fields


def point(x, y):
    return struct.pack("<BIdd", 1, 1, x, y)


def projjson(code, authority="EPSG"):
    return {"type": "ProjectedCRS", "base_crs": {"id": {"authority": "EPSG", "code": 4269}}} | (
        {"id": {"authority": authority, "code": code}} if code else {}
    )


def geoparquet(path, shapes=None, **entry):
    shapes = pa.array(shapes or [point(1, 2)], pa.binary())
    geo = {"columns": {"g": {"encoding": "WKB", "geometry_types": ["Point"], **entry}}}
    return written(path, {"id": range(len(shapes)), "g": shapes}, {"geo": json.dumps(geo)})


def annotated(path, crs, logical_type=17, keys=None):
    """A file with Parquet's GEOMETRY (17) or GEOGRAPHY (18), and no statistics."""
    written(path, {"g": [point(1, 2)]}, keys or {}, write_statistics=False)
    with pa.OSFile(str(path)) as file:
        stored = read_footer(file)[1]
    (end,) = (end - 1 for element, end in schema_elements(stored) if element[4] == b"g")
    annotation = write_fields({10: {logical_type: {1: crs.encode()} if crs else {}}})
    path.write_bytes(
        path.read_bytes()[: -8 - len(stored)] + with_trailer(stored[:end] + annotation + stored[end:])
    )
    return path


@pytest.fixture
def gis(postgis_db):
    postgis_db.run("DROP TABLE IF EXISTS t")
    return postgis_db


def shapes_in(db):
    return [row[0] for row in db.rows("SELECT ST_AsEWKT(g) FROM t ORDER BY 1")]


def type_in(db):
    return db.value(
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = 't'::regclass AND attname = 'g'"
    )


@st.composite
def shapes(draw):
    """WKT, and whether every point is on the globe."""
    dimensions, points = draw(st.sampled_from(["", "Z", "M", "ZM"])), []

    def line(count):
        xy = st.tuples(st.sampled_from([0.1, -180, 100] * 4 + [181]), st.sampled_from([-0.5, 90] * 6 + [-91]))
        points.extend(drawn := draw(st.lists(xy, min_size=count, max_size=count)))
        closed = drawn + drawn[:1] * (count > 2)
        return "(" + ",".join(f"{x} {y}" + " 500" * len(dimensions) for x, y in closed) + ")"

    makers = {
        "POINT": lambda: line(1),
        "LINESTRING": lambda: line(2),
        "POLYGON": lambda: f"({line(3)},{line(3)})",
        "MULTIPOLYGON": lambda: f"(({line(3)}),({line(3)}))",
        "GEOMETRYCOLLECTION": lambda: f"({shape()},{shape()})",
    }

    def shape():
        name = draw(st.sampled_from(list(makers)))
        return f"{name} {dimensions} {makers[name]() if draw(st.integers(0, 5)) else 'EMPTY'}"

    return shape(), all(abs(x) <= 180 and abs(y) <= 90 for x, y in points)


@pytest.mark.parametrize("column", ["geometry", "geography"])
@settings(max_examples=20)
@given(st.lists(st.tuples(shapes(), st.sampled_from(["NDR", "XDR"]), st.booleans()), min_size=1, max_size=8))
def test_wkb_is_what_its_text_gives(postgis_db, column, cases):
    texts = [f"SRID=4269;{text}" for (text, _), _, _ in cases]
    wkb = [
        postgis_db.value(f"SELECT ST_As{'EWKB' if extended else 'Binary'}(%s::geometry, %s)", [text, order])
        for text, (_, order, extended) in zip(texts, cases, strict=True)
    ]
    array = pa.array([b"skipped", *wkb, None], Spatial("geometry", 4269).type)[1:]
    expected = reference(postgis_db, [*texts, None], column)
    for row, ((_, on_globe), _, _) in enumerate(cases):
        expected[row] = expected[row] if on_globe or column == "geometry" else BAD
    assert stored(postgis_db, array, column) == expected == reloaded(postgis_db, array, column)


@pytest.mark.parametrize(
    ("crs", "srid"),
    [
        ("", 4326),
        ("srid:5070", 5070),
        ("srid:0", 0),
        ("EPSG:3857", 3857),
        ("OGC:CRS84", 4326),
        ("urn:ogc:def:crs:EPSG::2056", 2056),
        (json.dumps(projjson(102003, "ESRI")), 102003),
        ('PROJCRS["x",BASEGEOGCRS["y",ID["EPSG",4269]],ID["EPSG",5070]]', 5070),
        ('PROJCRS["x",BASEGEOGCRS["y",ID["EPSG",4269]]]', None),
        (json.dumps(projjson(None)), None),
        ("IAU_2015:49900", None),
        ("projjson:absent", None),
    ],
)
def test_the_srid_of_a_crs(tmp_path, crs, srid):
    assert spatial_of(opened(annotated(tmp_path / "x.parquet", crs)).schema[0].type) == Spatial(
        "geometry", srid
    )


def test_a_crs_under_a_key_is_read_from_each_file(tmp_path):
    for code in (5070, 3857):
        path = annotated(tmp_path / f"{code}.parquet", "projjson:k", keys={"k": json.dumps(projjson(code))})
        assert spatial_of(opened(path).schema[0].type).srid == code


@pytest.mark.parametrize(
    ("entry", "column", "prefix"),
    [
        ({}, "geometry(Geometry,4326)", "SRID=4326;"),
        ({"crs": projjson(5070), "geometry_types": []}, "geometry", "SRID=5070;"),
        ({"geometry_types": ["Point", "Point Z"]}, "geometry", "SRID=4326;"),
        ({"edges": "spherical"}, "geography(Geometry,4326)", "SRID=4326;"),
        ({"crs": None}, "geometry", ""),
    ],
)
def test_a_new_table(gis, tmp_path, entry, column, prefix):
    load(gis, geoparquet(tmp_path / "x.parquet", [point(1, 2), None], **entry), create_table=True)
    assert (type_in(gis), shapes_in(gis)) == (column, [prefix + "POINT(1 2)", None])


class GeoArrowWkb(pa.ExtensionType):
    """pyarrow writes this type as GEOMETRY, with statistics."""

    def __init__(self):
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return b'{"crs": "EPSG:3857"}'

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


def test_parquet_s_own_types_and_geoarrow(gis, db, tmp_path):
    wkb = struct.pack("<BIddd", 1, 1001, 1, 2, 3)
    table = pa.table({"g": pa.ExtensionArray.from_storage(GeoArrowWkb(), pa.array([wkb]))})
    path = written(tmp_path / "x.parquet", table, {})
    load(gis, path, create_table=True)
    load(gis, table)
    assert (type_in(gis), shapes_in(gis)) == ("geometry(GeometryZ,3857)", ["SRID=3857;POINT(1 2 3)"] * 2)
    gis.run("DROP TABLE t")
    load(gis, annotated(tmp_path / "y.parquet", "", 18), create_table=True)
    assert (type_in(gis), shapes_in(gis)) == ("geography", ["SRID=4326;POINT(1 2)"])
    load(db, path, create_table=True)
    assert db.value("TABLE t") == wkb


def test_another_srid_is_never_relabelled(gis, tmp_path):
    usual = geoparquet(tmp_path / "usual.parquet")
    other = geoparquet(tmp_path / "other.parquet", [point(0, 0)], crs=projjson(3857))
    unknown = geoparquet(tmp_path / "unknown.parquet", crs=None)
    custom = geoparquet(tmp_path / "custom.parquet", crs=projjson(None))
    assert "SRID 4326 and geometry in SRID 3857" in refusal(gis, [usual, other], create_table=True)
    assert "has no SRID" in refusal(gis, custom, create_table=True)
    gis.run("CREATE TABLE t (id int, g geometry(Point, 4326))")
    assert "ST_Transform(g::geometry, 4326)" in refusal(gis, [usual, other])
    assert "Field g (geometry) cannot load" in refusal(gis, other)
    assert "ST_SetSRID(g, SRID)" in refusal(gis, unknown)
    assert "ST_GeomFromWKB(g, SRID)" in refusal(gis, custom)
    assert "does not match column SRID" in refusal(gis, other, set=["g=g"]) + Path("load.json").read_text()
    assert not shapes_in(gis)
    load(gis, other, set=["g=ST_Transform(g::geometry, 4326)"])
    load(gis, unknown, set=["g=ST_SetSRID(g, 4326)"])
    load(gis, custom, set=["g=ST_GeomFromWKB(g, 4326)"])
    assert shapes_in(gis) == ["SRID=4326;POINT(0 0)", *["SRID=4326;POINT(1 2)"] * 2]


@pytest.mark.parametrize("column", ["geometry", "geography"])
def test_damaged_values_are_bad_rows_and_the_others_reload(gis, tmp_path, column):
    damaged = [
        b"",
        b"\x07" * 21,
        point(1, 2)[:-1],
        b"\x01\x63" + bytes(19),
        b"\x01\x02\0\0\0\xff\xff\xff\x7f",
    ]
    damaged += [struct.pack("<BIIdd", 1, 1 | 1 << 29, 4269, 1, 2), struct.pack("<BII", 1, 2, 0)]
    path = geoparquet(tmp_path / "x.parquet", [point(1, 2), point(3, 4), *damaged])
    gis.run(f"CREATE TABLE t (id int CONSTRAINT first CHECK (id > 0), g {column}(Point, 4326))")
    assert load(gis, path, max_bad_rows=20, bad_row_file="first.bad").bad == [1, *range(3, 10)]
    gis.run("ALTER TABLE t DROP CONSTRAINT first")
    assert load(gis, "first.bad", max_bad_rows=20).result.bad_rows == len(damaged)
    assert shapes_in(gis) == ["SRID=4326;POINT(1 2)", "SRID=4326;POINT(3 4)"]


def test_postgis_off_the_search_path(gis, tmp_path):
    gis.run("CREATE SCHEMA own")
    uri = {"dbname": f"{gis.uri}{'&' if '?' in gis.uri else '?'}options=-csearch_path%3Down"}
    load(gis, geoparquet(tmp_path / "x.parquet"), create_table=True, set=["id=public.ST_SRID(g)"], **uri)
    assert gis.rows("SELECT id, ST_AsText(g) FROM own.t") == [(4326, "POINT(1 2)")]


def test_wkt_is_not_wrapped_into_a_geography(postgis_db):
    postgis_db.run("DROP TABLE IF EXISTS wkt; CREATE TABLE wkt (g geography)")
    good = ["POINT(-180 90)", "POINT Z (179.5 -89.95 4000)", "LINESTRING(0.181 0.91,100 2)"]
    bad = ["POINT(200 10)", "POINT (37.7 -122.4)", "LINESTRING(0 0, -180.01 1)", "POINT(1 90.5)"]
    Path("in.jsonl").write_text("".join(json.dumps({"g": text}) + "\n" for text in good + bad))
    assert load(postgis_db, "in.jsonl", "wkt", max_bad_rows=9).bad == [4, 5, 6, 7]
    assert sorted(text for (text,) in postgis_db.rows("SELECT ST_AsText(g) FROM wkt")) == sorted(good)
