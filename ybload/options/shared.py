"""The option groups that more than one command takes."""

from dataclasses import dataclass

from ybload.options.declare import Group, option

LEVELS = "OFF ERROR WARN INFO DEBUG"


@dataclass(frozen=True)
class ConnectionOptions(Group):
    """Connection"""

    host: str | None = option(
        None, "-h --host", "Server host. Default: YBHOST, else libpq's.", metavar="HOST"
    )
    port: int | None = option(
        None,
        "-p --port",
        "Server port. Default: YBPORT, else libpq's.",
        kind=int,
        metavar="PORT",
        minimum=1,
        maximum=65535,
    )
    username: str | None = option(
        None, "-U --username", "Role. Default: YBUSER, else libpq's.", metavar="NAME"
    )
    dbname: str | None = option(
        None,
        "-d --dbname",
        "Database name or postgresql:// URI. Default: YBDATABASE, else libpq's.",
        metavar="NAME",
        secret=True,
    )
    password: str | None = option(None, "", "Password. Default: YBPASSWORD, else libpq's.", secret=True)
    secured: bool = option(False, "--secured", "Require TLS, and verify the certificate and host name.")
    cacert: str | None = option(None, "--cacert", "Like --secured, against this CA bundle.", metavar="FILE")
    disable_trust: bool = option(False, "--disable-trust", "Require TLS without verifying the certificate.")
    lock_timeout: float = option(
        300,
        "--lock-timeout",
        "Fail rather than wait longer than this for someone else's lock.",
        kind=float,
        metavar="SECONDS",
        minimum=0,
        maximum=2_000_000,
    )
    embedded: str | None = option(
        None,
        "--embedded",
        "Use a private PostgreSQL in DIR, created on first use and stopped on exit.",
        metavar="DIR",
    )


@dataclass(frozen=True)
class LogOptions(Group):
    """Logs"""

    log_level: str = option("INFO", "--log-level", "How much the console shows.", choices=LEVELS)
    logfile: str | None = option(None, "-l --logfile", "Also append the log to this file.", metavar="FILE")
    logfile_log_level: str = option("INFO", "--logfile-log-level", "How much the file gets.", choices=LEVELS)
    quiet: bool = option(False, "-q --quiet", "Show only warnings and errors on the console.")
    log_format: str = option(
        "text", "--log-format", "With json, each line is one object with an event name.", choices="text json"
    )


@dataclass(frozen=True)
class StoreOptions(Group):
    """Object stores"""

    object_store_endpoint: str | None = option(
        None, "--object-store-endpoint", "Address of the store, if not the cloud's own.", metavar="URL"
    )
    object_store_identity: str | None = option(
        None, "--object-store-identity", "Access key id, or Azure account name.", metavar="ID", secret=True
    )
    object_store_credential: str | None = option(
        None,
        "--object-store-credential",
        "Secret key, Azure account key or SAS token, or Google access token.",
        metavar="SECRET",
        secret=True,
    )
    object_store_region: str | None = option(
        None, "--object-store-region", "Bucket region.", metavar="REGION"
    )
    object_store_provider_config: str | None = option(
        None,
        "--object-store-provider-config",
        "Read the options above from a properties file.",
        metavar="FILE",
    )


@dataclass(frozen=True)
class DialectOptions(Group):
    """Delimited text"""

    delimiter: str | None = option(
        None,
        "--delimiter",
        r"Up to 32 bytes, also written \t or 0x1f. A load's default is whichever of , ; | and tab fits.",
        metavar="STRING",
        any_bytes=True,
    )
    quote_char: str | None = option(
        None, "--quote-char", 'Quote character, or off. Default: " for csv, off for text.', metavar="CHAR"
    )
    escape_char: str | None = option(
        None,
        "--escape-char",
        "Escape character, or off. Default: the quote for csv, a backslash for text.",
        metavar="CHAR",
    )
    linesep: str | None = option(
        None,
        "--linesep",
        "Row separator. A load needs no option for LF, CRLF or CR.",
        metavar="STRING",
        any_bytes=True,
    )
    nullmarker: tuple[str, ...] = option(
        (),
        "--nullmarker",
        r"Unquoted text that means NULL; an unload takes only one. Default for text: \N.",
        metavar="STRING",
    )
    encoding: str | None = option(None, "--encoding", "Character encoding. Default: UTF-8.", metavar="NAME")
