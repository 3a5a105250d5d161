import json
import pickle
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.badrows.harness import (
    bad_file,
    batches,
    edit,
    origin,
    reopened,
    row,
    rows_in,
    rows_of,
    settings,
    sources,
    written,
)
from ybload.badrows.reader import is_bad_file
from ybload.badrows.row import BadRow, Origin
from ybload.errors import SourceError, UsageError
from ybload.formats.delimited.layout import Layout
from ybload.loader.readers import open_reader

PIECES = [
    b"\\",
    b"N",
    b"E",
    b"L",
    b"x41",
    b"#",
    b"\t",
    b"\n",
    b"\r",
    b" ",
    b"\0",
    b"\xef\xbb\xbf",
    b"\xe2\x80\xa8",
]
VALUES = st.none() | st.binary(max_size=4) | st.lists(st.sampled_from(PIECES), max_size=3).map(b"".join)
UPSERT = {"write_op": "upsert", "duplicate_handler": "order by a", "set": ["b=a+1"]}


@given(rows=st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[VALUES] * width), min_size=1)))
def test_any_values_come_back_even_through_an_editor(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("rows") / "out.bad"
    written([row(number, *values) for number, values in enumerate(rows, 1)], bad_row_file=path)
    assert rows_in(path) == rows
    edited = "\ufeff" + "\r\n\r\n".join(line.rstrip(" \t") for line in path.read_text().splitlines())
    path.write_bytes(edited.encode())
    assert is_bad_file(*sources(path))
    assert rows_in(path) == rows


def test_other_files_are_not_taken_for_one():
    for content in ("", "# Bulk", "a,b\n# Bulk Loading x"):
        Path("x.bad").write_text(content)
        assert not is_bad_file(*sources("x.bad"))


def test_each_list_of_fields_has_a_reader_whose_row_numbers_are_lines():
    wide, narrow = origin("a", "b", types=(None, "numeric(9,2)")), origin("a", index=1)
    path = written(
        [row(5, b"1", b"2", of=wide), row(5, b"3", of=narrow), row(5, b"4", None, of=replace(wide, index=2))]
    )
    first, second = pickle.loads(pickle.dumps(reopened(path)[0]))
    assert (first.source.name, second.source.name) == (str(path), f"{path}#2")
    assert (first.field_types, second.field_types) == ({"b": "numeric(9,2)"}, {})
    assert (rows_of(first), rows_of(second)) == ([(b"1", b"2"), (b"4", None)], [(b"3",)])
    lines = path.read_text().splitlines()
    assert [lines[number - 1] for batch in batches(first) for number in batch.numbers] == ["1\t2", "4\t\\N"]
    assert [next(unit.read()).columns[0].to_pylist() for unit in first.units([1])] == [["2"], [None]]


def test_a_large_file_is_read_in_units_that_follow_one_another():
    rows = [row(number, b"%d" % number * 10_000) for number in range(1, 200)]
    [reader], _ = reopened(written(rows))
    units = list(reader.units([0]))
    assert len(units) > 2
    assert [unit.start for unit in units] == [1] + [unit.stop for unit in units[:-1]]
    assert rows_of(reader) == [bad.values for bad in rows]


def test_a_file_whose_rows_were_all_deleted_loads_nothing():
    path = written([row(1, b"gone")])
    edit(path, b"gone\n", b"")
    [reader], _ = reopened(path)
    assert (reader.schema.names, rows_of(reader)) == (["a"], [])


def test_a_file_that_changes_during_the_load_fails_it():
    path = written([row(1, b"one"), row(2, b"two")])
    [reader], _ = reopened(path)
    path.write_bytes(path.read_bytes().partition(b"two")[0])
    with pytest.raises(SourceError, match="changed during the load"):
        rows_of(reader)


def malformed_rows(content, day):
    Path("in.csv").write_bytes(content)
    reader = open_reader(*sources("in.csv"), settings(parse_header_line=True), ["a", "b", "c"])
    where = Origin(
        day, "in.csv", ("c", "day", "a"), (None,) * 3, (2, None, 0), (None, str(day), None), reader.layout
    )
    found = [bad for batch in batches(reader) for bad in batch.malformed]
    return [BadRow(where, bad.number, None, bad.reason, None, bad.text) for bad in found]


def set_aside_again(path):
    """What a load does with the lines of a `.bad` file that are still malformed."""
    [reader], _ = reopened(path)
    where = origin("c", "a", name=str(path), layout=reader.layout)
    found = [bad for batch in batches(reader) for bad in batch.malformed]
    return written([BadRow(where, bad.number, None, bad.reason, None, bad.text) for bad in found])


def test_malformed_lines_survive_any_number_of_rounds_and_load_once_fixed():
    rows = malformed_rows(b'a,b,c\n1,2,3\n4,5,6\n#7,"x\\\ny"\n', 1) + malformed_rows(
        b"a;b;c\n1;2;3\n4;5;6\n8;\xff\n", 2
    )
    path = written(rows)
    for _ in range(2):
        assert rows_in(path) == []
        path = set_aside_again(path)
    assert rows_in(path, on_missing_field="SUPPLYNULL") == [(None, b"1", b"#7"), (None, b"2", b"8")]
    edit(path, b'ny"', b'ny","p,q"')
    edit(path, rb"8;\xff", rb"8;\xff;")
    assert rows_in(path) == [(b"p,q", b"1", b"#7"), (None, b"2", b"8")]


@pytest.mark.parametrize(
    ("wrong", "words"), [(b"x\ty\tz\tw", "4 value"), (b"C:\\dir\ty\tz", r"\d is not an escape")]
)
def test_a_row_that_was_edited_wrongly_is_set_aside_as_it_is(wrong, words):
    path = written([row(1, b"x", b"y", b"z")])
    edit(path, b"x\ty\tz", wrong)
    path = set_aside_again(path)
    assert words in path.read_text()
    edit(path, wrong, b"1\t2\t3")
    assert rows_in(path) == [(b"1", b"2", b"3")]


@pytest.mark.parametrize(
    ("outcome", "words"), [("rolled back", "rolled back"), ("dry run", "without --dryrun")]
)
def test_rows_whose_good_neighbours_are_not_in_the_table_are_refused(outcome, words):
    with pytest.raises(SourceError, match=f"(?s){words}.*--max-bad-rows"):
        reopened(written([row(1, b"x")], outcome))


def test_only_committed_steps_load():
    with bad_file() as file:
        for step, outcome in enumerate(["committed", "committed", "rolled back"]):
            file.add([row(step, b"%d" % step)])
            file.flush(step)
            file.outcome(outcome)
    [reader], _ = reopened(file.path)
    assert rows_of(reader) == [(b"0",), (b"1",)]
    assert "Passing over 1 row" in reader.notes[0]


def test_the_server_settles_a_section_that_a_killed_client_left():
    path = written([row(1, b"x")], None)
    assert rows_in(path, committed={700: True}) == [(b"x",)]
    with pytest.raises(SourceError, match="rolled back"):
        reopened(path, committed={700: False})
    with pytest.raises(SourceError, match="'#outcome: committed' after line 3"):
        reopened(path)
    edit(path, b"700\n", b"700\n#outcome: committed\n")
    assert rows_in(path) == [(b"x",)]


def test_a_file_cut_anywhere_in_a_step_that_never_committed_gives_the_steps_before():
    with bad_file() as file:
        file.add([row(1, b"kept")])
        file.flush(1)
        file.outcome("committed")
        size = Path(file.path).stat().st_size
        file.add([row(2, b"lost")])
        file.flush(12)
    whole = Path(file.path).read_bytes()
    for end in range(size, len(whole)):
        Path(file.path).write_bytes(whole[:end])
        assert rows_in(file.path, committed={1: True, 12: False}) == [(b"kept",)]


def test_it_is_refused_among_ordinary_sources():
    path = written([row(1, b"x")])
    with pytest.raises(UsageError) as refusal:
        reopened("in.parquet", path)
    assert shlex.split(refusal.value.details[-1]) == ["ybload", "-t", "t", str(path)]


def test_files_of_like_loads_go_together_and_others_do_not():
    first, second = written([row(1, b"1")]), written([row(1, b"2")])
    assert [rows_of(reader) for reader in reopened(first, second)[0]] == [[(b"1",)], [(b"2",)]]
    with pytest.raises(UsageError, match="on its own"):
        reopened(first, written([row(1, b"3")], decimal_comma=True))


@pytest.mark.parametrize(
    "change",
    [
        {"write_op": "insert"},
        {"duplicate_handler": None},
        {"set": []},
        {"set": ["b=0"]},
        {"key_field_names": "b"},
        {"time_zone": "UTC"},
        {"date_style": "MDY"},
        {"field_defs": "a"},
        {"truncate_before_insert": True},
        {"delimiter": "|"},
        {"parse_header_line": False},
        {"format": "csv"},
    ],
    ids=str,
)
def test_other_options_are_refused_with_the_right_command(change):
    with bad_file(keys=["a"], date_style="DMY", **UPSERT) as file:
        file.add([row(1, b"x")])
        file.flush(1)
        file.outcome("committed")
    assert rows_in(file.path, **UPSERT) == rows_in(file.path, key_field_names="A", **UPSERT) == [(b"x",)]
    with pytest.raises(UsageError) as refusal:
        reopened(file.path, **UPSERT | change)
    assert refusal.value.details[-1] == file.reload_command()


def test_keys_that_field_defs_marked_must_be_named():
    path = written([row(1, b"x")], keys=["a"], write_op="delete", field_defs="a primary key")
    assert rows_in(path, write_op="delete", key_field_names="a") == [(b"x",)]
    with pytest.raises(UsageError, match="--key-field-names a"):
        reopened(path, write_op="delete")


def test_an_update_condition_must_be_given_from_python():
    path = written(
        [row(1, b"x")], keys=["a"], write_op="update", update_condition="b < 2", update_columns=["b"]
    )
    with pytest.raises(UsageError, match=r"ybload\.load\(.*update_condition="):
        reopened(path, write_op="update")
    assert reopened(path, write_op="update", update_condition="b < 2")[1].write.update_columns == ("b",)


def test_value_options_are_adopted_and_repairs_may_be_added():
    path = written([row(1, b"1,5")], on_zero_char="REMOVE", serialize_nested_as_json=True)
    added = {"on_string_too_long": "TRUNCATE", "date_style": "DMY", "decimal_comma": True}
    recorded = {"on_zero_char": "REMOVE", "serialize_nested_as_json": True, "time_zone": "Asia/Tokyo"}
    assert reopened(path, **added)[1] == settings(**added, **recorded)


@pytest.mark.parametrize("number", [b"1.234", b"{2,1.234}"])
def test_decimal_comma_cannot_be_added_over_numbers_that_were_typed(number):
    with pytest.raises(UsageError, match="line 7 has a number with a decimal point"):
        reopened(written([row(1, b"1,5", number)]), decimal_comma=True)
    from_text = row(1, b"1,5", number, of=origin("a", "b", layout=Layout.given(settings())))
    assert rows_in(written([from_text]), decimal_comma=True) == [(b"1,5", number)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b'"version": 2', b'"version": 3', "version 3"),
        (b"#options", b"#", "#options: line is missing"),
        (b'"insert"', b'"drop"', "line 2: the #options: line is damaged"),
        (b'"keys": []', b'"keys": [], "set": 1', "line 2"),
        (b"#transaction: 700", b"#transaction: 1; DROP", "line 3"),
        (b"#transaction: 700\n", b"", "line 3"),
        (b'["a"]', b"[1]", "line 4"),
        (b'["a"]', b"[" * 100_000, "line 4"),
        (b"#fields", b"#", "line 7: a row has no"),
        (b"committed", b"maybe", "line 8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_damage_is_named_by_its_line(old, new, words):
    path = written([row(1, b"x")])
    edit(path, old, new)
    with pytest.raises(SourceError, match=words):
        reopened(path)


def test_the_keys_of_a_layout_line_are_a_stored_format():
    text = written(malformed_rows(b"a,b,c\n1,2,3\n4,5,6\n7\n", 1)).read_text()
    layout = json.loads(text.partition("#layout: ")[2].splitlines()[0])
    assert list(layout) == ["places", "constants", "text"]
    assert " ".join(layout["text"]) == (
        "format delimiter quote escape linesep encoding null_if_empty emptymarker trim comments remove_extra "
        "supply_missing bare_cr width spare not_null never_empty header quotes_anywhere quoted_header "
        "footer nullmarker"
    )
