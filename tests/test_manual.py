"""The manual's examples run, and its links lead somewhere."""

import gzip
import io
import json
import os
import re
import shutil
import time
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from tests.support.gpfdist import gpfdist  # noqa: F401
from tests.support.loading import FIXTURES
from tests.support.manual import blocks, shell
from tests.support.programs import ROOT
from tests.support.stores import ACCOUNT, SECRET, s3  # noqa: F401

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DAY = date(2023, 6, 15)
PEOPLE = [(1, "Ann", DAY), (2, "张三", DAY)]


def lines(template, rows=PEOPLE):
    return "".join(template.format(*row) + "\n" for row in rows)


def packed(write, rows):
    sink = io.BytesIO()
    write(pa.table(list(zip(*rows, strict=True)), ["id", "name", "dt"]), sink)
    return sink.getvalue()


MIGRATIONS = re.findall(r"`(yb(?:load|unload|jobs) [^`]*)`", (ROOT / "docs/migrating.md").read_text())
OBJECTS = {
    "person.csv": "id,name,dt\n" + lines("{},{},{}"),
    "packed/1.gz": gzip.compress(lines("{},{},{}").encode()),
    "colons.txt": lines('{}:"{}":{}'),
    "arrows.txt": lines('"{}"⟼"{}"⟼"{}"'),
    "adb/dt=2023-06-15/person.csv": lines("{},{}"),
    "person.orc": packed(orc.write_table, PEOPLE),
    "gbk.csv": lines("{},{},{}").encode("gbk"),
    "hive/000000_0": lines("{}\x01{}\x01{}"),
    "person01.parquet": packed(pq.write_table, PEOPLE[:1]),
    "person02.parquet": packed(pq.write_table, PEOPLE[1:]),
}
CONTROL = """
GPLOAD:
  INPUT: [{SOURCE: {FILE: [person.csv]}}, {FORMAT: csv}, {HEADER: true}]
  OUTPUT: [{TABLE: person}]
"""


@pytest.mark.parametrize("command", MIGRATIONS)
def test_the_migration_examples(db, s3, gpfdist, command):  # noqa: F811
    db.run("CREATE TABLE person (id int PRIMARY KEY, name text, dt date)")
    for key, content in OBJECTS.items():
        s3.put(key, content)
    gpfdist.put("a.txt", lines("{},{},{}"))
    Path("person.csv").write_text(OBJECTS["person.csv"])
    Path("job.yml").write_text(CONTROL)
    if not command.startswith("ybload"):
        shell("ybload -t person --label first person.csv", db)
    keys = {"AWS_ACCESS_KEY_ID": ACCOUNT, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
    local = command.replace("s3://lake/", s3.uri()).replace("gpfdist://etl:8081/", gpfdist.uri(""))
    done = shell(local, db, AWS_ENDPOINT_URL=s3.options["object_store_endpoint"], **keys)

    deadline = time.monotonic() + 60
    while "--detach" in command and db.value("SELECT state FROM ybload.loads") == "running":
        assert time.monotonic() < deadline
        time.sleep(0.05)
    if command.startswith("ybunload"):
        [key] = filter(lambda key: key.startswith("out/"), s3.keys())
        assert gzip.decompress(s3.get(key)).decode() == lines("{},{},{}")
    elif command.startswith("ybjobs") or "--describe" in command:
        assert re.search("first|Ann", done.out)
    else:
        assert sorted(db.rows("TABLE copy" if "--create-table" in command else "TABLE person")) == PEOPLE


@pytest.fixture
def examples(db):
    """The tables and files that the pages speak of."""
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    scores = "htid int2, atid int2, ftscore char(3), htscore char(3)"
    db.run(f"""CREATE TABLE match (seasonid int2, matchday timestamp, {scores});
        CREATE TABLE newmatch (seasonid int2, newmatchday timestamp, {scores});
        CREATE TABLE results (season int, goals int);
        CREATE TABLE people (name text, age int, languages jsonb)""")
    return db


@pytest.mark.parametrize(
    ("page", "counts"),
    [
        ("columns.md", {"newmatch": 8606, "results": 8606}),
        ("indexes.md", {"match": 8606}),
        ("writing.md", {"match": 8606, "people": 3, "staff": 3}),
    ],
)
def test_the_shell_examples(examples, page, counts):
    shell("".join(blocks(page, "sh")), examples)
    assert {table: examples.value(f"SELECT count(*) FROM {table}") for table in counts} == counts


@pytest.mark.parametrize(
    ("example", "changes"),
    [
        (0, [{"Op": "U", "id": 1, "status": "paid", "lsn": 5, "__lsn": 5}, {"Op": "D", "id": 2}]),
        (1, [{"id": 1, "status": "paid", "lsn": 5, "__lsn": 5}, {"__deleted": "true", "id": 2, "__lsn": 6}]),
        (
            2,
            [
                {"op": "u", "after": {"id": 1, "status": "paid"}, "source": {"lsn": 5}},
                {"op": "d", "before": {"id": 2}, "source": {"lsn": 6}},
            ],
        ),
    ],
)
def test_the_change_file_examples(db, example, changes):
    db.run("CREATE TABLE orders (id int PRIMARY KEY, status text, lsn int8, __lsn int8)")
    db.run("INSERT INTO orders VALUES (1, 'new', 1, 1), (2, 'new', 2, 2)")
    Path("changes").mkdir()
    for name in "changes.jsonl", "changes/1.jsonl":
        Path(name).write_text("\n".join(map(json.dumps, changes)))
    shell(blocks("change-files.md", "sh")[example], db)
    assert db.rows("SELECT id, status FROM orders") == [(1, "paid")]


def test_the_python_example(examples):
    Path("example.py").write_text("".join(blocks("python.md", "python")))
    assert shell("python example.py", examples).out == "8606 0 None\n"
    assert examples.rows("TABLE people") == [("Ann", 41, None)]


def test_the_crontab_line(examples):
    [line] = blocks("cron.md", "crontab")
    command = line.partition("&& ")[2].replace("/data/events", "in").replace("warehouse", f"'{examples.uri}'")
    examples.run("ALTER TABLE match RENAME TO events")
    os.renames("match.snappy.parquet", "in/1.parquet")
    assert shell(command * 2, examples).log == ""
    assert examples.value("SELECT count(*) FROM events") == 8606
    assert shell("".join(blocks("history.md", "sh")), examples).out.count("succeeded") == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
