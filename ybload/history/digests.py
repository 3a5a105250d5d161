"""The digests by which history tells a changed file from a touched one."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import pyarrow as pa

from ybload.cancel import CancelToken
from ybload.errors import SourceError
from ybload.storage.compression import compression_of, decompressing
from ybload.storage.source import Source
from ybload.threads import in_background


class Digests:
    """The sources' SHA-256, worked out while they load."""

    def __init__(self, sources: Sequence[Source], cancel_token: CancelToken) -> None:
        self._sources, self._cancel_token = sources, cancel_token
        self._known: dict[int, Future[str | None]] = {}

    def start(self, indexes: Iterable[int]) -> None:
        todo = [index for index in indexes if index not in self._known]
        self._known |= {index: Future() for index in todo}
        threads = 8 if any(self._sources[index].remote for index in todo) else 1
        for first in range(min(threads, len(todo))):
            in_background(partial(self._work, todo[first::threads]), "ybload-digest")

    def of(self, index: int) -> str | None:
        if index not in self._known:
            self.start([index])
        return self._known[index].result()

    def decompressed(self, index: int) -> str | None:
        """Return the digest of a compressed source's content, or None if it cannot be decompressed."""
        source = self._sources[index]
        with suppress(SourceError, pa.ArrowException):
            return self._digest(source, compression_of(source.name))
        return None

    def _work(self, indexes: list[int]) -> None:
        for index in indexes:
            try:
                self._known[index].set_result(self._digest(self._sources[index]))
            except BaseException as error:
                self._known[index].set_exception(error)

    def _digest(self, source: Source, compression: str | None = None) -> str | None:
        if not source.stamp:
            return None
        digest = hashlib.sha256()
        try:
            with source.open_stream() as stored:
                stream = decompressing(stored, compression) if compression else stored
                while block := stream.read(8 << 20 if compression else min(source.size or 1, 8 << 20)):
                    self._cancel_token.check()
                    digest.update(block)
        except OSError as error:
            raise SourceError(f"Cannot read {source.name}: {error}") from None
        return source.with_deletes(digest.hexdigest())
