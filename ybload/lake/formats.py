"""The table formats that can be read. Each has a module that needs a library of its own."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from ybload.errors import SourceError
from ybload.lake.snapshot import Location, Snapshot
from ybload.options.shared import StoreOptions
from ybload.redact import without_secrets

PLAIN_FILES_HINT = (
    "--plain-files loads all its data files, including deleted rows, older versions of rows, and writes that "
    "never committed."
)


class _Format(NamedTuple):
    module: str
    library: str
    """The name under which its library is imported."""
    extra: str


_FORMATS = {
    "Delta Lake": _Format("ybload.lake.delta", "deltalake", "delta"),
    "Iceberg": _Format("ybload.lake.iceberg.snapshot", "pyiceberg", "iceberg"),
    "Paimon": _Format("ybload.lake.paimon.snapshot", "pypaimon_rust", "paimon"),
}


def read_snapshot(format: str, location: Location, snapshot_id: int | None) -> Snapshot:
    """Read a table's metadata at one snapshot, by default the latest."""
    module = _installed(format, location.name).module
    snapshot: Snapshot = import_module(module).read_snapshot(location, snapshot_id)
    return snapshot


def ask_iceberg_catalog(uri: str, options: StoreOptions) -> str:
    """Return the current metadata file of `iceberg://CATALOG/NAMESPACE.TABLE`, as a source argument."""
    _installed("Iceberg", without_secrets(uri))
    from ybload.lake.iceberg.catalog import metadata_location

    return metadata_location(uri, options)


def _installed(format: str, name: str) -> _Format:
    subject = f"{name} is a table in the {format} format"
    known = _FORMATS.get(format)
    if known is None:
        advice = "Export its live rows with a tool that reads the format, and load that export."
        raise SourceError(f"{subject}, which ybload cannot read", [advice, PLAIN_FILES_HINT])
    if find_spec(known.library) is None:
        advice = f"Install it with: pip install 'ybload[{known.extra}]'"
        raise SourceError(f"{subject}, which needs a library that is not installed", [advice])
    return known
