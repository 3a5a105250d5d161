"""A `.bad` file of version 1, byte for byte as release 0.1.0 wrote it, still loads."""

from pathlib import Path

from tests.support.loading import load

VERSION_1 = (
    "# Bulk Loading /data/day=2026-01-02/a.parquet and 1 more into TABLE t at 2027-01-02 16:57:08"
    "+00:00\n"
    '#options: {"version": 1, "write_op": "upsert", "keys": ["id"], "time_zone": "Asia/Tokyo", "d'
    'ate_style": "DMY"}\n'
    "#transaction: 724\n"
    '#fields: {"names": ["id", "name", "tags", "at", "price", "day"], "typed": true}\n'
    "#error: /data/day=2026-01-02/a.parquet, row 2, column name\n"
    "#reason: holds a NUL character (--on-zero-char REMOVE would drop it): '#a\\tb\\x00 '\n"
    '2\t#a\\tb\\x00 \t{"x",NULL}\t2020-01-02 03:04:05\t2.25\t2026-01-02\n'
    "#error: /data/day=2026-01-02/a.parquet, row 3\n"
    '#reason: new row for relation "t" violates check constraint "positive"\n'
    '3\t\\N\t{"y"}\t\\N\t-1\t2026-01-02\n'
    '#fields: {"names": ["id", "name", "tags", "at", "price", "day"]}\n'
    "#error: /data/day=2026-01-02/b.csv, row 3\n"
    '#reason: new row for relation "t" violates check constraint "positive"\n'
    "5\tx;y\t{z}\t03/04/2021 10:00\t-2.5\t2026-01-02\n"
    '#layout: {"places": [0, 1, 2, 3, 4, null], "constants": [null, null, null, null, null, "2026'
    '-01-02"], "text": {"format": "csv", "delimiter": ";", "quote": "\\"", "escape": "\\"", "linese'
    'p": "", "nullmarker": "NA", "encoding": "utf-8", "null_if_empty": "unquoted", "emptymarker":'
    ' null, "trim": false, "comments": false, "remove_extra": false, "supply_missing": false, "ba'
    're_cr": false, "width": 5, "spare": 0, "not_null": []}}\n'
    "#error: /data/day=2026-01-02/b.csv, row 4\n"
    "#reason: has 3 fields instead of 5 (--on-missing-field SUPPLYNULL would fill the rest)\n"
    "\\L6;short;{}\n"
    "#outcome: committed\n"
)


def test_a_version_1_file_loads_whole(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, name text, tags text[], at timestamptz, price numeric, "
        "day date);"
        "INSERT INTO t (id, name) VALUES (3, 'old'); SET TimeZone = 'UTC'"
    )
    Path("old.bad").write_text(VERSION_1.replace(r"\L6;short;{}", r"\L6;NA;{}"))
    load(db, "old.bad", write_op="upsert", on_zero_char="REMOVE", on_missing_field="SUPPLYNULL")
    assert db.rows("SELECT id, name, tags, at::text, price::text, day::text FROM t ORDER BY id") == [
        (2, "#a\tb ", ["x", None], "2020-01-01 18:04:05+00", "2.25", "2026-01-02"),
        (3, None, ["y"], None, "-1", "2026-01-02"),
        (5, "x;y", ["z"], "2021-04-03 01:00:00+00", "-2.5", "2026-01-02"),
        (6, None, [], None, None, "2026-01-02"),
    ]
