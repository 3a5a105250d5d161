"""The rules for splitting one file's lines into fields."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from ybload.errors import UsageError
from ybload.formats.delimited.dialect import Dialect, marker
from ybload.formats.reader import LineLayout
from ybload.options.settings import Settings

MAX_FIELDS = 20_000
"""A table has at most 1,600 columns, but a file may hold fields that are not loaded."""


@dataclass(frozen=True)
class Layout(Dialect, LineLayout):
    """The names of these fields and the dialect's are JSON keys in `.bad` files, so they must not change."""

    null_if_empty: str
    emptymarker: bytes | None
    trim: bool
    comments: bool
    remove_extra: bool
    supply_missing: bool
    bare_cr: bool = False
    """A carriage return ends a line by itself. Otherwise it is data, except before a line feed."""
    width: int = 0
    """The number of fields in a row."""
    spare: int = 0
    """Further fields, always empty, that delimiters at the end of each line make."""
    not_null: tuple[int, ...] = ()
    """The fields in which no text means NULL."""
    never_empty: tuple[int, ...] = ()
    """The fields whose type has no empty value, so that `""` is NULL."""
    header: bytes = b""
    """The header line. A row that repeats it is malformed."""
    quotes_anywhere: bool = False
    """A quote in the middle of a field opens quoted text, as it does for COPY. Otherwise it is data."""
    quoted_header: bool = False
    """True if only the header has needless quotes, so that a line with no quote cannot repeat it."""
    footer: bool = False
    """True if a total or a note below the rows is skipped."""

    @staticmethod
    @lru_cache(maxsize=8)
    def given(settings: Settings) -> "Layout":
        """The layout as far as the options give it. Sniffing a file fills in the rest."""
        dialect, lines = Dialect.of(settings.dialect, settings.source.format), settings.lines
        emptymarker = None if lines.emptymarker is None else marker("--emptymarker", lines.emptymarker)
        if emptymarker in dialect.nullmarkers:
            raise UsageError("--nullmarker and --emptymarker must differ")
        return Layout(
            **vars(dialect),
            null_if_empty=lines.null_if_empty or ("neither" if dialect.format == "text" else "unquoted"),
            emptymarker=emptymarker,
            trim=lines.trim_white,
            comments=lines.skip_comment_lines,
            remove_extra=lines.on_extra_field == "REMOVE",
            supply_missing=lines.on_missing_field == "SUPPLYNULL",
            quotes_anywhere=lines.quotes_anywhere
            and dialect.format == "csv"
            and bool(dialect.quote and dialect.escape),
            footer=dialect.format == "csv"
            and lines.footer != "load"
            and not (dialect.escapes_anywhere or settings.values.like_gpload),
        )

    @classmethod
    def from_json(cls, recorded: Mapping[str, Any]) -> "Layout":
        """Raises ValueError, as a person may have edited what `recorded` gave."""
        markers = recorded.get("nullmarker")
        markers = [markers] if isinstance(markers, str) else [] if markers is None else markers
        added_later = {
            "never_empty": [],
            "header": "",
            "quotes_anywhere": False,
            "quoted_header": False,
            "footer": False,
        }
        values = {**added_later, **recorded, "nullmarkers": markers}
        layout = cls(*(_restored(field.name, field.type, values.get(field.name)) for field in fields(cls)))
        try:
            layout.check()
        except UsageError as error:
            raise ValueError(f"the recorded layout is damaged: {error.message}") from None
        if not (layout.delimiter and layout.width) or max(len(layout.quote), len(layout.escape)) > 1:
            raise ValueError("the recorded layout is damaged")
        return layout

    def recorded(self, line: int) -> dict[str, Any]:
        """A lone null marker is recorded as a string, and several as a list."""
        recorded = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in vars(self).items()
        }
        del recorded["nullmarkers"]
        markers = [text.decode() for text in self.nullmarkers]
        return recorded | {"nullmarker": markers if markers[1:] else next(iter(markers), None)}

    @property
    def null_texts(self) -> list[bytes]:
        """What an unquoted field holds when it is NULL."""
        empty = self.null_if_empty in ("unquoted", "both") and self.emptymarker != b""
        return [b""] * empty + list(self.nullmarkers)

    @property
    def line_ends(self) -> tuple[bytes, ...]:
        if self.linesep:
            return (self.linesep,)
        return (b"\n", b"\r") if self.bare_cr else (b"\n",)

    @property
    def quoted_empty_is_null(self) -> bool:
        return self.null_if_empty in ("quoted", "both")

    @property
    def special_bytes(self) -> bytes:
        """The bytes whose meaning can depend on the bytes after them."""
        return self.delimiter + self.linesep + self.quote + self.escape + b"\r\n \t"

    @property
    def blanks(self) -> bytes:
        """Space and tab, unless used in a separator, quote or escape."""
        return b" \t".translate(None, self.delimiter + self.linesep + self.quote + self.escape)


def _restored(name: str, kind: Any, value: Any) -> Any:
    if isinstance(value, list | tuple):
        if kind == tuple[int, ...]:
            return tuple(value)
        if kind == tuple[bytes, ...]:
            return tuple(_restored(name, bytes, text) for text in value)
    elif kind not in (tuple[int, ...], tuple[bytes, ...]):
        restored = value.encode() if isinstance(value, str) and kind is not str else value
        if isinstance(restored, kind) and (kind is not int or 0 <= restored <= MAX_FIELDS):
            return restored
    raise ValueError(f"the recorded layout is damaged at {name}")
