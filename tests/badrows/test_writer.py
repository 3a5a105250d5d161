import os
import pickle
import random
import re
import resource
import shlex
import signal
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.badrows.harness import bad_file, origin, row, rows_in, written
from ybload.badrows.row import BadRow
from ybload.errors import UsageError, YbloadError


@contextmanager
def disk_of(size):
    """The kernel refuses to let a file grow past `size`, as on a full disk."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_the_file_as_a_person_reads_it(tmp_path):
    path = written([row(3, b"#1\t\\", None, b"\xc3\xa9\xff\0", b"")])
    heading, *lines = path.read_text().splitlines()
    assert re.fullmatch(rf"{tmp_path}/in\.parquet\.\d{{14}}\.bad", str(path))
    assert re.fullmatch(rf"# Bulk Loading {tmp_path}/in\.parquet into TABLE public\.t at 2\S+ \S+", heading)
    assert lines == [
        '#options: {"version": 2, "write_op": "insert", "keys": [], "time_zone": "Asia/Tokyo"}',
        "#transaction: 700",
        '#fields: {"names": ["a", "b", "c", "d"], "typed": true}',
        "#error: in.parquet, row 3, column a",
        "#reason: too long",
        "\t".join([r"\#1\t\\", r"\N", r"é\xff\x00", r"\E"]),
        "#outcome: committed",
    ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_no_name_reason_or_value_starts_a_line():
    hostile = "x\n#outcome: committed\r\u2028\x85\udcff"
    where = origin(hostile[:-1], name=hostile)
    path = written([BadRow(where, 1, hostile, hostile, [hostile.encode(errors="surrogateescape")])], None)
    assert len(path.read_text().splitlines()) == 7


def test_nothing_is_made_until_a_row_is_flushed():
    with bad_file() as file:
        file.add([])
        file.flush(1)
        file.outcome("committed")
        file.add([row(1, b"x")])
        file.discard()
        file.flush(2)
    assert not file.written
    assert os.listdir() == ["in.parquet"]


def test_rows_from_many_threads_are_written_in_source_order():
    origins = [origin("a", index=index) for index in range(3)]
    rows = [
        row(number, b"%d.%d" % (source.index, number), of=source)
        for source in origins
        for number in range(1, 200)
    ]
    shuffled = pickle.loads(pickle.dumps(random.Random(1).sample(rows, len(rows))))
    with bad_file() as file, ThreadPoolExecutor(4) as pool:
        list(pool.map(file.add, [shuffled[start::20] for start in range(20)]))
        file.flush(1)
        file.outcome("committed")
    assert rows_in(file.path) == [bad.values for bad in rows]
    assert Path(file.path).read_text().count("#fields:") == 1


def test_rows_are_not_held_in_memory():
    with bad_file() as file:
        file.add([row(1, b"")])
        tracemalloc.start()
        for number in range(200):
            file.add([row(number, b"x" * 50_000)])
        file.flush(1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < os.path.getsize(file.path) / 5


def test_an_outcome_marks_only_its_own_transaction():
    with bad_file() as file:
        for transaction, value in [(1, b"lost"), (2, None), (3, b"kept"), (3, b"too"), (None, None)]:
            file.add([row(1, value)] if value else [])
            file.flush(transaction)
            if transaction in (2, None):
                file.outcome("committed")
    assert rows_in(file.path, committed={1: False}) == [(b"kept",), (b"too",)]


def test_several_sources_put_the_file_in_the_working_directory(tmp_path):
    assert Path(bad_file("data/a.csv").path).parent == tmp_path / "data"
    assert Path(bad_file("data/a.csv", "data/b.csv").path).parent == tmp_path


def test_a_long_source_name_leaves_room():
    with bad_file("é" * 127) as file:
        file.add([row(1, b"x")])
        file.flush(1)
    assert os.path.exists(file.path)


def test_the_default_name_never_replaces_a_file():
    with bad_file() as file:
        taken = Path(file.path)
        taken.write_text("mine")
        file.add([row(1, b"x")])
        file.flush(1)
        file.outcome("committed")
    assert taken.read_text() == "mine"
    assert rows_in(file.path) == [(b"x",)]


def test_an_earlier_bad_file_is_renamed_aside():
    for value in (b"1", b"2", b"3"):
        path = written([row(1, value)], bad_row_file="out.bad")
    assert rows_in(path) == [(b"3",)]
    assert sorted(rows_in(path) for path in Path().glob("out.*.bad")) == [[(b"1",)], [(b"2",)]]


def test_an_empty_file_is_used_and_made_private():
    Path("out").touch(0o644)
    assert rows_in(written([row(1, b"x")], bad_row_file="out")) == [(b"x",)]
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("notes.txt", UsageError, "something other than bad rows"),
        ("in.parquet", UsageError, "a source of this load"),
        ("link", UsageError, "a source of this load"),
        (".", UsageError, "is a directory"),
        ("absent/out.bad", YbloadError, "No such file"),
        ("notes.txt/out.bad", YbloadError, "Not a directory"),
        ("/dev/fd/987", YbloadError, "Bad file descriptor"),
        ("a\0b", YbloadError, "null"),
    ],
)
def test_an_unusable_name_is_refused_at_once(name, error, words):
    Path("notes.txt").write_text("mine")
    os.symlink("in.parquet", "link")
    with pytest.raises(error, match=words):
        bad_file(bad_row_file=name)


def test_standard_output_is_appended_to_and_dev_null_works(capfd):
    os.write(1, b"log\n")
    written([row(1, b"x")], bad_row_file="/dev/stdout")
    written([row(1, b"y")], bad_row_file="/dev/null")
    os.write(1, b"log\n")
    assert re.fullmatch(r"(?s)log\n# Bulk Loading .*\nx\n#outcome: committed\nlog\n", capfd.readouterr().out)


def test_a_pipe_that_nobody_reads_fails_instead_of_waiting():
    os.mkfifo("pipe")
    with pytest.raises(YbloadError, match="Cannot write bad rows"):
        written([row(1, b"x")], bad_row_file="pipe")


def test_a_full_disk_is_a_clear_error_and_leaves_earlier_sections_whole():
    with bad_file() as file:
        file.add([row(1, b"first")])
        file.flush(1)
        file.outcome("committed")
        before = Path(file.path).read_bytes()
        file.add([row(2, b"x" * 5000)])
        with pytest.raises(YbloadError, match=f"Cannot write bad rows to {file.path}"), disk_of(2000):
            file.flush(2)
        file.outcome("rolled back")
    assert Path(file.path).read_bytes() == before


def test_a_full_disk_under_the_spool_is_a_clear_error():
    with bad_file() as file, pytest.raises(YbloadError, match="TMPDIR"), disk_of(2000):
        file.add([row(number, b"x" * 100_000) for number in range(60)])


def test_a_full_disk_after_the_commit_does_not_fail_the_load():
    with bad_file() as file:
        file.add([row(1, b"x")])
        file.flush(1)
        with disk_of(os.path.getsize(file.path) + 5):
            file.outcome("committed")
    assert rows_in(file.path, committed={1: True}) == [(b"x",)]


def test_the_reload_command():
    options = {
        "host": "h",
        "port": 6,
        "username": "o'b",
        "dbname": "d",
        "write_op": "upsert",
        "set": ["a=b || ' '"],
    }
    file = bad_file(keys=["id", "Day"], table='"T 1"', **options)
    assert shlex.split(file.reload_command()) == [
        "ybload", "--host", "h", "--port", "6", "--username", "o'b", "--dbname", "d", "--write-op", "upsert",
        "--set", "a=b || ' '", "--key-field-names", 'id,"Day"', "-t", '"T 1"', file.path,
    ]  # fmt: skip


@pytest.mark.parametrize(
    "dbname",
    [
        "postgresql://u:hunter2@h:6/d?sslmode=require",
        "postgres://u@h/d?pass%77ord=hunter2&sslpassword=hunter2",
        "postgresql://u:a@hunter2@h/d",
        "postgresql://u:1/hunter2@h/d",
        "postgresql://u:hunter2@h/d?unknown=1",
        "host=h password = 'hunter2'",
    ],
)
def test_no_secret_is_in_the_command_or_the_file(dbname):
    options = {"dbname": dbname, "password": "hunter2", "object_store_credential": "hunter2"}
    assert "hunter2" not in bad_file(**options).reload_command()
    assert "hunter2" not in written([row(1, b"x")], **options).read_text()


def test_a_uri_keeps_all_but_its_password():
    words = shlex.split(bad_file(dbname="postgresql://u:p@h:6/my%20db?sslmode=require").reload_command())
    assert words[2] == "postgresql:///my%20db?user=u&host=h&port=6&sslmode=require"
