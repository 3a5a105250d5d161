"""What makes two paths on this machine the same source."""

import os
from urllib.parse import parse_qsl, urlencode

_MAX_LINKS = 40
"""As many as Linux follows."""

Resolved = tuple[str, dict[str, str]]
"""A path with no link in it, and the partitions met on the way there."""


class Links:
    """Resolves symbolic links, and remembers the result for each directory."""

    def __init__(self) -> None:
        self._directories: dict[str, Resolved] = {"/": ("/", {})}

    def identity(self, path: str, *, is_directory: bool = False, may_be_link: bool = True) -> str:
        """Return the real path, prefixed with the partitions on the way to it if those are not its own.

        So `latest/x.csv` and `day=2/x.csv` are one source if `latest` is a link to `day=2`, and
        `day=1/x.csv` and `day=2/x.csv` are two even if they are links to one file.
        """
        real, partitions = self._directory(path, 0) if is_directory else self._file(path, 0, may_be_link)
        if not partitions or partitions == _partitions(real if is_directory else _parent(real)):
            return real
        return f"{urlencode(sorted(partitions.items()), errors='surrogateescape')}:{real}"

    def _directory(self, path: str, links: int) -> Resolved:
        if path not in self._directories:
            name = path.rpartition("/")[2]
            parent, partitions = self._directory(_parent(path), links)
            real = os.path.normpath(os.path.join(parent, name))
            if name == "..":
                partitions = _partitions(real)
            elif target := _target(real, links):
                real, further = self._directory(target, links + 1)
                partitions = further | partitions
            self._directories[path] = real, partitions | _partitions(name)
        return self._directories[path]

    def _file(self, path: str, links: int, may_be_link: bool = True) -> Resolved:
        parent, partitions = self._directory(_parent(path), links)
        real = f"{parent.rstrip('/')}/{path.rpartition('/')[2]}"
        if may_be_link and (target := _target(real, links)):
            real, further = self._file(target, links + 1)
            partitions = further | partitions
        return real, partitions


def real_path(identity: str) -> str:
    """Return the path in a local identity. The partitions before it have their slashes encoded."""
    return identity[identity.find("/") :]


def partitions_in(identity: str) -> dict[str, str]:
    """Return the partitions that an identity stands for."""
    prefix = identity.partition("/")[0].removesuffix(":")
    # A URI's scheme stands where the prefix would.
    return (
        dict(parse_qsl(prefix, keep_blank_values=True)) if "=" in prefix else _partitions(_parent(identity))
    )


def partitions_differ(identity: str, other: str) -> bool:
    """Tell whether two identities have different values for a key."""
    theirs = partitions_in(other)
    return any(theirs.get(key, value) != value for key, value in partitions_in(identity).items())


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def _target(path: str, links: int) -> str | None:
    try:
        return os.path.join(_parent(path), os.readlink(path)) if links < _MAX_LINKS else None
    except OSError:
        return None


def _partitions(directory: str) -> dict[str, str]:
    """Return the `key=value` names undecoded: a directory that is only passed must not fail the load."""
    pairs = (name.partition("=") for name in directory.split("/"))
    return {key: value for key, equals, value in pairs if key and equals}
