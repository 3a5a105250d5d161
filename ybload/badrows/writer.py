"""Collecting bad rows from many threads, and writing them in source order before each commit."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Self

from ybload.badrows import syntax
from ybload.badrows.destination import Destination
from ybload.badrows.options import recorded_options, reload_command
from ybload.badrows.row import BadFileLayout, BadRow, DeclaredFields
from ybload.badrows.source import BadFileSource
from ybload.errors import YbloadError
from ybload.formats.reader import FOOTER_REASON, Baseline, Rival
from ybload.options.settings import Settings
from ybload.row_ranges import END
from ybload.storage.source import Source
from ybload.storage.streams import IterableStream

if TYPE_CHECKING:
    import sqlite3

_BLOCK_BYTES = 1 << 16
_AFTER_ROWS = 1 << 62
"""Sorts after the index of every source."""


class BadRowFile:
    def __init__(
        self, settings: Settings, sources: Sequence[Source], table: str, keys: Sequence[str], zone: str
    ) -> None:
        now = datetime.now().astimezone()
        self._destination = Destination(settings.bad_rows.bad_row_file, sources, table, now)
        self._settings = settings
        self._table = table
        self._options = recorded_options(settings, keys, zone)
        named = sources[0].name if sources else "nothing"
        named += f" and {len(sources) - 1} more" if len(sources) > 1 else ""
        self._heading = f" Bulk Loading {named} into TABLE {table} at {now.isoformat(' ', 'seconds')}"
        self._time = now.timestamp()
        self._origins = [
            origin for source in sources if isinstance(source, BadFileSource) for origin in source.origins
        ]
        self._lock = threading.Lock()
        self._spool: sqlite3.Connection | None = None
        self._earlier: sqlite3.Connection | None = None
        self._declarations: dict[bytes, int] = {}
        self._section_is_open = False
        self._transaction: int | None = None
        self._marks: dict[int, str | None] = {}
        """By a source's index, the decimal mark that its rows show."""
        self._unmarked: set[int] = set()
        self.written = False
        self.baseline: Baseline | None = None

    @property
    def path(self) -> str:
        """Until a row is written, a default name changes if another load takes it."""
        return self._destination.path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._forget()
            if self._earlier:
                self._earlier.close()
            self._destination.close()

    def add(self, rows: Iterable[BadRow]) -> None:
        """Keep rows until the next flush. Any thread may add them, in any order."""
        declared: dict[tuple[int, bool, bool], tuple[bytes, bytes]] = {}
        rows = list(rows)  # Keeps each origin alive for as long as its id is a key.
        entries = [
            (row.origin.index, int(row.number), *_declared(row, declared), _lines(row)) for row in rows
        ]
        with self._lock:
            self._unmarked.update(row.origin.index for row in rows if row.values is None)
        if entries:
            self._insert(entries)

    def add_rivals(self, rivals: Iterable[Rival]) -> None:
        """Put rivals among the pending rows, in source order."""
        for rival in rivals:
            self._insert([(*divmod(rival.position, END), b"", b"", syntax.directive("rival", rival.values))])

    def add_baseline(self, baseline: Baseline) -> None:
        self.baseline = baseline
        declared = {name: value for name, value in baseline._asdict().items() if name != "states"}
        self._insert([(_AFTER_ROWS, 0, b"", b"", syntax.directive("baseline", declared))])
        self.add_states(baseline.states)

    def add_states(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._insert([(_AFTER_ROWS, 0, b"", b"", syntax.comment(f"held: {line}"))])

    def snapshot(self, *, all_steps: bool) -> Source:
        """A private `.bad` file of the pending rows and, if wanted, those of a keyed load's earlier steps."""
        with self._lock, self._spooling() as spool:
            preamble = [self._preamble(), syntax.directive("transaction", None)]
            flushed = self._earlier if all_steps else None
            earlier = flushed.execute("SELECT block FROM flushed ORDER BY rowid") if flushed else ()
            lines = chain(preamble, (block for (block,) in earlier), self._pending(spool))
            return IterableStream("the bad rows", _blocks(lines)).spooled()

    def discard(self) -> None:
        """Forget the rows that have not been flushed."""
        with self._lock:
            self._forget()

    def note_marks(self, shown_mark: Callable[[int], str | None]) -> None:
        """Before a commit, find the decimal mark of each source that has malformed lines."""
        with self._lock:
            indexes, self._unmarked = self._unmarked - self._marks.keys(), set()
        self._marks |= {index: shown_mark(index) for index in indexes}

    def flush(self, transaction: int | None) -> None:
        """Put the pending rows on disk, in the section of this transaction."""
        with self._lock:
            if transaction != self._transaction and (transaction is not None or self._declarations):
                self._section_is_open = False
            if not self._spool or not self._declarations:
                return
            with self._spooling() as spool:
                self._destination.append(_blocks(self._section(spool, transaction)))
                if self._options["keys"] and self._settings.write.stepwise:
                    # A later step may bring their rivals, and the destination cannot always be read back.
                    self._earlier = self._earlier or _temporary_table("flushed (block)")
                    blocks = _blocks(self._pending(spool))
                    self._earlier.executemany("INSERT INTO flushed VALUES (?)", zip(blocks))
            self._forget()
            self._transaction = transaction
            self.written = self._section_is_open = True

    def outcome(self, outcome: str) -> None:
        """Mark the section just flushed, if it had rows, with one of `syntax.OUTCOMES`."""
        with self._lock:
            if self._section_is_open:
                self._section_is_open = False
                # The load's result stands even if this cannot be written; the transaction id then settles it.
                with suppress(YbloadError):
                    self._destination.append([syntax.comment(f"outcome: {outcome}")])

    def reload_command(self) -> str:
        """Rows that went to a stream have to be saved first, so the command then says FILE."""
        path = "FILE" if self.written and not self._destination.is_file else self.path
        return reload_command(self._settings, self._table, self._options, [path])

    def _section(self, spool: "sqlite3.Connection", transaction: int | None) -> Iterator[bytes]:
        if not self.written:
            yield self._preamble()
            if self._settings.cron.recorded:
                yield syntax.directive("origins", [*self._origins, (self.path, self._time)])
        if not self._section_is_open:
            yield syntax.directive("transaction", transaction)
        yield from self._pending(spool)

    def _preamble(self) -> bytes:
        return syntax.comment(self._heading) + syntax.directive("options", self._options)

    def _pending(self, spool: "sqlite3.Connection") -> Iterator[bytes]:
        declarations = list(self._declarations)
        last_fields = last_layout = None
        # Without the index SQLite would sort the lines too, with several copies of a huge one in memory.
        spool.execute("CREATE INDEX IF NOT EXISTS source_order ON pending (source, number)")
        for source, fields, layout, lines in spool.execute(
            "SELECT source, fields, layout, lines FROM pending ORDER BY source, number, rowid"
        ):
            if declarations[fields] and fields != last_fields:
                yield declarations[fields]
                last_fields, last_layout = fields, None
            mark = self._marks.get(source)
            if declarations[layout] and (layout, mark) != last_layout:
                yield _with_mark(declarations[layout], mark)
                last_layout = layout, mark
            yield lines

    def _insert(self, entries: list[tuple[int, int, bytes, bytes, bytes]]) -> None:
        """Declarations are long and few, so the spool holds only their numbers."""

        def number_of(declaration: bytes) -> int:
            return self._declarations.setdefault(declaration, len(self._declarations))

        rows = ((*at, number_of(fields), number_of(layout), lines) for *at, fields, layout, lines in entries)
        with self._lock, self._spooling() as spool:
            spool.executemany("INSERT INTO pending VALUES (?, ?, ?, ?, ?)", rows)

    @contextmanager
    def _spooling(self) -> Iterator["sqlite3.Connection"]:
        import sqlite3

        try:
            self._spool = self._spool or _temporary_table("pending (source, number, fields, layout, lines)")
            yield self._spool
        except (sqlite3.Error, OverflowError) as error:
            advice = "Point TMPDIR at a folder with room, or lower --max-bad-rows"
            raise YbloadError(f"Cannot keep bad rows in a temporary file: {error}", [advice]) from None

    def _forget(self) -> None:
        if self._spool:
            self._spool.close()
            self._spool = None
            self._declarations.clear()


def _temporary_table(definition: str) -> "sqlite3.Connection":
    """A database with no name keeps 2 MB in memory, and the rest in a private file that is unlinked."""
    import sqlite3

    database = sqlite3.connect("", check_same_thread=False)
    database.execute(f"CREATE TABLE {definition}")
    return database


def _declared(row: BadRow, made: dict[tuple[int, bool, bool], tuple[bytes, bytes]]) -> tuple[bytes, bytes]:
    """The `#fields:` line that a row needs above it, and for a malformed one the `#layout:` line."""
    origin, malformed = row.origin, row.values is None
    layout = origin.layout
    if isinstance(layout, BadFileLayout) and malformed:
        recorded = layout.recorded(row.number)
        return syntax.fields_line(layout.fields), syntax.directive("layout", recorded) if recorded else b""
    key = id(origin), malformed, row.reason == FOOTER_REASON
    # A malformed line lacks the field that holds its number, so each needs a layout of its own.
    if key not in made or (malformed and origin.numbering):
        typed = layout.fields.typed if isinstance(layout, BadFileLayout) else not layout or layout.typed
        fields = syntax.fields_line(DeclaredFields(origin.fields, origin.types, typed, origin.notations))
        text = layout.recorded(row.number) if layout else None
        if text and row.reason == FOOTER_REASON:
            text = {**text, "in_footer": True}  # Only the rows of the source showed it.
        constants = [
            str(row.number) if index in origin.numbering else value
            for index, value in enumerate(origin.constants)
        ]
        split = {"places": origin.places, "constants": constants, "text": text}
        made[key] = fields, syntax.directive("layout", split) if malformed else b""
    return made[key]


def _with_mark(layout: bytes, mark: str | None) -> bytes:
    if mark is None:
        return layout
    return syntax.directive("layout", json.loads(layout.partition(b":")[2]) | {"decimal_mark": mark})


def _lines(row: BadRow) -> bytes:
    column = "" if row.column is None else f", column {row.column}"
    lines = syntax.comment(f"error: {row.origin.name}, row {row.number}{column}")
    lines += syntax.comment(f"reason: {row.reason}")
    if row.values is not None:
        return lines + syntax.row_line(row.values)
    if isinstance(row.origin.layout, BadFileLayout):
        return lines + (row.text or b"") + b"\n"
    return lines + syntax.unsplit_line(row.text or b"")


def _blocks(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Join whole lines into blocks, so that on /dev/stdout a log line cannot land inside a row."""
    block = bytearray()
    for line in lines:
        if len(block) + len(line) < _BLOCK_BYTES:
            block += line
        else:
            yield from filter(None, (bytes(block), line))
            block.clear()
    yield bytes(block)
