import fnmatch
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.storage.harness import content, find
from ybload.errors import SourceError, UsageError
from ybload.storage import globs
from ybload.storage.streams import BlockReader


def write(name, text="x"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def names(*given):
    return [os.path.relpath(source.name) for source in find(*given)]


def test_every_route_to_a_file_loads_it_once():
    write("d/k=1/x")
    os.symlink("k=1", "d/a")
    os.symlink("..", "d/k=1/up")
    assert names("d", "./d/../d/k=1/x", "d/a/x", os.path.abspath("d/k=1/x")) == ["d/k=1/x"]


@pytest.mark.parametrize("target", ["absent", "link"])
@pytest.mark.parametrize("name", ["d", "d/*", "d/link", "d/link/x", "*/link", "d/*/x", "d/**/x"])
def test_a_link_that_leads_nowhere_is_an_error(name, target):
    write("d/x")
    os.symlink(target, "d/link")
    with pytest.raises(SourceError, match=r"Cannot read .*d/link"):
        find(name, ignore_missing_path=True)


def test_a_link_that_is_not_wanted_does_no_harm():
    write("d/x.csv")
    os.symlink("absent", "d/.lock")
    assert names("d") == ["d/x.csv"]
    os.symlink("absent", "d/x.log")
    assert names("d/*.csv") == ["d/x.csv"]


def test_an_unreadable_directory_is_an_error(monkeypatch):
    """Permissions do not bind root, who may be running the tests."""
    write("d/locked/x")

    def scandir(path, real=os.scandir):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    with monkeypatch.context() as patch, pytest.raises(SourceError, match="d/locked: Permission denied"):
        patch.setattr(os, "scandir", scandir)
        find("d", ignore_missing_path=True)


def test_a_name_that_is_not_utf8():
    write(os.fsdecode(b"d/\xff.csv"))
    [source] = find("d")
    assert source.name.endswith(r"d/\xff.csv")
    assert content(pickle.loads(pickle.dumps(source))) == b"x"


def test_a_file_that_changes_has_another_stamp_and_is_not_read():
    write("x", "one")
    os.utime("x", (1, 1))
    [source] = find("x")
    assert find("x")[0].stamp == source.stamp
    write("x", "two")
    assert find("x")[0].stamp != source.stamp
    with pytest.raises(SourceError, match="x changed during the load"):
        source.open_file()


@pytest.mark.parametrize("spool", [False, True])
def test_a_named_pipe(spool):
    data = bytes(range(256)) * 10_000
    os.mkfifo("pipe")
    [source] = find("pipe", "./pipe")
    threading.Thread(target=Path("pipe").absolute().write_bytes, args=(data,), daemon=True).start()
    assert (source.rereadable, source.head(2), source.head(300)) == (False, data[:2], data[:300])
    if spool:
        copy = source.spooled()
        assert (copy.name, copy.size, copy.rereadable) == (source.name, len(data), True)
        assert content(copy) == content(copy) == data
    else:
        assert content(source) == data
    with pytest.raises(SourceError, match="already been read"):
        source.open_stream()


def test_a_pipe_that_lies_in_a_directory_is_passed_over():
    write("d/x")
    os.mkfifo("d/pipe")
    assert names("d") == ["d/x"]
    assert names("d/p*") == ["d/pipe"]


def test_local_sources_do_not_start_the_cloud_libraries():
    write("x")
    program = (
        "import sys; from ybload.options.settings import Settings; "
        "from tests.storage.harness import find_sources; "
        "find_sources(['x'], Settings.of({}))[0].open_file(); print('pyarrow.fs' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"


@given(st.lists(st.binary(max_size=5)), st.lists(st.tuples(st.booleans(), st.integers(0, 8))))
def test_blocks_read_like_a_file(blocks, steps):
    reader, rest = BlockReader(block for block in blocks), b"".join(blocks)
    for peeks, size in steps:
        assert (reader.peek if peeks else reader.read)(size) == rest[:size]
        rest = rest if peeks else rest[size:]
    assert reader.read() == rest


@given(st.text("ab*?[]!-", min_size=1, max_size=6), st.text("ab[]!-", min_size=1, max_size=4))
def test_a_part_matches_as_in_the_shell(part, name):
    assert globs.matches(part, name, False) == fnmatch.fnmatchcase(name, part)


def test_too_many_alternatives_are_refused():
    with pytest.raises(UsageError, match="more than 4096 alternatives"):
        find("{a,b}" * 40)
