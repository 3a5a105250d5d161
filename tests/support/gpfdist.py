"""A loopback gpfdist, written from the description of its protocol."""

import bz2
import errno
import gzip
import os
import re
import struct
from glob import glob
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.support.programs import served

BLOCK_BYTES = 32 << 10
CSV_OPTIONS = r"m(?P<csv>[01])x[ \d]{3}q[ \d]{3}h(?P<header>[01])n(?P<line_end>[0-3])"


def message(kind, payload=b""):
    return kind + struct.pack(">I", len(payload)) + payload


class Gpfdist(ThreadingHTTPServer):
    """Serves a directory. A test may replace `spoil`, which is given the messages before they are sent."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Request)
        self.directory = directory
        self.cursors = set()
        self.unreadable = set()
        """Names of files to refuse, as no mode would stop a test that runs as root."""
        self.headers = {"X-GP-PROTO": "1"}
        self.spoil = lambda messages: messages

    def uri(self, path):
        return f"gpfdist://127.0.0.1:{self.server_port}/{path}"

    def read(self, file):
        if file.name in self.unreadable:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        # Like the real server, this ignores whatever follows the first bzip2 stream.
        decompress = {".gz": gzip.decompress, ".bz2": bz2.BZ2Decompressor().decompress}
        return decompress.get(file.suffix.lower(), bytes)(file.read_bytes())

    def put(self, path, content):
        (self.directory / path).parent.mkdir(exist_ok=True)
        (self.directory / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.uri(path)


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        options = re.fullmatch(CSV_OPTIONS, self.headers.get("X-GP-CSVOPT", ""))
        cursor = tuple(self.headers[f"X-GP-{name}"] for name in ("XID", "CID", "SN"))
        segment = self.headers["X-GP-SEGMENT-ID"], self.headers["X-GP-SEGMENT-COUNT"]
        if not (options and all(cursor) and all(segment) and self.headers["X-GP-PROTO"] == "1"):
            return self._status(400, "invalid request")
        line_end = bytes.fromhex(self.headers.get("X-GP-LINE-DELIM-STR", ""))
        if len(line_end) != int(self.headers.get("X-GP-LINE-DELIM-LENGTH", 0)):
            return self._status(400, "invalid EOL length")
        if options["csv"] == "1":
            line_end = {"2": b"\r", "3": b"\r\n"}.get(options["line_end"])
        files = _matched(self.server.directory, unquote(self.path[1:]))
        if not files:
            return self._status(404, "No matching file(s) found")
        # Only the first file is opened before the status line. A pipe holds that up until it has a writer.
        try:
            first = self.server.read(files[0])
        except OSError as error:
            return self._status(404, _reason(files[0], error))
        if cursor in self.server.cursors:
            files = []
        self.server.cursors.add(cursor)
        self._status(200, "ok", **self.server.headers)
        messages = []
        for file in files:
            try:
                content = first if file is files[0] else self.server.read(file)
            except OSError as error:
                messages.append(message(b"E", _reason(file, error).encode()))
                break
            messages += _messages(file, content, options["header"] == "1", line_end or b"\n")
        for piece in self.server.spoil([*messages, message(b"D")]):
            self.wfile.write(piece)
        return None

    def _status(self, code, reason, **headers):
        self.send_response_only(code, reason)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _matched(directory, path):
    """Blanks separate patterns, and a pattern that matches nothing is taken as a name."""
    found = [
        directory / name
        for pattern in path.split()
        for name in sorted(glob(pattern, root_dir=directory)) or [pattern]
    ]
    if all(entry.is_dir() for entry in found):
        return [entry / name for entry in found for name in sorted(glob("*", root_dir=entry))]
    return found


def _reason(file, error):
    if isinstance(error, FileNotFoundError):
        return "file not found"
    return f"file open failure {file}: {error.strerror}"


def _messages(file, content, drop_header, line_end):
    start, line = (content.find(line_end) + len(line_end), 2) if drop_header else (0, 1)
    while start < len(content):
        stop = len(content)
        if stop - start > BLOCK_BYTES:
            if (last := content.rfind(line_end, start, start + BLOCK_BYTES)) < 0:
                yield message(b"E", f"line too long in file {file} near ({start} bytes)".encode())
                return
            stop = last + len(line_end)
        yield message(b"F", bytes(file))
        yield message(b"O", struct.pack(">Q", start))
        yield message(b"L", struct.pack(">Q", line))
        yield message(b"D", content[start:stop])
        start, line = stop, line + content.count(line_end, start, stop)


def serving(directory):
    return served(Gpfdist(directory))


@pytest.fixture
def gpfdist(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as server:
        yield server
