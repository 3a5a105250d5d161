"""Directories, globs and partitions mean the same on disk and in every store."""

import pytest

from tests.storage.harness import content, find
from tests.support.stores import new_bucket
from ybload.errors import SourceError

FILES = [
    "data/.hidden/x.csv",
    "data/_SUCCESS",
    "data/_temporary/0/x.csv",
    "data/a.csv",
    "data/a.csv.20260101000000.bad",
    "data/b.csv",
    "data/c1.txt",
    "data/sub/deep/e.csv",
    "data/sub/d.csv",
    "data/sub_$folder$",
    "data2/f.csv",
    "odd/[a].csv",
    "odd/a.csv",
    "odd/sp ace+é%41#.csv",
    "parts/k=04/j=a%2Fb/p.csv",
    "parts/k=__HIVE_DEFAULT_PARTITION__/j=/p.csv",
]
ALL_DATA = "data/a.csv data/b.csv data/c1.txt data/sub/d.csv data/sub/deep/e.csv"
MATCHES = {
    "data": ALL_DATA,
    "data/": ALL_DATA,
    "data/*": ALL_DATA,
    "data/**": ALL_DATA,
    "data/b.csv": "data/b.csv",
    "data/_SUCCESS": "data/_SUCCESS",
    "data/*.csv": "data/a.csv data/b.csv",
    "data/?.csv": "data/a.csv data/b.csv",
    "data/[b-c]*": "data/b.csv data/c1.txt",
    "data/[^a].csv": "data/b.csv",
    "data/{c1.txt,sub/{d,z}.csv}": "data/c1.txt data/sub/d.csv",
    "data/**/*.csv": "data/a.csv data/b.csv data/sub/d.csv data/sub/deep/e.csv",
    "data/*/": "data/sub/d.csv data/sub/deep/e.csv",
    "data/s*/d.csv": "data/sub/d.csv",
    "data/*.bad": "data/a.csv.20260101000000.bad",
    "d*/[af].csv": "data/a.csv data2/f.csv",
    "{data2,odd}/[af].csv": "data2/f.csv odd/a.csv",
    "odd/[a].csv": "odd/[a].csv",
    "dat": "",
    "data/a.csv/": "",
    "data/*.orc": "",
    "none/*/x": "",
}


@pytest.fixture(scope="module", params=["disk", "s3", "azure", "gs"])
def place(request, tmp_path_factory):
    """The prefix of the files' names, and the options that reach them."""
    if request.param == "disk":
        root = tmp_path_factory.mktemp("tree")
        for name in FILES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(name)
        return f"{root}/", {}
    store = new_bucket(request.param, request)
    for name in FILES:
        store.put(name, name)
    return store.uri(), store.options


def keys(place, *names, **more):
    root, options = place
    return [
        source.name.removeprefix(root) for source in find(*(root + name for name in names), **options, **more)
    ]


def test_names_and_globs(place):
    assert {name: " ".join(keys(place, name, ignore_missing_path=True)) for name in MATCHES} == MATCHES


def test_the_root_is_a_directory(place):
    assert keys(place, "") == keys(place, "data", "data2", "odd", "parts")


def test_order_is_by_argument_and_a_file_loads_once(place):
    found = keys(place, "data/b.csv", "data2", "data/*.csv", "data/b.csv")
    assert found == ["data/b.csv", "data2/f.csv", "data/a.csv"]


def test_every_missing_source_is_named(place):
    with pytest.raises(SourceError, match=r"(?s)2 sources.*/one.*/two\*.*--ignore-missing-path"):
        keys(place, "one", "data", "two*")


@pytest.mark.parametrize("name", ["parts", "parts/*/*/p.csv"])
def test_partitions(place, name):
    found = find(place[0] + name, **place[1])
    assert [source.partitions for source in found] == [(("k", "04"), ("j", "a/b")), (("k", None), ("j", ""))]


def test_every_way_of_reading_gives_the_content(place):
    [source] = find(place[0] + "odd/sp*", **place[1])
    expected = "odd/sp ace+é%41#.csv".encode()
    assert (source.size, source.head(3), source.head(99)) == (len(expected), b"odd", expected)
    assert content(source) == content(source.spooled()) == expected
    with source.open_file() as file:
        assert file.read_at(2, 4) == b"sp"
