"""Files that lie among sources and must not load: those of lake tables, dead parts and manifests."""

import json
import os
from pathlib import Path

import pytest

from tests.storage.proxy import proxied
from tests.support.loading import load, refusal
from tests.support.stores import new_bucket
from ybload.errors import SourceError
from ybload.loader.readers import source_finder
from ybload.options.settings import Settings
from ybload.storage.lakes import TableFinder, TableRoot
from ybload.storage.local import Disk

MARKS = {
    "Delta Lake": ["_delta_log/00000000000000000000.json"],
    "Iceberg": ["metadata/00001-7f3a.metadata.json"],
    "Paimon": ["schema/schema-0", "snapshot/snapshot-1"],
    "Hudi": [".hoodie/hoodie.properties"],
}


def find(*names, **options):
    return source_finder(Settings.of(options)).find(names)


@pytest.fixture
def no_format_is_read(monkeypatch):
    monkeypatch.setattr("ybload.lake.formats._FORMATS", {})


def write(name, text="a\n1\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return os.path.abspath(name)


@pytest.fixture(params=["disk", "s3", "azure", "gs"])
def place(request):
    """A function that stores a file, the prefix of the files' names, and the options that reach them."""
    if request.param == "disk":
        return write, f"{os.getcwd()}/", {}
    store = new_bucket(request.param, request)
    return store.put, store.uri(), store.options


@pytest.mark.parametrize("format", MARKS)
def test_a_table_is_recognized_however_its_files_are_named(place, format, no_format_is_read):
    put, root, options = place
    for name in [*MARKS[format], "data/k=1/a.csv"]:
        put(f"lake/t/{name}", "a\n1\n")
    other = put("lake/other/b.csv", "a\n2\n")
    for name in ["lake/t", "lake", "lake/t/data/k=1", "lake/*/data/*/*.csv", "lake/t/data/k=1/a.csv"]:
        with pytest.raises(SourceError, match=f"^{root}lake/t is a table in the {format} format"):
            find(other, root + name, ignore_missing_path=True, **options)
    assert [source.name for source in find(root + "lake/o*", **options)] == [other]
    assert len(find(root + "lake/t/data", plain_files=True, **options)) == 1


def test_a_table_at_the_top_of_a_bucket(store, no_format_is_read):
    store.put("_delta_log/0.json", "{}")
    with pytest.raises(SourceError, match="Delta Lake"):
        find(store.put("a.csv", "1"), **store.options)


def test_directories_that_only_share_a_name_with_a_mark(place):
    put, root, options = place
    for name in ("metadata/notes.json", "schema/t.sql", "snapshot/1.csv", "in/a.csv"):
        put(name, "1")
    assert len(find(root + "in", **options)) == 1


@pytest.mark.parametrize("name", ["in/file.csv", "in/folder", "in/folder/a.csv", "in"])
def test_a_link_into_a_table(name, no_format_is_read):
    write("t/_delta_log/0.json")
    os.mkdir("in")
    os.symlink(write("t/k=1/a.csv"), "in/file.csv")
    os.symlink("../t/k=1", "in/folder")
    with pytest.raises(SourceError, match="/t is a table in the Delta Lake format"):
        find(name)


def test_each_file_has_its_innermost_table():
    for name in ("t/_delta_log/0.json", "t/a.csv", "t/u/.hoodie/x", "t/u/b.csv", "c.csv"):
        write(name)
    disk = Disk()
    tables = TableFinder(disk).tables_of(disk.files("."))
    assert {os.path.basename(file.path): table for file, table in tables.items()} == {
        "a.csv": TableRoot("Delta Lake", os.path.abspath("t")),
        "b.csv": TableRoot("Hudi", os.path.abspath("t/u")),
    }


def test_the_refusal_comes_before_any_change(db):
    db.run("CREATE TABLE t (a int); INSERT INTO t VALUES (7)")
    write("d/.hoodie/hoodie.properties")
    write("d/a.csv")
    assert "--plain-files" in refusal(db, "d", truncate_before_insert=True)
    load(db, "d", plain_files=True)
    assert db.rows("TABLE t") == [(7,), (1,)]


def test_the_search_costs_nothing_for_each_file_and_needs_no_right_to_the_parents(s3):
    def requests():
        proxy.requests.clear()
        return len(find(s3.uri("team/d"), **proxy.options)), len(proxy.requests)

    s3.put("team/d/k=0/a", "1")
    with proxied(s3) as proxy:
        _, few = requests()
        for number in range(1, 12):
            s3.put(f"team/d/k={number}/a", "1")
        assert requests() == (12, few)
        proxy.fault = lambda request: None if "team/d" in request.path.replace("%2F", "/") else (403, {})
        assert requests()[0] == 12


def part(write_id):
    return f"part-00000-tid-{write_id}-9c1e-1-c000.csv"


def test_only_committed_parts_count(place):
    put, root, options = place
    for write_id in (1, 2, 3):
        put(f"d/_started_{write_id}", "")
        put(f"d/{part(write_id)}", "a\n1\n")
    put(f"d/{part(2).replace('-1-c', '-2-c')}", "a task that was tried twice")
    put("d/_committed_1", json.dumps({"added": [part(1)], "removed": []}))
    put("d/_committed_2", json.dumps({"added": [part(2)], "removed": [part(1)]}))
    copied = put(f"copies/{part(1)}", "a\n1\n")
    live = f"{root}d/{part(2)}"
    for name, expected in {
        "d": [live],
        "d/*.csv": [live],
        f"d/{part(2)}": [live],
        "copies": [copied],
    }.items():
        assert [source.name for source in find(root + name, **options)] == expected
    with pytest.raises(SourceError, match=r"Databricks.*never committed"):
        find(live, f"{root}d/{part(3)}", **options)
    assert len(find(root + "d", plain_files=True, **options)) == 4


@pytest.mark.parametrize(("marker", "cause"), [("", "incomplete"), ('{"added": []}', "do not tell")])
def test_markers_that_leave_a_part_in_doubt(marker, cause):
    write(f"d/{part(1)}")
    write("d/_committed_2", marker)
    with pytest.raises(SourceError, match=f"Databricks.*{cause}"):
        find("d")


@pytest.mark.parametrize("by_shell", [False, True])
@pytest.mark.parametrize("name", ["manifest", "venue_manifest", "result.csv.metadata"])
def test_a_description_of_the_export_is_passed_over_and_logged(db, name, by_shell):
    db.run("CREATE TABLE t (a int)")
    names = [write(f"d/{name}", '{\n  "entries": [\n{"url": "s3://b/0000_part_00"}]}')]
    names += [write("d/0000_part_00"), write("d/cargo_manifest", "a\n2\n")]
    run = load(db, names if by_shell else "d")
    assert db.rows("TABLE t") == [(1,), (2,)]
    assert sum(f"Passing over {names[0]}" in note for note in run.told("note")) == 1
    assert [source.name for source in find(names[0])] == names[:1]
