"""The file at a URL as a source: read by ranges if its version can be checked, and else as one stream."""

import re
import uuid
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPResponse

import pyarrow as pa

from ybload.errors import SourceError
from ybload.options.settings import Settings
from ybload.storage.partitions import partitions_of
from ybload.storage.remote import RemoteSource
from ybload.storage.source import Source
from ybload.storage.store_errors import retried
from ybload.storage.streams import BLOCK_BYTES, BlockReader, ByteBlocks, Stream
from ybload.storage.tree import changed
from ybload.storage.web.client import NotFound, ended_early, explaining, get, transferring, unreadable
from ybload.storage.web.urls import Url

HEAD_BYTES = 64 << 10
"""The first request asks for these, since a signature for GET does not allow HEAD."""
FIRST_RETRY_TIMEOUT = 3.0
"""Seconds to retry a server that has not answered yet."""
_SETTLED_SECONDS = 2
"""Last-Modified counts seconds, so a file newer than this may change again without a new time."""
_CODINGS = {"gzip": ("gzip", b"\x1f\x8b"), "x-gzip": ("gzip", b"\x1f\x8b"), "zstd": ("zstd", b"\x28\xb5")}
"""Arrow's name for each content coding, and how its data starts."""
_WEB_PAGE = re.compile(rb"\s*<(?:!doctype html|html)", re.IGNORECASE)
_DOWNLOAD = "Download the file, check that it is whole, and load the copy"


def find_url(text: str, settings: Settings, found: dict[str, Source]) -> list[Source]:
    """`found` has the load's earlier URLs by name, and gains this one."""
    url = Url.parse(text)
    try:
        with explaining(url):
            source = retried(lambda: _open(url), FIRST_RETRY_TIMEOUT)
    except NotFound:
        if settings.source.ignore_missing_path:
            return []
        raise
    if _WEB_PAGE.match(source.head(256)):
        raise unreadable(url, "it is a web page, perhaps for signing in", "Give the URL of the file itself")
    source.partitions = partitions_of(url.path.rpartition("/")[0])
    if settings.cron.skip_loaded and not source.rereadable:
        source = source.spooled()
        source.stamp = _unique_stamp()
    if found.setdefault(source.name, source) is not source and not url.name_is_certain:
        raise SourceError(
            f"Two URLs of {source.name} differ only in a token or signature, so they may be one file or two",
            ["If they are two, end each URL with a label of its own, such as #january."],
        )
    return [found[source.name]]


def _open(url: Url) -> Source:
    response = get(url, range(HEAD_BYTES))
    if response.status == 200:
        return WebStream(url, response)
    with response:
        total = re.fullmatch(r"bytes 0-\d+/(\d+)", response.getheader("Content-Range", ""))
        if total and not _coding(response) and (version := _version(response)) and _is_settled(response):
            size = int(total[1])
            return WebFile(url, size, version, _body(url, response, range(min(size, HEAD_BYTES))))
    return WebStream(url, get(url))


class WebFile(RemoteSource):
    """A file whose ranges must all come from one version of it."""

    def __init__(self, url: Url, size: int, version: str, head: bytes) -> None:
        self.name, self.file_name, self.size = url.name, url.path, size
        self.stamp = f"{size}:{version}" if url.name_is_certain else _unique_stamp()
        self._url, self._version, self._head = url, version, head

    def fetch(self, start: int, stop: int) -> bytes:
        if stop <= len(self._head) or start >= stop:
            return self._head[start:stop]
        try:
            with explaining(self._url):
                return retried(lambda: self._fetch(range(start, stop)))
        except NotFound:
            raise changed(self.name, "was removed") from None

    def _fetch(self, wanted: range) -> bytes:
        with get(self._url, wanted) as response:
            total = response.getheader("Content-Range", "").rpartition("/")[2]
            if _version(response) != self._version or total not in ("", str(self.size)):
                raise changed(self.name)
            return _body(self._url, response, wanted)


class WebStream(Stream):
    """The body of one answer, with its Content-Encoding undone."""

    def __init__(self, url: Url, response: HTTPResponse) -> None:
        super().__init__(url.name)
        self._url, self._response, self.file_name = url, response, url.path
        self._coding = coding = _coding(response)
        transfer = response.getheader("Transfer-Encoding", "chunked").lower()
        if transfer != "chunked" or (coding and coding not in _CODINGS):
            response.close()
            raise unreadable(url, f"it is sent in the encoding {(coding or transfer)[:40]}", _DOWNLOAD)
        if response.length is None and not (response.chunked or coding):
            response.close()
            cause = "the server does not say where it ends, so an early end would go unnoticed"
            raise unreadable(url, cause, _DOWNLOAD)
        # Some servers give a .gz file's own compression as its encoding, and others compress it again.
        if coding and self.head(2) != _CODINGS[coding][1]:
            suffix = r"\.zstd?$" if coding == "zstd" else r"\.gz(?:ip)?$"
            self.file_name = re.sub(suffix, "", url.path, flags=re.IGNORECASE)

    def blocks(self) -> ByteBlocks:
        if not self._coding:
            yield from self._received()
            return
        try:
            with pa.CompressedInputStream(BlockReader(self._received()), _CODINGS[self._coding][0]) as body:
                while block := body.read(BLOCK_BYTES):
                    yield block
        except (OSError, pa.ArrowException) as error:
            raise unreadable(
                self._url, f"its {self._coding} encoding is cut off or damaged: {error}"
            ) from None

    def _received(self) -> ByteBlocks:
        with explaining(self._url), transferring(self._url), self._response as response:
            # An encoding marks its own end, but only once it has begun.
            awaited = bool(self._coding) and response.length is None
            while block := response.read1(BLOCK_BYTES):
                awaited = False
                yield block
            if response.length or awaited:
                raise ended_early()


def _body(url: Url, response: HTTPResponse, wanted: range) -> bytes:
    sent = response.getheader("Content-Range", "").partition("/")[0]
    if response.status != 206 or _coding(response) or sent != f"bytes {wanted.start}-{wanted.stop - 1}":
        raise unreadable(url, "the server sent other bytes than were asked for", _DOWNLOAD)
    with transferring(url):
        body = response.read(len(wanted))
    if len(body) < len(wanted):
        raise ended_early()
    return body


def _coding(response: HTTPResponse) -> str:
    coding = response.getheader("Content-Encoding", "").strip().lower()
    return "" if coding == "identity" else coding


def _strong_tag(response: HTTPResponse) -> str:
    """A weak tag may stay the same when the bytes change."""
    tag = response.getheader("ETag", "")
    return "" if tag.startswith("W/") else tag


def _version(response: HTTPResponse) -> str:
    return _strong_tag(response) or response.getheader("Last-Modified", "")


def _is_settled(response: HTTPResponse) -> bool:
    """Whether any later change to the file would change its version."""
    if _strong_tag(response):
        return True
    with suppress(ValueError, TypeError):
        now, then = (
            parsedate_to_datetime(response.getheader(name, "")) for name in ("Date", "Last-Modified")
        )
        return (now - then).total_seconds() >= _SETTLED_SECONDS
    return False


def _unique_stamp() -> str:
    """A stamp that equals no other, so that history compares the content itself."""
    return uuid.uuid4().hex
