"""Reaching a bucket, and finding the objects that a URI stands for."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pyarrow import fs

from ybload.errors import SourceError
from ybload.options.shared import StoreOptions
from ybload.redact import without_secrets
from ybload.storage import clouds, store_errors, uris
from ybload.storage.objects import GoogleObject, StoredObject
from ybload.storage.source import Source
from ybload.storage.tree import A, Entry, R, Tree, Visit
from ybload.storage.uris import Bucket
from ybload.threads import in_background

FIRST_RETRY_TIMEOUT = 4
"""In seconds. A store that has not answered yet is more likely misnamed than briefly down."""

FIRST_ANSWER_TIMEOUT = 20
"""Azure's and Google's libraries would wait minutes for a silent server."""


CONCURRENT_REQUESTS = 16

OBJECTS_PER_REQUEST = 50
"""Listing this many objects takes about as long as request for one, where 16 are asked for at once."""


def locate(uri: str, options: StoreOptions) -> tuple[fs.FileSystem, str]:
    """Return a filesystem and path to write to, once the bucket has answered. Use it under `explaining`."""
    bucket, key = uris.parse(uri, options)
    tree = BucketTree(bucket)
    if tree.entry(key) is None or not key:
        tree.check_exists()
    return clouds.filesystem(tree.bucket, retries=True), f"{bucket.name}/{key}".rstrip("/")


def explaining(verb: str, uri: str, options: StoreOptions) -> AbstractContextManager[None]:
    """Turn a store's errors into a SourceError, `Cannot VERB URI: cause`, that has no secret in it."""
    return store_errors.explaining(f"{verb} {without_secrets(uri)}", uris.parse(uri, options)[0])


class _Listing(NamedTuple):
    directory: str
    deep: bool
    length: int


class Stores:
    """The buckets of one load, entry reached once."""

    def __init__(self, options: StoreOptions) -> None:
        self._options = options
        self._trees: dict[Bucket, BucketTree] = {}

    def locate(self, uri: str) -> tuple["BucketTree", str]:
        """Return the tree of a source argument, and the key or glob in it."""
        bucket, key = uris.parse(uri, self._options)
        if bucket not in self._trees:
            self._trees[bucket] = BucketTree(bucket)
        return self._trees[bucket], key

    def locate_recorded(self, name: str) -> tuple["BucketTree", str] | None:
        """Return the tree and key of a source's name, if the load has reached that bucket."""
        for tree in self._trees.values():
            if f"{name}/".startswith(f"{tree.bucket.uri}/"):
                return tree, name[len(tree.bucket.uri) + 1 :]
        # Azure has several URI forms for one container.
        if found := re.fullmatch(r"(\w+)://([^/@]+)(?:@([^/.]+)[^/]*)?/?(.*)", name, re.S):
            scheme, container, account, key = found.groups()
            for tree in self._trees.values():
                bucket = tree.bucket
                is_azure = uris.CLOUDS.get(scheme) == bucket.cloud == "azure"
                if is_azure and container == bucket.name and account in (None, bucket.identity):
                    return tree, key
        return None


