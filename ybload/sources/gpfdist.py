"""Greenplum's file server as a source: one HTTP request, answered with the blocks of one or more files."""

import http.client
import socket
import struct
import uuid
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import quote, urlsplit

from ybload.delimited.dialect import Dialect
from ybload.errors import SourceError, UsageError
from ybload.options.settings import Settings
from ybload.sources.joining import Block, joined
from ybload.sources.local import printable
from ybload.sources.source import Source
from ybload.sources.streams import CHUNK_BYTES, Chunks, Stream

DEFAULT_PORT = 8080
ANSWER_SECONDS = 14
"""To connect, and again for the status line: a wrong address fails within half a minute."""
SILENCE_SECONDS = 300
"""The server may be reading a pipe from a slow program. It gives up on its own clients after as long."""

_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
"""A machine that has died says nothing, and these notice it in 30 s."""
_MAX_NOTE_BYTES = 1 << 16
"""Of a file's name or an error's text."""
_LINE_ENDS = {b"\n": 1, b"\r": 2, b"\r\n": 3}
_MESSAGE = struct.Struct(">cI")


class _NotFound(SourceError):
    pass


def find_served(uri: str, settings: Settings) -> dict[str, Source]:
    """Only the server knows what a path matches, so the request is made now."""
    source = Served(uri, settings)
    try:
        source.head(1)
    except _NotFound:
        if settings.source.ignore_missing_path:
            return {}
        raise
    return {source.name: source}


class Served(Stream):
    def __init__(self, uri: str, settings: Settings) -> None:
        authority, _, path = uri.partition("://")[2].partition("/")
        try:
            address = urlsplit(f"//{authority}")
            self._address = address.hostname or "", address.port or DEFAULT_PORT
        except ValueError:
            self._address = "", 0
        if not (self._address[0] and path) or "@" in authority:
            raise UsageError("A gpfdist source is written gpfdist://HOST:PORT/PATH")
        self._path = "/" + quote(path, safe="/*%=,", errors="surrogateescape")
        self._settings = settings
        # The server decompresses these, so the name must not end as if we had to.
        suffix = "#decompressed" if path.endswith((".gz", ".bz2")) else ""
        super().__init__(printable(f"gpfdist://{authority}/{path}{suffix}"))

    def chunks(self) -> Chunks:
        return joined(self._blocks(), self.name, self._settings)

    def _blocks(self) -> Iterator[Block]:
        try:
            connection = http.client.HTTPConnection(*self._address, timeout=ANSWER_SECONDS)
            with closing(connection), self._ask(connection) as answer:
                framed = answer.getheader("X-GP-PROTO", "0").strip() != "0"
                yield from self._framed(answer) if framed else self._raw(answer)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            if isinstance(error, TimeoutError):
                cause = "the server is silent"
            advice = "Check the host and port, and that gpfdist is running"
            raise SourceError(f"Cannot read {self.name}: {cause}", [advice]) from None

    def _ask(self, connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        linesep = Dialect.of(self._settings.dialect, self._settings.source.format).linesep
        headers = {
            "X-GP-PROTO": "1",
            "X-GP-SEGMENT-ID": "0",
            "X-GP-SEGMENT-COUNT": "1",
            # Requests with the same ids share out the rows, and a later one gets none.
            "X-GP-XID": uuid.uuid4().hex,
            "X-GP-CID": "0",
            "X-GP-SN": "0",
            # Plain lines with their headers: quotes and names are for our reader to judge.
            "X-GP-CSVOPT": f"m0x 92q  0h0n{_LINE_ENDS.get(linesep, 0)}",
        }
        connection.request("GET", self._path, headers=headers)
        peer = connection.sock
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        answer = connection.getresponse()
        if answer.status != 200:
            answer.close()
            message = f"Cannot read {self.name}: the server answered {answer.status} {answer.reason[:500]}"
            if answer.status == 404:
                advice = "Check the path, or give --ignore-missing-path if there may be nothing to load"
                raise _NotFound(message, [advice])
            raise SourceError(message)
        if not answer.isclosed():
            peer.settimeout(SILENCE_SECONDS)
        return answer

    def _raw(self, answer: http.client.HTTPResponse) -> Iterator[Block]:
        while data := answer.read1(CHUNK_BYTES):
            yield "", data
        if answer.length:
            raise self._cut_off()

    def _framed(self, answer: http.client.HTTPResponse) -> Iterator[Block]:
        def take(size: int) -> bytes:
            data = answer.read(size)
            if len(data) < size:
                raise self._cut_off()
            return data

        file = ""
        while True:
            kind, size = _MESSAGE.unpack(take(_MESSAGE.size))
            if kind == b"D":
                if not size:
                    return
                for at in range(0, size, CHUNK_BYTES):
                    yield file, take(min(size - at, CHUNK_BYTES))
            elif kind not in b"FOLE" or size > _MAX_NOTE_BYTES:
                raise SourceError(f"Cannot read {self.name}: the server does not speak gpfdist's protocol")
            else:
                text = take(size).decode(errors="backslashreplace")
                if kind == b"E":
                    raise SourceError(f"Cannot read {self.name}: the server reports: {text[:500]}")
                file = text if kind == b"F" else file

    def _cut_off(self) -> SourceError:
        return SourceError(f"{self.name} ended before all its data was sent", ["See gpfdist's log"])
