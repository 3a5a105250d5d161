import bz2
import gzip
import os
import socket
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.storage.harness import content
from tests.support.gpfdist import message
from ybload.errors import SourceError, UsageError
from ybload.formats.delimited.concatenate import joined
from ybload.loader.readers import source_finder
from ybload.options.settings import Settings
from ybload.storage import gpfdist as client

ROWS = b"".join(b"%d,row\n" % number for number in range(20_000))


def find(*uris, **options):
    return source_finder(Settings.of(options)).find(uris)


def test_a_file_arrives_whole_every_time(gpfdist):
    uri = gpfdist.put("a#b?.csv", ROWS + b"last")
    assert [content(*find(uri, uri)) for _ in range(2)] == [ROWS + b"last"] * 2


@pytest.mark.parametrize("name", ["a.csv.gz", "X.CSV.GZ"])
def test_what_the_server_decompresses_is_not_named_as_compressed(gpfdist, name):
    [source] = find(gpfdist.put(name, gzip.compress(ROWS)))
    assert source.name == gpfdist.uri(f"{name}#decompressed")
    assert content(source) == ROWS


def test_bzip2_needs_a_promise_of_one_stream(gpfdist):
    gpfdist.put("d/two.BZ2", bz2.compress(b"1,a\n") + bz2.compress(b"2,b\n"))
    with pytest.raises(SourceError, match=r"(?s)two.BZ2.*first stream.*--single-stream-bzip2"):
        find(gpfdist.uri("d"))
    assert content(*find(gpfdist.put("one.bz2", bz2.compress(ROWS)), single_stream_bzip2=True)) == ROWS


@pytest.mark.parametrize(
    ("linesep", "written", "encoding"),
    [("CR", "\r", "utf-8"), ("CRLF", "\r\n", "utf-8"), ("|+", "|+", "utf-8"), ("CR", "\r", "utf-16")],
)
def test_other_line_ends_in_a_file_longer_than_the_servers_buffer(gpfdist, linesep, written, encoding):
    data = ROWS.decode().replace("\n", written).encode(encoding)
    assert content(*find(gpfdist.put("a", data), linesep=linesep, encoding=encoding)) == data


def test_a_line_too_long_for_the_server_names_the_options(gpfdist):
    with pytest.raises(SourceError, match=r"(?s)line too long.*--linesep CR.* -m"):
        find(gpfdist.put("a", ROWS.replace(b"\n", b"\r")))


def test_a_pipes_writer_may_come_later_than_a_connection_must(gpfdist, monkeypatch):
    monkeypatch.setattr(client, "CONNECT_TIMEOUT", 0.2)
    os.mkfifo(pipe := gpfdist.directory / "pipe")
    threading.Timer(0.5, pipe.write_bytes, [ROWS]).start()
    assert content(*find(gpfdist.uri("pipe"))) == ROWS


@pytest.mark.parametrize("gpload_paths", [False, True])
@pytest.mark.parametrize("path", ["d", "d/", "d/*", "d/*.csv", "d/_*", "d/_b.csv", "d/*.bad"])
def test_the_same_files_load_as_from_disk(gpfdist, path, gpload_paths):
    for number, name in enumerate(["_SUCCESS", "_b.csv", ".hidden.csv", "a.csv", "a.csv.1.bad"]):
        gpfdist.put(f"d/{name}", f"{number},row\n")
    local = b"".join(map(content, find(f"{gpfdist.directory}/{path}", gpload_paths=gpload_paths)))
    assert content(*find(gpfdist.uri(path), gpload_paths=gpload_paths)) == local != b""


@pytest.mark.parametrize("unreadable", ["a.csv", "b.csv"])
def test_an_unreadable_file_is_not_a_missing_one(gpfdist, unreadable):
    for name in ("a.csv", "b.csv"):
        gpfdist.put(name, "1,row\n")
    gpfdist.unreadable = {unreadable}
    with pytest.raises(SourceError, match="Permission denied") as failure:
        content(*find(gpfdist.uri("*.csv"), ignore_missing_path=True))
    assert "--ignore-missing-path" not in str(failure.value)


def test_a_blank_separates_paths_and_never_hides_a_file(gpfdist):
    uri = gpfdist.put("a b.csv", ROWS)
    with pytest.raises(SourceError, match=r"Write \? for one in a name"):
        find(uri, ignore_missing_path=True)
    assert content(*find(uri.replace(" ", "?"))) == ROWS
    gpfdist.put("a", "1,a\n")
    gpfdist.put("b.csv", "2,b\n")
    assert content(*find(uri)) == b"1,a\n2,b\n"


def test_data_is_given_before_the_server_has_finished(gpfdist, monkeypatch):
    """And a server that then says nothing more is noticed."""
    monkeypatch.setattr(client, "READ_TIMEOUT", 1)
    done = threading.Event()

    def stall(messages):
        yield from messages[:4]
        done.wait(60)

    gpfdist.spoil = stall
    [source] = find(gpfdist.put("a", ROWS))
    assert source.head(100) == ROWS[:100]
    with pytest.raises(SourceError, match="the server is silent"):
        content(source)
    done.set()


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (b"", "ended before all its data"),
        (b"D\0\0", "ended before all its data"),
        (message(b"D", b"1,row\n")[:-2], "ended before all its data"),
        (message(b"E", b"line too long") + message(b"D"), "the server reports: line too long"),
        (message(b"?"), "does not speak"),
        (b"F\xff\xff\xff\xff", "does not speak"),
    ],
)
def test_a_stream_that_does_not_end_well(gpfdist, ending, expected):
    gpfdist.spoil = lambda messages: [*messages[:-1], ending]
    [source] = find(gpfdist.put("a", ROWS))
    with pytest.raises(SourceError, match=expected):
        content(source)


