"""Text that no encoding can hold, in any option or argument."""

import os
from pathlib import Path

import pytest

from tests.support.loading import load, refusal
from tests.support.programs import run
from ybload.errors import UsageError
from ybload.options.settings import Settings
from ybload.options.unload import UnloadSettings

TEXT_OPTIONS = {
    field.name: group
    for group in (*Settings.groups().values(), *UnloadSettings.groups().values())
    for field, declaration in group.declared()
    if declaration.kind is str
}


@pytest.mark.parametrize("name", TEXT_OPTIONS)
def test_a_lone_surrogate_is_named_and_not_shown(name):
    group = TEXT_OPTIONS[name]
    with pytest.raises(UsageError, match=f"^{group.flag(name)} is not UTF-8 text$"):
        group.pick({name: "hunter2\ud800"})


@pytest.mark.parametrize("source", ["a\ud800.csv", "*\ud800", "gpfdist://127.0.0.1:1/\ud800"])
def test_a_lone_surrogate_in_a_source(db, source):
    assert "source is not UTF-8" in refusal(db, source, code=2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["ybload", "-t", "t", "a.csv", "--set", "v='caf\udce9'"],
        ["ybunload", "-o", "out", "-t", '"caf\udce9"'],
        ["ybjobs", "list", "--label", "caf\udce9"],
    ],
)
def test_bytes_of_another_encoding_never_reach_sql(db, arguments):
    outcome = run(*arguments, "-d", db.uri)
    assert outcome.code == 2
    assert "is not UTF-8 text" in outcome.err


def test_file_names_and_delimiters_may_be_any_bytes(db):
    db.run("CREATE TABLE t (a int, b int)")
    Path(name := os.fsdecode(b"caf\xe9.csv")).write_bytes(b"1\xa72\n")
    load(db, name, delimiter="\udca7", encoding="latin1", bad_row_file=f"{name}.bad")
    assert db.rows("TABLE t") == [(1, 2)]
