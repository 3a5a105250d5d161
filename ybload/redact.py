"""Keeping passwords, keys and tokens out of messages, logs and stored files."""

import re
from collections.abc import Iterable
from urllib.parse import quote, urlencode

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# A secret may hold a slash or an @, but a bucket's name holds no colon.
_USER_INFO = re.compile(r"[^/:@]*:[^@]*@(?:[^/@]*@)*")
# A question mark is a wildcard unless a parameter follows it.
_QUERY = re.compile(r"\?(?=[\w.-]+=)")
_URI_PASSWORD = re.compile(r"(://[^:/@\s]*):\S*@")
_SECRET_PARAMETER = re.compile(r"(?i)\b(sig|signature|token|password|credential)=[^\s&'\"]+")
_STRAY_PASSWORD = re.compile(r":.*@|password\s*=", re.IGNORECASE | re.DOTALL)


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """Put *** in place of the given secrets, and of the passwords and secret parameters of URIs in `text`."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return _SECRET_PARAMETER.sub(r"\1=***", _URI_PASSWORD.sub(r"\1:***@", text))


def split_secrets(uri: str) -> tuple[str, str, str]:
    """Split what follows a URI's `://` into `user:password`, the location, and the query."""
    rest, query = (*_QUERY.split(uri.partition("://")[2], maxsplit=1), "")[:2]
    found = _USER_INFO.match(rest)
    return (found[0][:-1], rest[found.end() :], query) if found else ("", rest, query)


def without_secrets(name: str) -> str:
    """A URI without its user, password and query. A plain path is returned as it is."""
    scheme = _SCHEME.match(name)
    return scheme[0] + split_secrets(name)[1] if scheme else name


def may_hold_password(value: str) -> bool:
    """Whether a host, port or name looks as if a mistyped connection URI put the password into it."""
    return bool(_STRAY_PASSWORD.search(value))


def conninfo_without_secrets(conninfo: str) -> str | None:
    """A PostgreSQL URI or connection string as a URI with no secret, or None if that cannot be assured.

    A password has many spellings, so the URI is built anew from what libpq does not mark as secret.
    """
    import psycopg

    try:
        parsed = psycopg.pq.Conninfo.parse(conninfo.encode())
        public = {
            item.keyword.decode(): item.val.decode() for item in parsed if item.val and not item.dispchar
        }
    except (psycopg.Error, UnicodeError):
        return None
    # A password with a bare @ or / spills over into these.
    if any("@" in public.get(name, "") for name in ("host", "port", "dbname")):
        return None
    path = quote(public.pop("dbname", ""), safe="")
    return f"postgresql:///{path}?{urlencode(public, quote_via=quote, safe='/')}".removesuffix("?")
