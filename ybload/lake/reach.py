"""Which of a lake table's files a source argument covers, including files that its search did not list."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ybload.lake.places import Place
from ybload.storage.find import Search
from ybload.storage.lakes import ancestors
from ybload.storage.tree import Entry, Tree, Visit


class Reach:
    """Tells whether a finished search covers a path, whose links are resolved down to the table's directory.

    A snapshot is read after the search, so it may have files that a writer has added in between.
    """

    def __init__(self, search: Search) -> None:
        self._tree = tree = search.tree
        self._found = {path: file for file in search.files for path in _spellings(tree, file)}
        self._visits: dict[str, list[Visit]] = defaultdict(list)
        for visit in search.visits:
            for path in _spellings(tree, visit.directory):
                self._visits[path].append(visit)

    @property
    def directories(self) -> Iterable[str]:
        """The directories that the search went into."""
        return self._visits.keys()

    def route_to_whole(self, directory: str) -> str | None:
        """Return the path by which the search took all of a directory, if it did."""
        visits = self._visits.get(directory, ())
        return next((visit.directory.path for visit in visits if visit.takes_all), None)

    def route_to(self, path: str) -> str | None:
        """Return the path by which the search takes a file, if it does."""
        if path in self._found:
            return self._found[path].path
        return next(self._routes_below_visits(path), None)

    def _routes_below_visits(self, path: str) -> Iterator[str]:
        tree = self._tree
        for directory in ancestors(path.rpartition("/")[0]):
            for visit in self._visits.get(directory, ()):
                rest = path[len(directory) :].lstrip("/")
                if visit.takes_all or tree.would_find(visit, rest):
                    yield tree.join(visit.directory.path.rstrip("/"), rest)


def _spellings(tree: Tree, entry: Entry) -> set[str]:
    """Return an entry's path with its links followed to each depth, since a table may have links in it."""
    path, real = entry.path.rstrip("/"), tree.real_path(entry).rstrip("/")
    if path == real:
        return {real}
    return {Place(tree, above).real().path + path[len(above) :] for above in ancestors(path) if above}