class BucketTree(Tree):
    """A bucket as a tree. An object and a directory may share a key, so a directory's identity ends in /."""

    bucket: Bucket

    def __init__(self, bucket: Bucket) -> None:
        known = clouds.with_environment(bucket)
        # Dask workers find their own secrets, but must ask the same server for the same account.
        self.bucket = replace(bucket, endpoint=known.endpoint)
        if bucket.cloud in ("azure", "gs"):
            self.bucket = replace(self.bucket, identity=known.identity)
        account = known.identity if bucket.cloud == "azure" else known.endpoint
        self._root = f"{bucket.cloud} {account} {bucket.name}/"
        self._answered = False
        self._files: dict[str, fs.FileInfo] = {}
        self._listed: dict[str, set[Entry]] = {}
        self._listing_of: dict[str, _Listing] = {}
        self._names: dict[str, set[str] | None] = {}

    def files(self, path: str, visits: list[Visit] | None = None) -> list[Entry]:
        if not (files := super().files(path, visits)):
            self.check_exists()
        return files

    def check_exists(self) -> None:
        # An identity that may not ask this may still use the objects.
        with suppress(*store_errors.STORE_ERRORS):
            if self._get_info(self.bucket.name).type == fs.FileType.NotFound:
                advice = "Check its name, and --object-store-endpoint"
                raise SourceError(f"The bucket {self.bucket.uri} does not exist", [advice])

    def entry(self, path: str) -> Entry | None:
        key = path.strip("/")
        # Asking about the bucket itself takes a privilege that readers often lack.
        info = self._info(key or "_")
        if not key or info.type == fs.FileType.Directory:
            return self._directory(key)
        if not info.is_file:
            return None
        # Some tools mark a directory with an empty object of the same name.
        if path.endswith("/") or (info.size == 0 and self.entries(self._directory(key), deep=False)):
            return self._directory(key)
        return self._file(key, info)

    def entries(self, directory: Entry, *, deep: bool) -> Iterable[Entry]:
        if directory.path not in self._listed:
            # pyarrow's listing of one level of Google's store leaves out the directories.
            self._list(directory.path, deep or self.bucket.cloud == "gs")
        found = self._listed[directory.path]
        return [
            entry
            for entry in found
            if entry.is_directory or self._files[entry.path].size or self._directory(entry.path) not in found
        ]

    def source(self, file: Entry) -> Source:
        info = self._files[file.path]
        kind = GoogleObject if self.bucket.cloud == "gs" else StoredObject
        return kind(self.bucket, file.path, info.size, info.mtime_ns)

    def name_of(self, path: str) -> str:
        return f"{self.bucket.uri}/{path}"

    def join(self, directory: str, name: str) -> str:
        return f"{directory}/{name}" if directory else name

    def identity_of(self, path: str) -> str:
        return self._root + path

    def has_directory(self, parent: str, name: str) -> bool | None:
        key = self.join(parent, name)
        if parent in self._listed:
            return self._directory(key) in self._listed[parent]
        with store_errors.explaining(f"reach {self.name_of(key)}", self.bucket):
            request = partial(self._get_info, f"{self.bucket.name}/{key}")
            info = store_errors.unless_refused(request)
        # Some tools mark a directory with an empty object of the same name.
        return None if info is None else info.type != fs.FileType.NotFound and not info.size

    def names_in(self, directory: str) -> Collection[str] | None:
        if directory not in self._names:
            if directory in self._listed:
                paths = [entry.path for entry in self._listed[directory]]
            else:
                with store_errors.explaining(f"list {self.name_of(directory)}", self.bucket):
                    infos = store_errors.unless_refused(partial(self._fetch_listing, directory, deep=False))
                if infos is None:
                    return self._names.setdefault(directory, None)
                paths = [info.path for info in infos]
            self._names[directory] = {path.rpartition("/")[2] for path in paths}
        return self._names[directory]

    def map(self, call: Callable[[A], R], items: Sequence[A]) -> list[R]:
        if len(items) < 2:
            return super().map(call, items)
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            return list(pool.map(call, items))

    def check_unchanged(self, sources: Mapping[str, Source]) -> None:
        """List the objects again where that is quicker, and ask only for those that it does not confirm."""
        unconfirmed = dict(sources)
        counts = Counter(self._listing_of[key] for key in sources if key in self._listing_of)
        listings = [
            listing for listing, count in counts.items() if count > 1 + listing.length / OBJECTS_PER_REQUEST
        ]
        for infos in self.map(lambda listing: self._listing(listing.directory, listing.deep), listings):
            for info in infos:
                key = info.path.partition("/")[2]
                before = self._files.get(key)
                if before and info.mtime_ns and (info.size, info.mtime_ns) == (before.size, before.mtime_ns):
                    unconfirmed.pop(key, None)
        super().check_unchanged(unconfirmed)

    def _listing(self, directory: str, deep: bool) -> list[fs.FileInfo]:
        with store_errors.explaining(f"list {self.name_of(directory)}", self.bucket):
            return store_errors.retried(partial(self._fetch_listing, directory, deep))

    def _fetch_listing(self, directory: str, deep: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(f"{self.bucket.name}/{directory}", recursive=deep, allow_not_found=True)
        return list(self._get_info(selector))

    def _get_info(self, path: str | fs.FileSelector) -> Any:
        return clouds.filesystem(self.bucket).get_file_info(path)

    def _list(self, directory: str, deep: bool) -> None:
        infos = self._listing(directory, deep)
        listing = _Listing(directory, deep, len(infos))
        listed: dict[str, set[Entry]] = {directory: set()}
        for info in infos:
            key = info.path.partition("/")[2].rstrip("/")
            if key == directory and not deep:
                # One level does not show what lies past a second slash, which must not be lost unnoticed.
                self._list(directory, True)
                return
            entry = self._file(key, info) if info.is_file else self._directory(key)
            self._listing_of[key] = listing
            if deep and entry.is_directory:
                listed.setdefault(key, set())
            for parent, child in self._with_ancestors(entry, directory):
                listed.setdefault(parent, set()).add(child)
        self._listed.update(listed)

    def _with_ancestors(self, entry: Entry, top: str) -> Iterator[tuple[str, Entry]]:
        """Yield an entry and its ancestors, each with its parent, since a store need not list directories."""
        while len(entry.path) > len(top):
            parent = entry.path.rpartition("/")[0]
            yield parent, entry
            entry = self._directory(parent)

    def _directory(self, key: str) -> Entry:
        return Entry(key, f"{self._root}{key}/", True)

    def _file(self, key: str, info: fs.FileInfo) -> Entry:
        self._files[key] = info
        return Entry(key, self._root + key, False)

    def _info(self, key: str) -> fs.FileInfo:
        path = f"{self.bucket.name}/{key}"
        with store_errors.explaining(f"reach {self.bucket.uri}/{'' if key == '_' else key}", self.bucket):
            if self._answered:
                return store_errors.retried(partial(self._get_info, path))
            request = partial(store_errors.retried, partial(self._first_info, path), FIRST_RETRY_TIMEOUT)
            try:
                info = in_background(request, "ybload-store").result(FIRST_ANSWER_TIMEOUT)
            except TimeoutError:
                raise OSError(f"no answer in {FIRST_ANSWER_TIMEOUT} seconds") from None
        self._answered = True
        return info

    def _first_info(self, path: str) -> fs.FileInfo:
        try:
            return self._get_info(path)
        except OSError as error:
            # AWS answers for a bucket in another region with the name of that region.
            found = re.search(r"bucket is located in '([\w-]+)'", str(error))
            if self.bucket.region or not found:
                raise
            self.bucket = replace(self.bucket, region=found[1])
            return self._get_info(path)
