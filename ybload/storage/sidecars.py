"""The files that Redshift and Athena write beside an export, to describe it. They hold no rows."""

import re

from ybload.storage.source import Source

_QUERY_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ATHENA = re.compile(rf"(\.(csv|txt)\.metadata|/{_QUERY_ID}(\.metadata|-manifest\.csv))\Z")
_MANIFEST_START = re.compile(rb'\s*\{\s*"entries"\s*:\s*\[')


def sidecar_kind(source: Source) -> str | None:
    """Return what the file is, for the log, or None for a file of rows."""
    if not source.name.endswith(("manifest", ".metadata", "-manifest.csv")) or not source.rereadable:
        return None
    if _ATHENA.search(source.name):
        return "Athena's description of a query's result"
    # Redshift puts the export's prefix before the word, so a file of rows could have the same name.
    if source.name.endswith("manifest") and _MANIFEST_START.match(source.head(100)):
        return "Redshift's manifest"
    return None
