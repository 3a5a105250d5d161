"""The sources that a command line names."""

import os
from collections.abc import Sequence

from ybload.errors import SourceError
from ybload.options.declare import check_text
from ybload.options.settings import Settings
from ybload.sources.local import Disk, printable
from ybload.sources.source import Source
from ybload.sources.uris import scheme_of, without_secrets


def find_sources(names: Sequence[str], settings: Settings) -> list[Source]:
    """In order of argument, then of name, each file once."""
    found: dict[str, Source] = {}
    missing = []
    stores = None
    for name in dict.fromkeys(names):
        check_text("The name of a source", name, any_bytes=True)
        scheme = scheme_of(name)
        if scheme is None:
            sources = Disk(match_underscores=settings.source.plain_files).find(name)
        elif scheme == "gpfdist":
            from ybload.sources.gpfdist import find_served

            sources = find_served(name, settings)
        else:
            # Importing pyarrow.fs starts the clouds' libraries, which a local load should not wait for.
            from ybload.sources.stores import Stores

            stores = stores or Stores(settings.store)
            sources = stores.find(name)
        if not sources:
            missing.append(printable(without_secrets(name)))
        for identity, source in sources.items():
            if settings.source.plain_files:
                source.partitions = ()
            found.setdefault(identity, source).named |= source.path == os.path.abspath(name)
    if missing and not settings.source.ignore_missing_path:
        advice = "Check the spelling, or give --ignore-missing-path if there may be nothing to load"
        if len(missing) == 1:
            raise SourceError(f"No file to load at {missing[0]}", [advice])
        raise SourceError(f"No file to load at {len(missing)} sources:", [*missing, advice])
    return list(found.values())