def test_an_answer_without_frames(gpfdist):
    uri = gpfdist.put("a", "unused")
    gpfdist.headers, gpfdist.spoil = {}, lambda messages: [ROWS]
    assert content(*find(uri)) == ROWS
    gpfdist.headers = {"Content-Length": len(ROWS) + 1}
    with pytest.raises(SourceError, match="ended before all its data"):
        content(*find(uri))


@pytest.mark.parametrize("path", ["none", "none*", "empty"])
def test_a_missing_path(gpfdist, path):
    (gpfdist.directory / "empty").mkdir()
    assert find(gpfdist.uri(path), ignore_missing_path=True) == []
    with pytest.raises(SourceError, match=r"(?s)404 .* found.*--ignore-missing-path"):
        find(gpfdist.uri(path))


@pytest.mark.parametrize(("listens", "expected"), [(False, "refused"), (True, "silent")])
def test_a_dead_server(monkeypatch, listens, expected):
    monkeypatch.setattr(client, "READ_TIMEOUT", 0.2)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        with pytest.raises(SourceError, match=f"(?s){expected}.*gpfdist is running"):
            find(f"gpfdist://127.0.0.1:{dead.getsockname()[1]}/a", ignore_missing_path=True)


@pytest.mark.parametrize("rest", ["", "/a", "127.0.0.1:1", "127.0.0.1:x/a", "[/a", "u:hunter@127.0.0.1/a"])
def test_a_wrong_address(rest):
    with pytest.raises(UsageError, match=r"^A gpfdist source is written gpfdist://HOST:PORT/PATH$"):
        find(f"gpfdist://{rest}")


def join(*files, size=1 << 20, **options):
    files = [file.encode() if isinstance(file, str) else file for file in files]
    blocks = [
        (f"f{n}", file[at : at + size]) for n, file in enumerate(files) for at in range(0, len(file), size)
    ]
    return b"".join(joined(iter(blocks), "served", Settings.of(options))).decode()


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (["1,a", "2,b", "3,c\n", "4,d"], {}, "1,a\n2,b\n3,c\n4,d"),
        (["1,a\n", "1,a\n"], {}, "1,a\n1,a\n"),
        (["ann,rome\n", "bob,rome\n"], {}, "ann,rome\nbob,rome\n"),
        (["1,a\r2,b", "3,c"], {}, "1,a\r2,b\r3,c"),
        (["1,a|+", "2,b", "3,c"], {"linesep": "|+"}, "1,a|+2,b|+3,c"),
        (["id,v\r\n1,a\r\n", "\ufeffID,V\r\n2,b\r\n", "id,v"], {}, "id,v\r\n1,a\r\n2,b\r\n"),
        (["id,v", "Report\nid,v\n2,b\n"], {}, "id,v\n2,b\n"),
        (["id,v\n1,a\n", "\ufeff2,b\n"], {}, "id,v\n1,a\n2,b\n"),
        (["k,v\nx,a\n", "k,v\ny,b\n"], {"parse_header_line": True}, "k,v\nx,a\ny,b\n"),
        (["k,v\n", "k,v\n"], {"num_header_lines": 0}, "k,v\nk,v\n"),
        (["t\nk,v\n1,a\n", 'u\n"x\ny",w\n2,b\n'], {"num_header_lines": 2}, "t\nk,v\n1,a\n2,b\n"),
        (["t\nk,v\n1,a\n", "t\nk,v", "t"], {"num_header_lines": 2}, "t\nk,v\n1,a\n"),
        (["1,a\n2,b\n", "3,c\n4,d\n"], {"csv_skip_header_line": True}, "1,a\n2,b\n4,d\n"),
    ],
)
def test_files_are_joined(files, options, expected):
    assert join(*files, **options) == join(*files, size=1, **options) == expected


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (["k,v\nx,a\n", "k,v\ny,b\n"], {}, "f1 in served starts with the same line"),
        (["k,v\nx,a\n", "v,k\nb,y\n"], {}, "header unlike"),
        (["k,v\nx,a\n", "v,k\nb,y\n"], {"parse_header_line": True}, "header unlike"),
        (["id,n\n1,2\n", "n,id\n3,4\n"], {}, "header unlike"),
        (["id,n\n1,2\n", "n,id"], {}, "header unlike"),
        (["1,2\n", "id,n\n3,4\n"], {}, "header unlike"),
        (["1,a\n", "2,b\r3,c\r"], {}, "other line ends"),
        ([b"PAR1\0", b"PAR1\0"], {}, "cannot be joined"),
    ],
)
def test_files_that_cannot_be_joined(files, options, expected):
    with pytest.raises(SourceError, match=expected):
        join(*files, **options)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.lists(st.integers(0, 2), max_size=3), st.booleans()), max_size=5),
    st.sampled_from([[], ["id,n"]]),
    st.integers(1, 20),
)
def test_no_row_is_lost_or_added(files, header, size):
    files = [([1], False), *files]
    rows = [[f"{number},{number}" for number in numbers] for numbers, _ in files]
    texts = ["\n".join(header + own + [""] * ended) for own, (_, ended) in zip(rows, files, strict=True)]
    assert join(*texts, size=size).splitlines() == header + [row for own in rows for row in own]
