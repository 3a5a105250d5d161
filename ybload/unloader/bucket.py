"""A prefix in an object store as a folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from pyarrow import fs

from ybload.errors import UsageError
from ybload.options.unload import UnloadSettings
from ybload.redact import without_secrets
from ybload.storage import stores, uris
from ybload.unloader.folders import Folder

MAX_COPY_BYTES = 5 << 30
"""Files get their names by a copy inside the store, and S3 copies no more than this."""


class BucketFolder(Folder):
    def __init__(self, settings: UnloadSettings) -> None:
        self._uri, self._options = settings.files.output, settings.store
        self.shown = without_secrets(self._uri)
        bucket, _ = uris.parse(self._uri, self._options)
        if bucket.cloud in ("s3", "oss") and settings.files.max_bytes > MAX_COPY_BYTES:
            raise UsageError(f"--max-file-size can be at most 5GB for {bucket.cloud}://")

    def explaining(self) -> AbstractContextManager[None]:
        return stores.explaining("write to", self._uri, self._options)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        self._store, self._path = stores.locate(self._uri, self._options)
        yield

    def names(self) -> list[str]:
        found = self._store.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return [item.base_name for item in found if item.path.rstrip("/") != self._path]

    def create(self, name: str) -> Any:
        return self._store.open_output_stream(f"{self._path}/{name}", compression=None)

    def rename(self, old: str, new: str) -> None:
        # pyarrow's `move` does the same, but refuses an Azure account that has no hierarchical namespace.
        self._store.copy_file(f"{self._path}/{old}", f"{self._path}/{new}")
        self.remove(old)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_file(f"{self._path}/{name}")
