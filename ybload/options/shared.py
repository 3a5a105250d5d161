"""The option groups that more than one command takes."""

from dataclasses import dataclass

from ybload.options.declare import Group, option
from ybload.options.forms import DATABASE

LEVELS = "OFF|ERROR|WARN|INFO|DEBUG"


@dataclass(frozen=True)
class ConnectionOptions(Group):
    """Connection"""

    host: str | None = option(None, "-h --host HOST", "Server host. Default: YBHOST, else libpq's.")
    port: int | None = option(
        None, "-p --port PORT", "Server port. Default: YBPORT, else libpq's.", minimum=1, maximum=65535
    )
    username: str | None = option(None, "-U --username NAME", "Role. Default: YBUSER, else libpq's.")
    dbname: str | None = option(
        None,
        "-d --dbname NAME",
        "Database name or postgresql:// URI. Default: YBDATABASE, else libpq's.",
        secret=True,
        form=DATABASE,
    )
    password: str | None = option(None, "", "Password. Default: YBPASSWORD, else libpq's.", secret=True)
    secured: bool = option(False, "--secured", "Require TLS, and verify the certificate and host name.")
    cacert: str | None = option(None, "--cacert FILE", "Like --secured, but verify against this CA bundle.")
    disable_trust: bool = option(False, "--disable-trust", "Require TLS without verifying the certificate.")
    lock_timeout: float = option(
        300,
        "--lock-timeout SECONDS",
        "Fail rather than wait longer than this for someone else's lock.",
        kind=float,
        minimum=0,
        maximum=2_000_000,
    )
    embedded: str | None = option(
        None, "--embedded DIR", "Use a private PostgreSQL in DIR, created on first use and stopped on exit."
    )


@dataclass(frozen=True)
class LogOptions(Group):
    """Logs"""

    log_level: str = option("INFO", f"--log-level {LEVELS}", "How much the console shows.")
    logfile: str | None = option(None, "-l --logfile FILE", "Also append the log to this file.")
    logfile_log_level: str = option("INFO", f"--logfile-log-level {LEVELS}", "How much the file gets.")
    quiet: bool = option(False, "-q --quiet", "Show only warnings and errors on the console.")
    log_format: str = option(
        "text", "--log-format text|json", "With json, each line is one object with an event name."
    )


@dataclass(frozen=True)
class StoreOptions(Group):
    """Object stores"""

    object_store_endpoint: str | None = option(
        None, "--object-store-endpoint URL", "The store's address. Default: the cloud's public one."
    )
    object_store_identity: str | None = option(
        None, "--object-store-identity ID", "Access key id, or Azure account name.", secret=True
    )
    object_store_credential: str | None = option(
        None,
        "--object-store-credential SECRET",
        "Secret key, Azure account key or SAS token, or Google access token.",
        secret=True,
    )
    object_store_region: str | None = option(None, "--object-store-region REGION", "Bucket region.")
    object_store_provider_config: str | None = option(
        None, "--object-store-provider-config FILE", "Read the options above from a properties file."
    )


@dataclass(frozen=True)
class DialectOptions(Group):
    """Delimited text"""

    delimiter: str | None = option(
        None,
        "--delimiter STRING",
        r"Field separator of up to 32 bytes, such as \t or 0x1f. A load detects , ; | and tab by itself.",
        any_bytes=True,
    )
    quote_char: str | None = option(
        None, "--quote-char CHAR", 'Quote character, or off. Default: " for csv, off for text.'
    )
    escape_char: str | None = option(
        None,
        "--escape-char CHAR",
        "Escape character, or off. Default: the quote for csv, a backslash for text.",
    )
    linesep: str | None = option(
        None, "--linesep STRING", "Row separator. A load needs no option for LF, CRLF or CR.", any_bytes=True
    )
    nullmarker: tuple[str, ...] = option(
        (),
        "--nullmarker STRING",
        r"Unquoted text that means NULL; an unload takes only one. Default for text: \N.",
    )
    encoding: str | None = option(None, "--encoding NAME", "Character encoding. Default: UTF-8.")
