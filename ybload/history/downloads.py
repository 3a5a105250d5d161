"""Detecting a new URL that may name a loaded file, signed again in a way that we do not recognise."""

from ybload.errors import SourceError
from ybload.history.compare import FILES_SHOWN, SourceChanges
from ybload.storage.web.urls import without_unknown


def refuse_other_queries(changes: SourceChanges) -> None:
    """Raise for a new URL that differs from a loaded one only in parameters of unknown meaning."""
    urls = [source for source in changes.new if source.name.startswith(("http://", "https://"))]
    earlier = {without_unknown(file.name): file for file in changes.absent if urls and not file.is_empty}
    repeats = [
        f"{source.name} (load {file.load_id})"
        for source in urls
        if (file := earlier.get(without_unknown(source.name)))
    ]
    if repeats:
        raise SourceError(
            f"{len(repeats)} URL(s) were loaded from the same address with another query, which may be a new "
            "signature or may choose another file:",
            [
                *repeats[:FILES_SHOWN],
                "If it is the same file, its rows are loaded. To follow its changes, give --sync in place of "
                "--skip-loaded.",
                "If it is another file, end its URL with a label of its own, such as #january, now and "
                "whenever it is given again.",
            ],
        )
