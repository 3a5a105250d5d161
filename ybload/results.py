"""What the Python functions return."""

from dataclasses import dataclass

from ybload.counts import Counts


@dataclass
class LoadResult(Counts):
    sources: int = 0
    """How many sources were read."""
    seconds: float = 0.0
    bad_row_file: str | None = None
    job_id: int | None = None
    sources_skipped: int = 0
    """How many sources were passed over without being read."""


@dataclass
class UnloadResult:
    rows: int
    bytes_written: int
    files: list[str]
    """The path or URI of each file, in order."""
    seconds: float
