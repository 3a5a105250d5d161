"""Splitting --where into the conditions that must all hold."""

import re
from collections.abc import Sequence

from ybload.errors import UsageError
from ybload.sql import tokens_in

_OPENING, _CLOSING = ("(", "[", "case"), (")", "]", "end")


def parse_where(items: Sequence[str]) -> list[str]:
    """Return the parts of each item that its outermost ANDs join.

    Any one part can rule a row out, or a whole file, whatever the fields of the other parts hold.
    """
    return list(dict.fromkeys(part for item in items for part in _parts(item)))


def _parts(sql: str) -> list[str]:
    words = [(token[0].lower(), token) for token in tokens_in(sql)]
    outermost: list[tuple[str, re.Match[str]]] = []
    depth, previous = 0, ""
    for word, token in words:
        # After a dot or AS, a keyword is a name like any other.
        if not (word.isalpha() and previous in (".", "as")):
            depth += (word in _OPENING) - (word in _CLOSING)
            if depth < 0:
                break
            if not depth:
                outermost.append((word, token))
        previous = word
    if depth or not words or any(word == ";" for word, _ in words):
        raise UsageError(f"--where takes one SQL condition, with its brackets and quotes closed, not {sql!r}")
    if any(word == "or" for word, _ in outermost):
        return [sql.strip()]
    parts, start, betweens = [], 0, 0
    for word, token in outermost:
        if word == "between":
            betweens += 1
        elif word == "and" and betweens:
            betweens -= 1
        elif word == "and":
            parts.append(sql[start : token.start()].strip())
            start = token.end()
    return [*parts, sql[start:].strip()]
