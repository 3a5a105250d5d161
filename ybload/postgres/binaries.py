"""Finding PostgreSQL's server programs."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from ybload.errors import DatabaseError

VARIABLE = "YBLOAD_POSTGRES_BIN"

# Debian and Ubuntu, Red Hat, a build from source, Homebrew and Postgres.app.
USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/local/pgsql/bin",
    "/opt/homebrew/opt/postgresql@*/bin",
    "/usr/local/opt/postgresql@*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)

# Where scripts/install puts conda-forge's build in a checkout.
IN_CHECKOUT = Path(__file__).parents[2] / ".tools" / "postgres" / "bin"


def find_binaries(major: str | None = None) -> Path:
    """The folder that holds `postgres` and `initdb`, of the given major version if one is needed."""
    found = [place.resolve() for place in _places() if _holds_server(place)]
    if not found:
        if chosen := os.environ.get(VARIABLE):
            raise DatabaseError(f"{VARIABLE} is {chosen}, which does not hold postgres and initdb")
        raise DatabaseError(
            "--embedded needs PostgreSQL's server programs, and none were found",
            [
                "Install them (apt install postgresql, or conda install -c conda-forge postgresql),",
                f"or set {VARIABLE} to the folder that holds postgres and initdb.",
            ],
        )
    for place in found:
        if major in (None, _major_version(place)):
            return place
    raise DatabaseError(
        f"The embedded database was made by PostgreSQL {major}, but {found[0]} holds "
        f"version {_major_version(found[0])}",
        [f"Install PostgreSQL {major} and set {VARIABLE} to its programs, or use a new directory."],
    )


def _places() -> Iterator[Path]:
    if chosen := os.environ.get(VARIABLE):
        yield Path(chosen)
        return
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    for pattern in USUAL_PLACES:
        yield from map(Path, sorted(glob(pattern), key=_numbers, reverse=True))
    yield IN_CHECKOUT


def _holds_server(place: Path) -> bool:
    return all(os.access(place / name, os.X_OK) for name in ("postgres", "initdb"))


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _major_version(place: Path) -> str:
    printed = subprocess.run([place / "postgres", "--version"], capture_output=True, text=True)
    if printed.returncode:
        raise DatabaseError(f"{place / 'postgres'} does not run", printed.stderr.splitlines())
    return str(_numbers(printed.stdout)[0])
