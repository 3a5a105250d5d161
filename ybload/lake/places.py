"""Where a table and its files lie, however its metadata and the user spell that."""

from collections.abc import Callable
from typing import NamedTuple

from ybload.errors import SourceError
from ybload.storage.lakes import ancestors
from ybload.storage.tree import Entry, Tree
from ybload.storage.uris import CLOUDS, scheme_of


class Place(NamedTuple):
    tree: Tree
    path: str

    @property
    def name(self) -> str:
        return self.tree.name_of(self.path)

    def real(self) -> "Place":
        """Return the place with its links followed. It need not exist."""
        entry = Entry(self.path, self.tree.identity_of(self.path), is_directory=False)
        return Place(self.tree, self.tree.real_path(entry).rstrip("/"))

    def is_below(self, directory: "Place") -> bool:
        return self != directory and self.tree is directory.tree and directory.path in ancestors(self.path)


def place_of(address: str, near: Place | None, tree_of: Callable[[str], tuple[Tree, str]]) -> Place:
    """Return the place of a path or URI in the metadata of a table that lies `near`.

    `tree_of` gives the load's tree for a source argument.
    """
    bucket, scheme = near.tree.bucket if near else None, scheme_of(address)
    if address.startswith(("/", "file:/")):
        if near and bucket:
            raise SourceError(f"{near.name} lies in an object store, but names the local path {address}")
        return Place(*tree_of("/" + address.removeprefix("file:").lstrip("/"))).real()
    if near and scheme is None:
        return Place(near.tree, near.tree.join(near.path, address))
    if scheme not in CLOUDS:
        raise SourceError(f"A table's metadata names {address}, which is in no store that ybload reads")
    authority, _, key = address.partition("://")[2].partition("/")
    # Writers spell a bucket in their own ways, and this one's credentials may have come with its URI.
    if near and bucket and (CLOUDS[scheme], authority.partition("@")[0]) == (bucket.cloud, bucket.name):
        return Place(near.tree, key).real()
    return Place(tree_of(f"{scheme}://{authority}/")[0], key).real()
