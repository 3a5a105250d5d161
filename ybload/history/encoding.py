"""Text for history in a database whose encoding lacks some characters."""

import codecs
from collections.abc import Iterable

from ybload.errors import SourceError
from ybload.postgres.errors import ServerError
from ybload.postgres.session import Session
from ybload.sql import literal
from ybload.storage.source import Source

_UNTRANSLATABLE = "22P05"
_COMPLETE = ("UTF8", "SQL_ASCII")


def encoding_of(session: Session) -> str:
    return session.connection.info.parameter_status("server_encoding") or "UTF8"


def storable(text: str, encoding: str) -> str:
    """Return the text with an escape for each character that a database in this encoding may lack."""
    if encoding in _COMPLETE:
        return text
    try:
        codec = codecs.lookup(encoding.replace("WIN", "cp").replace("KOI8", "koi8_")).name
    except LookupError:
        codec = "ascii"
    return text.encode(codec, "backslashreplace").decode(codec)


def doubtful_names(sources: Iterable[Source], encoding: str) -> list[str]:
    """Return the sources' names in history that the database may be unable to hold."""
    if encoding in _COMPLETE:
        return []
    names = (name for each in sources for name in (each.name, each.identity, each.found_by, each.lake_table))
    return [name for name in dict.fromkeys(names) if name and storable(name, encoding) != name]


def check_names(session: Session, names: Iterable[str]) -> None:
    """Refuse a name that the database cannot hold. With escapes in it, no later load would know the file."""
    for name in names:
        try:
            session.run(f"SELECT {literal(name)}")
        except ServerError as error:
            if error.code != _UNTRANSLATABLE:
                raise
            raise SourceError(
                f"History cannot record {name}: the database's encoding, {encoding_of(session)}, "
                "lacks a character of that name",
                ["Rename the file or directory, or load into a database whose encoding is UTF8."],
            ) from None
