"""The time zone files with which the ORC library reads timestamps."""

import os
from functools import cache

_SYSTEM = "/usr/share/zoneinfo"


@cache
def find_zone_files() -> None:
    """Point TZDIR at the tzdata package, unless the directory in which the library would look has zones."""
    if chosen := os.environ.get("TZDIR"):
        needed = f"{chosen}/GMT"
    else:
        conda = os.environ.get("CONDA_PREFIX")
        # Java writes names such as this one, which some systems keep in a separate package.
        needed = (f"{conda}/share/zoneinfo" if conda else _SYSTEM) + "/US/Pacific"
    if not os.path.exists(needed):
        from importlib.resources import files

        os.environ["TZDIR"] = str(files("tzdata") / "zoneinfo")
