"""Users' names and text, into and out of SQL."""

import re
from collections.abc import Iterable, Iterator

from ybload.errors import UsageError

NAME = r'"(?:[^"\0]|"")+"|[^\W\d][\w$]*'
NAME_BYTES = 63
# The three kinds of string and the two of comment.
_NOT_NAMES = r"'[^']*'|[eE]'(?:[^'\\]|\\.|'')*'|\$(\w*)\$.*?\$\1\$|--[^\n]*|/\*.*?\*/"


def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def shown(name: str) -> str:
    """A name as a person would type it in an option."""
    return name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) else quote(name)


def literal(value: str | float | None) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str):
        return str(value)
    # The E form means the same whatever standard_conforming_strings says. Text cannot hold a NUL.
    return "E'" + value.replace("\0", "\\0").replace("\\", "\\\\").replace("'", "''") + "'"


def unquote(name: str) -> str:
    """Return the name that an SQL identifier means. Like the server, this folds only ASCII letters."""
    if name.startswith('"'):
        return name[1:-1].replace('""', '"')
    return re.sub("[A-Z]+", lambda found: found[0].lower(), name)


def clipped(name: str) -> str:
    """A name as the server keeps it."""
    return name.encode(errors="replace")[:NAME_BYTES].decode(errors="ignore")


def parse_names(text: str, separator: str, flag: str) -> list[str]:
    if not re.fullmatch(rf"\s*(?:{NAME})(?:\s*{re.escape(separator)}\s*(?:{NAME}))*\s*", text):
        raise UsageError(
            f"{flag} cannot take {text!r}: names are written as in SQL",
            ["Put double quotes around a name with blanks or punctuation, as in '\"Sales 2024\"'."],
        )
    return [unquote(name) for name in re.findall(NAME, text)]


def table_name(text: str | None) -> str:
    """The value of --table, quoted."""
    if not text:
        raise UsageError("Name the table to load with -t or --table")
    parts = parse_names(text, ".", "--table")
    if len(parts) > 3:
        raise UsageError(f"--table takes TABLE or SCHEMA.TABLE, not {text!r}")
    return quote(*parts)


def shown_table(text: str) -> str:
    """The value of --table in the one form that history records and searches by."""
    return ".".join(map(shown, parse_names(text, ".", "--table")))


def tokens_in(expression: str) -> Iterator[re.Match[str]]:
    """The strings, names, numbers and marks of an SQL expression, without its comments."""
    found = re.finditer(rf"{_NOT_NAMES}|{NAME}|\d+\.?|\S", expression, re.S)
    return (token for token in found if not token[0].startswith(("--", "/*")))


def names_in(expression: str) -> set[str]:
    """The words of an SQL expression that could be the names of fields."""
    tokens = re.findall(rf"{_NOT_NAMES}|::\s*(?:{NAME})|(?:{NAME})\s*\(|({NAME})", expression, re.S)
    return {unquote(token) for _, token in tokens if token}
