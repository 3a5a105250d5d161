"""A log event as text or as JSON, written so that no value can start a line of its own."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TextIO

# Controls, Unicode's line separators and direction overrides, and the surrogates that stand for the bytes
# of a name that is not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LIKE_A_LOG_LINE = re.compile(r"\s*\d+:\d+:\d+\.\d+ \[")


def escaped(text: str) -> str:
    return _UNSAFE.sub(_escape, text)


def first_and_count(names: Sequence[str]) -> str:
    """`a.csv`, or `a.csv and 2 more`."""
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def text_lines(entry: Mapping[str, Any]) -> str:
    clock = entry["time"].time().isoformat("milliseconds")
    lines = [f"{clock} [{entry['level']:>5}] {entry['message']}"]
    lines += [f"> {line}" if _LIKE_A_LOG_LINE.match(line) else line for line in entry.get("details", ())]
    return "".join(escaped(line) + "\n" for line in lines)


def json_line(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    return _UNSAFE.sub(_json_escape, text) + "\n"


def write_text(stream: TextIO | None, text: str) -> None:
    """Write to a standard stream, which may be absent or in a narrow encoding."""
    if stream is not None:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


def write_quietly(stream: TextIO | None, text: str) -> None:
    """Like `write_text`, but drop the text if the stream is closed or full."""
    with suppress(OSError, ValueError):
        write_text(stream, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]


def _json_escape(match: re.Match[str]) -> str:
    # Strict parsers refuse a lone surrogate even when it is escaped, so it becomes visible text.
    code = ord(match[0])
    return "\\" + _escape(match) if 0xD800 <= code <= 0xDFFF else f"\\u{code:04x}"


def _plain(value: Any) -> Any:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
