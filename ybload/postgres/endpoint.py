"""Which server to talk to, and as whom."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ybload.errors import UsageError
from ybload.options.shared import ConnectionOptions
from ybload.redact import may_hold_password

VARIABLES = {
    "host": "YBHOST",
    "port": "YBPORT",
    "user": "YBUSER",
    "dbname": "YBDATABASE",
    "password": "YBPASSWORD",
}
# Given any bundle that exists, libpq verifies against it even when told only to require TLS.
_NO_BUNDLE = os.path.join(os.devnull, "none")


class LockWaits(Protocol):
    def check(self, endpoint: "Endpoint", tag: str) -> bool: ...


@dataclass(frozen=True)
class Endpoint:
    parameters: dict[str, str] = field(repr=False)
    lock_timeout: float
    writes: bool = False
    """If true, sessions refuse a standby or a read-only database."""
    lock_waits: LockWaits | None = None
    """Where sessions report that they are waiting for a lock."""
    run_id: str = field(default_factory=lambda: os.urandom(6).hex())
    """Starts the tag of every statement, to tell this run's sessions from all others."""
    settled: set[str] = field(default_factory=set)
    """Facts about the database that hold for the rest of the run, so that no session need ask again."""

    def __getstate__(self) -> dict[str, Any]:
        """Dask workers cannot write to the log."""
        return vars(self) | {"lock_waits": None}

    @property
    def address(self) -> str:
        host, port = (
            self.parameters.get(key) or os.environ.get(f"PG{key.upper()}") for key in ("host", "port")
        )
        return f"{host or 'the server'}{f', port {port},' if port else ''}"

    def connect(self) -> psycopg.Connection[Any]:
        parameters: dict[str, Any] = self.parameters | {"client_encoding": "UTF8"}
        return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)


@contextmanager
def open_endpoint(
    options: ConnectionOptions, *, writes: bool = False, lock_waits: LockWaits | None = None
) -> Iterator[Endpoint]:
    if options.embedded is None:
        yield Endpoint(_parameters(options), options.lock_timeout, writes, lock_waits)
        return
    from ybload.postgres.embedded import Server

    others = ("host", "port", "username", "dbname", "secured", "cacert", "disable_trust")
    if given := [options.flag(name) for name in others if getattr(options, name)]:
        raise UsageError(f"--embedded is a database of its own, so it cannot be used with {given[0]}")
    with Server(options.embedded) as server:
        # An empty hostaddr keeps PGHOSTADDR from leading elsewhere.
        private = {"hostaddr": "", "sslmode": "disable"}
        yield Endpoint(_defaults() | private | server.parameters, options.lock_timeout, writes, lock_waits)


def user_name(options: ConnectionOptions) -> str:
    """Return the role whose password -W asks for."""
    if options.embedded is not None:
        raise UsageError("--embedded needs no password, so it cannot be used with -W")
    return _parameters(options).get("user") or os.environ.get("PGUSER") or getpass.getuser()


def names_a_server(options: ConnectionOptions) -> bool:
    """Whether the options or the environment say where a database is."""
    variables = ("YBHOST", "YBPORT", "YBDATABASE", "PGHOST", "PGPORT", "PGDATABASE", "PGSERVICE")
    given = (options.host, options.port, options.username, options.dbname, options.embedded)
    return any(given) or any(os.environ.get(name) for name in variables)


def _defaults() -> dict[str, str]:
    return {
        "fallback_application_name": "ybload",
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
        "keepalives_idle": "20",
        "keepalives_interval": "5",
        "keepalives_count": "4",
    }


def _parameters(options: ConnectionOptions) -> dict[str, str]:
    variables = {key: os.environ.get(name) for key, name in VARIABLES.items()}
    database = _database(options.dbname or variables["dbname"] or "")
    port = str(options.port or "")
    given = {"host": options.host, "port": port, "user": options.username, "password": options.password}
    found = _defaults()
    for source in (variables | {"dbname": None}, database, given):
        found |= {key: value for key, value in source.items() if value}
    for key, value in found.items():
        # A slip in a URI moves its password into the host, port or name, which libpq's messages quote.
        if not key.endswith(("password", "passfile")) and may_hold_password(value):
            raise _bad_uri()
        if value != value.encode(errors="replace").decode():
            raise UsageError(f"The connection's {key} is not UTF-8")
    return found | _tls(options, found)


def _database(text: str) -> dict[str, str]:
    if "://" not in text and "=" not in text:
        return {"dbname": text}
    try:
        parsed = {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except (psycopg.Error, UnicodeError):
        raise _bad_uri() from None
    stray = "://" in text and "@" in text.partition("://")[2].partition("/")[2].partition("?")[0]
    if stray or "@" in parsed.get("host", "")[1:] or parsed.get("port", "").strip("0123456789,"):
        raise _bad_uri()
    return parsed


def _bad_uri() -> UsageError:
    return UsageError(
        "The database URI is not valid",
        [
            "It goes with -d, as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "with @ / ? % in the password percent-encoded."
        ],
    )


def _tls(options: ConnectionOptions, found: dict[str, str]) -> dict[str, str]:
    if options.disable_trust:
        if options.cacert:
            raise UsageError("--disable-trust turns off the check that --cacert asks for: give only one")
        return {"sslmode": "require", "sslrootcert": _NO_BUNDLE}
    if options.cacert:
        return {"sslmode": "verify-full", "sslrootcert": options.cacert}
    if not options.secured:
        return {}
    named = found.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if named or os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
        return {"sslmode": "verify-full"}
    import ssl

    # The libpq inside psycopg's wheel does not know where this system keeps its certificates.
    return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
