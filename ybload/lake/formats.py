"""The table formats that can be read. Each has a module that needs a library of its own."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from ybload.errors import SourceError
from ybload.lake.snapshot import Location, Snapshot

PLAIN_FILES_HINT = (
    "--plain-files loads its files as they lie, with deleted rows, older versions of rows, and writes that "
    "never committed."
)


class _Format(NamedTuple):
    module: str
    library: str
    """The name under which its library is imported."""
    extra: str


_FORMATS = {
    "Delta Lake": _Format("ybload.lake.delta", "deltalake", "delta"),
}


def read_snapshot(format: str, location: Location, snapshot_id: int | None) -> Snapshot:
    """Read a table's metadata at one snapshot, by default the latest."""
    subject = f"{location.name} is a table in the {format} format"
    known = _FORMATS.get(format)
    if known is None:
        advice = "Export its live rows with a tool that reads the format, and load that export."
        raise SourceError(f"{subject}, which ybload cannot read", [advice, PLAIN_FILES_HINT])
    if find_spec(known.library) is None:
        advice = f"Install it with: pip install 'ybload[{known.extra}]'"
        raise SourceError(f"{subject}, which needs a library that is not installed", [advice])
    snapshot: Snapshot = import_module(known.module).read_snapshot(location, snapshot_id)
    return snapshot
