"""Greenplum's file server as a source: one HTTP request, answered with the blocks of one or more files."""

import http.client
import socket
import struct
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote, urlsplit

from ybload.errors import SourceError, UsageError
from ybload.options.settings import Settings
from ybload.storage import globs
from ybload.storage.local import printable
from ybload.storage.source import Source
from ybload.storage.streams import BLOCK_BYTES, ByteBlocks, Stream

DEFAULT_PORT = 8080
CONNECT_TIMEOUT = 14
READ_TIMEOUT = 300
"""The server may be reading a pipe from a slow program, and answers only once the pipe has a writer.

It gives up on its own clients after as long.
"""

_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
"""These notice a dead machine in 30 s."""
_MAX_TEXT_BYTES = 1 << 16
"""The longest file name or error message."""
_MISSING = ("file not found", "No matching file(s) found")
"""The server also answers 404 for a file that it may not read, and for a pipe that has a reader already."""
_LONG_LINE = "If the lines end in CR alone, give --linesep CR. Otherwise start gpfdist with a larger -m"
_MESSAGE = struct.Struct(">cI")

NamedBlocks = Iterator[tuple[str, bytes]]
"""Blocks, each with the name of its file."""
Join = Callable[[NamedBlocks, str, Settings], ByteBlocks]


class _NotFound(SourceError):
    pass


class GpfdistSource(Stream):
    """`join` makes one text of the files. The server may end a block after the byte `block_end`."""

    def __init__(self, uri: str, settings: Settings, join: Join, block_end: int) -> None:
        authority, _, path = uri.partition("://")[2].partition("/")
        try:
            address = urlsplit(f"//{authority}")
            self._address = address.hostname or "", address.port or DEFAULT_PORT
        except ValueError:
            self._address = "", 0
        if not (self._address[0] and path) or "@" in authority:
            raise UsageError("A gpfdist source is written gpfdist://HOST:PORT/PATH")
        self._path = "/" + quote(path, safe="/*%=,", errors="surrogateescape")
        self._patterns = [pattern for pattern in unquote(self._path[1:]).split(" ") if pattern]
        """The server takes blanks for separators between paths."""
        self._settings, self._join, self._block_end = settings, join, block_end
        # The server decompresses these, so the name must not end as if we had to.
        suffix = "#decompressed" if path.lower().endswith((".gz", ".bz2")) else ""
        super().__init__(printable(f"gpfdist://{authority}/{path}{suffix}"))
        self.file_name = path.rpartition(".")[0] if suffix else path

    def find(self) -> list[Source]:
        """Only the server knows what a path matches, so the request is made now."""
        try:
            self.head(1)
        except _NotFound:
            if self._settings.source.ignore_missing_path:
                return []
            raise
        return [self]

    def blocks(self) -> ByteBlocks:
        return self._join(self._served(), self.name, self._settings)

    def _served(self) -> NamedBlocks:
        try:
            connection = http.client.HTTPConnection(*self._address, timeout=CONNECT_TIMEOUT)
            with closing(connection), self._request(connection) as response:
                framed = response.getheader("X-GP-PROTO", "0").strip() != "0"
                yield from self._framed(response) if framed else self._raw(response)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            if isinstance(error, TimeoutError):
                cause = "the server is silent"
            advice = "Check the host and port, and that gpfdist is running"
            raise SourceError(f"Cannot read {self.name}: {cause}", [advice]) from None

    def _request(self, connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        headers = {
            "X-GP-PROTO": "1",
            "X-GP-SEGMENT-ID": "0",
            "X-GP-SEGMENT-COUNT": "1",
            # Requests with the same ids share out the rows, and a later one gets none.
            "X-GP-XID": uuid.uuid4().hex,
            "X-GP-CID": "0",
            "X-GP-SN": "0",
            # Plain lines with their headers: quotes and names are for our reader to judge.
            "X-GP-CSVOPT": "m0x 92q  0h0n0",
            "X-GP-LINE-DELIM-STR": f"{self._block_end:02x}",
            "X-GP-LINE-DELIM-LENGTH": "1",
        }
        connection.request("GET", self._path, headers=headers)
        peer = connection.sock
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        peer.settimeout(READ_TIMEOUT)
        response = connection.getresponse()
        if response.status != 200:
            response.close()
            raise self._refused(response.status, response.reason)
        return response

    def _refused(self, status: int, reason: str) -> SourceError:
        message = f"Cannot read {self.name}: the server answered {status} {reason[:500]}"
        if status != 404 or reason not in _MISSING:
            return SourceError(message)
        # One missing path fails them all, so there may well be rows to load.
        if len(self._patterns) > 1:
            advice = (
                "gpfdist takes a blank to separate paths, which must all exist. Write ? for one in a name"
            )
            return SourceError(message, [advice])
        advice = "Check the path, or give --ignore-missing-path if there may be nothing to load"
        return _NotFound(message, [advice])

    def _is_wanted(self, file: str) -> bool:
        """Whether a local load would take this file. The server also sends the likes of `_SUCCESS`."""
        name = file.rpartition("/")[2]
        parts = [pattern.rpartition("/")[2] for pattern in self._patterns]
        if name in parts:
            return True
        # A file that no last part matches was found in a directory.
        parts = [part for part in parts if fnmatchcase(name, part)] or ["*"]
        underscores = self._settings.source.gpload_paths
        return any(globs.matches(part, name, False, underscores=underscores) for part in parts)

    def _check_compression(self, file: str) -> None:
        if file.lower().endswith(".bz2") and not self._settings.source.single_stream_bzip2:
            raise SourceError(
                f"Cannot be sure to get all of {file} in {self.name}: gpfdist silently stops after the first "
                "stream of a .bz2 file",
                [
                    "Load the file directly, or serve it as .gz. If the bzip2 command alone made it "
                    "(not pbzip2, lbzip2, cat or ybunload), give --single-stream-bzip2"
                ],
            )

    def _raw(self, response: http.client.HTTPResponse) -> NamedBlocks:
        while data := response.read1(BLOCK_BYTES):
            yield "", data
        if response.length:
            raise self._cut_off()

    def _framed(self, response: http.client.HTTPResponse) -> NamedBlocks:
        def take(size: int) -> bytes:
            data = response.read(size)
            if len(data) < size:
                raise self._cut_off()
            return data

        file, wanted = "", True
        while True:
            kind, size = _MESSAGE.unpack(take(_MESSAGE.size))
            if kind == b"D":
                if not size:
                    return
                for at in range(0, size, BLOCK_BYTES):
                    data = take(min(size - at, BLOCK_BYTES))
                    if wanted:
                        yield file, data
            elif kind not in b"FOLE" or size > _MAX_TEXT_BYTES:
                raise SourceError(f"Cannot read {self.name}: the server does not speak gpfdist's protocol")
            else:
                text = take(size).decode(errors="backslashreplace")
                if kind == b"E":
                    advice = [_LONG_LINE] if "line too long" in text else []
                    raise SourceError(f"Cannot read {self.name}: the server reports: {text[:500]}", advice)
                if kind == b"F" and text != file:
                    file, wanted = text, self._is_wanted(text)
                    if wanted:
                        self._check_compression(file)

    def _cut_off(self) -> SourceError:
        return SourceError(f"{self.name} ended before all its data was sent", ["See gpfdist's log"])
