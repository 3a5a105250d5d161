"""A loopback gpfdist, written from the description of its protocol."""

import bz2
import gzip
import re
import struct
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.support.programs import served

BLOCK_BYTES = 32 << 10


def message(kind, payload=b""):
    return kind + struct.pack(">I", len(payload)) + payload


class Gpfdist(ThreadingHTTPServer):
    """Serves a directory. A test may replace `spoil`, which is given the messages before they are sent."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Request)
        self.directory = directory
        self.cursors = set()
        self.headers = {"X-GP-PROTO": "1"}
        self.spoil = lambda messages: messages

    def uri(self, path):
        return f"gpfdist://127.0.0.1:{self.server_port}/{path}"

    def put(self, path, content):
        (self.directory / path).parent.mkdir(exist_ok=True)
        (self.directory / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.uri(path)


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        options = re.fullmatch(r"m[01]x[ \d]{3}q[ \d]{3}h([01])n([0-3])", self.headers.get("X-GP-CSVOPT", ""))
        cursor = tuple(self.headers[f"X-GP-{name}"] for name in ("XID", "CID", "SN"))
        segment = self.headers["X-GP-SEGMENT-ID"], self.headers["X-GP-SEGMENT-COUNT"]
        if not (options and all(cursor) and all(segment) and self.headers["X-GP-PROTO"] == "1"):
            return self._status(400, "invalid request")
        found = sorted(self.server.directory.glob(unquote(self.path[1:])))
        files = [file for each in found for file in (sorted(each.iterdir()) if each.is_dir() else [each])]
        if not files:
            return self._status(404, "No matching file(s) found")
        if cursor in self.server.cursors:
            files = []
        self.server.cursors.add(cursor)
        self._status(200, "ok", **self.server.headers)
        line_end = b"\r" if options[2] == "2" else b"\n"
        messages = [each for file in files for each in _messages(file, options[1] == "1", line_end)]
        for each in self.server.spoil([*messages, message(b"D")]):
            self.wfile.write(each)
        return None

    def _status(self, code, reason, **headers):
        self.send_response_only(code, reason)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _messages(file, drop_header, line_end):
    content = {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(file.suffix, bytes)(file.read_bytes())
    start, line = (content.find(line_end) + 1, 2) if drop_header else (0, 1)
    while start < len(content):
        stop = content.find(line_end, start + BLOCK_BYTES) + 1 or len(content)
        yield message(b"F", file.name.encode())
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
