"""Which server to talk to, and as whom."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ybload.errors import UsageError
from ybload.options.shared import ConnectionOptions

VARIABLES = {
    "host": "YBHOST",
    "port": "YBPORT",
    "user": "YBUSER",
    "dbname": "YBDATABASE",
    "password": "YBPASSWORD",
}


@dataclass(frozen=True)
class Endpoint:
    parameters: dict[str, str] = field(repr=False)
    lock_timeout: float


@contextmanager
def open_endpoint(options: ConnectionOptions) -> Iterator[Endpoint]:
    if options.embedded is None:
        yield Endpoint(_parameters(options), options.lock_timeout)
        return
    from ybload.database.embedded import Server

    others = ("host", "port", "username", "dbname", "secured", "cacert", "disable_trust")
    if given := [options.flag(name) for name in others if getattr(options, name)]:
        raise UsageError(f"--embedded is a database of its own, so it cannot be used with {given[0]}")
    with Server(options.embedded) as server:
        # An empty hostaddr keeps PGHOSTADDR from leading elsewhere.
        private = {"hostaddr": "", "sslmode": "disable"}
        yield Endpoint(_defaults() | private | server.parameters, options.lock_timeout)


def user_name(options: ConnectionOptions) -> str:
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
    found = _defaults()
    port = str(options.port or "")
    given = {"host": options.host, "port": port, "user": options.username, "password": options.password}
    for source in (
        {key: os.environ.get(name) for key, name in VARIABLES.items()},
        {"dbname": options.dbname},
    ):
        found |= {key: value for key, value in source.items() if value and key != "dbname"}
        found |= _database(source["dbname"]) if source["dbname"] else {}
    return found | {key: value for key, value in given.items() if value} | _tls(options)


def _database(text: str) -> dict[str, str]:
    if "://" not in text and "=" not in text:
        return {"dbname": text}
    # libpq's messages quote the text, and an unescaped password ends up in the host, port or name.
    refusal = UsageError(
        "The database URI is not valid",
        ["Write postgresql://USER:PASSWORD@HOST:PORT/NAME, with @ / ? % in the password percent-encoded."],
    )
    try:
        parsed = {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except psycopg.Error:
        raise refusal from None
    stray = "://" in text and "@" in text.partition("://")[2].partition("/")[2].partition("?")[0]
    if stray or "@" in parsed.get("host", "")[1:] or parsed.get("port", "").strip("0123456789,"):
        raise refusal
    return parsed


def _tls(options: ConnectionOptions) -> dict[str, str]:
    if options.disable_trust:
        if options.cacert:
            raise UsageError("--disable-trust turns off the check that --cacert asks for: give only one")
        return {"sslmode": "require"}
    if options.cacert:
        return {"sslmode": "verify-full", "sslrootcert": options.cacert}
    if not options.secured:
        return {}
    if "PGSSLROOTCERT" in os.environ or os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
        return {"sslmode": "verify-full"}
    import ssl

    # The libpq inside psycopg's wheel does not know where this system keeps its certificates.
    return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
