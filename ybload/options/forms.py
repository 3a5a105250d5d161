"""The lists, dicts and numbers that Python and job files may give where the command takes text."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from ybload.errors import UsageError
from ybload.sql import shown


class Form(NamedTuple):
    """A further way to write an option's value. A name in a list or dict is exact, with no SQL quoting."""

    annotation: str
    to_text: Callable[[str, Any], Any]
    """Takes the flag and a value. Returns the command's text for it, or a value of another form unchanged."""


class DatabaseUrl(Protocol):
    """A SQLAlchemy URL."""

    def render_as_string(self, hide_password: bool = ...) -> str: ...


def is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _name(flag: str, name: object) -> str:
    if not isinstance(name, str) or not name:
        raise UsageError(f"{flag} takes names, not {name!r}")
    return shown(name)


def _names(flag: str, value: Any) -> Any:
    if not is_collection(value):
        return value
    if not (names := [_name(flag, name) for name in value]):
        raise UsageError(f"{flag} takes at least one name")
    return ", ".join(names)


def _pairs(flag: str, value: Mapping[Any, Any], between: str) -> list[str]:
    for name, sql in value.items():
        if not isinstance(sql, str):
            raise UsageError(
                f"{flag} takes SQL as text, but {name!r} has a value of type {type(sql).__name__}"
            )
    return [f"{_name(flag, name)}{between}{sql}" for name, sql in value.items()]


def _fields(flag: str, value: Any) -> Any:
    return ", ".join(_pairs(flag, value, " ")) if isinstance(value, Mapping) else _names(flag, value)


def _assignments(flag: str, value: Any) -> Any:
    return _pairs(flag, value, "=") if isinstance(value, Mapping) else value


def _database(_flag: str, value: Any) -> Any:
    """Turn a SQLAlchemy URL, or its text, into a URI for libpq: with no driver, and no + for a blank."""
    if hasattr(value, "render_as_string"):
        value = value.set(drivername=f"{value.get_backend_name()}+driver").render_as_string(
            hide_password=False
        )
    if not isinstance(value, str) or not (found := re.match(r"postgres(?:ql)?\+\w+://", value)):
        return value
    address, mark, query = value[found.end() :].partition("?")
    return f"postgresql://{address.replace(' ', '%20')}{mark}{query.replace('+', '%20')}"


DATABASE = Form("DatabaseUrl", _database)
NAMES = Form("Sequence[str]", _names)
FIELDS = Form("Sequence[str] | Mapping[str, str]", _fields)
ASSIGNMENTS = Form("Mapping[str, str]", _assignments)
NUMBER = Form("int", lambda _flag, value: str(value) if type(value) is int else value)
