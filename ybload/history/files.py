"""Which rows of which files a table has received. These records commit with the rows."""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future

from ybload.database.session import Session
from ybload.database.sql import literal
from ybload.errors import SourceError
from ybload.history.schema import exists
from ybload.plan.spans import Spans, span_of
from ybload.sources.source import Source
from ybload.stop import Stop


class Digests:
    """The sources' SHA-256, worked out while they load. It tells a changed file from a touched one."""

    def __init__(self, sources: Sequence[Source], stop: Stop) -> None:
        self._sources, self._stop = sources, stop
        self._known: dict[int, Future[str | None]] = {}

    def start(self, indexes: Iterable[int]) -> None:
        todo = [index for index in indexes if index not in self._known]
        self._known |= {index: Future() for index in todo}
        threads = 8 if any(self._sources[index].remote for index in todo) else 1
        for first in range(min(threads, len(todo))):
            threading.Thread(target=self._work, args=[todo[first::threads]], daemon=True).start()

    def of(self, index: int) -> str | None:
        if index not in self._known:
            self.start([index])
        return self._known[index].result()

    def _work(self, indexes: list[int]) -> None:
        for index in indexes:
            try:
                self._known[index].set_result(self._digest(self._sources[index]))
            except BaseException as error:
                self._known[index].set_exception(error)

    def _digest(self, source: Source) -> str | None:
        if not source.stamp:
            return None
        digest = hashlib.sha256()
        try:
            with source.open_stream() as stream:
                while block := stream.read(min(source.size or 1, 8 << 20)):
                    self._stop.check()
                    digest.update(block)
        except OSError as error:
            raise SourceError(f"Cannot read {source.name}: {error}") from None
        return digest.hexdigest()


def received(
    session: Session, table: int, sources: Sequence[Source], digests: Digests, *, restamp: bool
) -> Spans:
    """What the table already has. Raises if a file is not what it was when it was loaded."""
    indexes = {source.name: index for index, source in enumerate(sources)}
    rows = session.rows(
        "SELECT source, load_id, size, stamp, sha256, first_row, last_row FROM ybload.files "
        f"JOIN ybload.file_rows USING (load_id, source) WHERE table_id = {table}::oid "
        f"AND source IN (SELECT unnest(ARRAY[{', '.join(map(literal, indexes))}]::text[])) ORDER BY entry"
    )
    # A plain --history load may have loaded a file again after it changed: its latest content counts.
    latest = {name: (load, size, stamp, digest) for name, load, size, stamp, digest, _, _ in rows}
    doubtful = [
        indexes[name] for name, (_, _, stamp, _) in latest.items() if stamp != sources[indexes[name]].stamp
    ]
    digests.start(index for index in doubtful if sources[index].size == latest[sources[index].name][1])
    changed = []
    for index in doubtful:
        source = sources[index]
        load, size, _, digest = latest[source.name]
        if size != source.size or digest != digests.of(index):
            changed.append(f"{source.name} (load {load})")
        elif restamp:
            session.run(
                f"UPDATE ybload.files SET stamp = {literal(source.stamp)} "
                f"WHERE load_id = {load} AND source = {literal(source.name)}"
            )
    if changed:
        raise SourceError(
            f"The content of {len(changed)} file(s) has changed since they were loaded:",
            [
                *changed[:20],
                "Give new data a new file name. To load a changed file whole, on top of its old rows, run it "
                "once with --history in place of --skip-loaded.",
            ],
        )
    return Spans(
        span_of(indexes[name], first, last)
        for name, _, _, _, digest, first, last in rows
        if digest == latest[name][3]
    )


def record_files(
    session: Session, load: int, table: int, sources: Mapping[int, Source], digests: Digests
) -> None:
    _insert(
        session,
        "files (load_id, table_id, source, size, stamp, sha256)",
        [
            (load, table, each.name, each.size, each.stamp, digests.of(index))
            for index, each in sources.items()
        ],
        "ON CONFLICT (load_id, source) DO UPDATE SET entry = DEFAULT",
    )


def record_rows(session: Session, load: int, names: Mapping[int, str], spans: Spans) -> None:
    rows = [(load, names[index], first, last) for index, first, last in spans.by_source()]
    _insert(session, "file_rows", rows)


def latest_load(session: Session, table: int) -> int | None:
    """The one that committed rows to the table most recently."""
    load: int | None = session.value(
        f"SELECT load_id FROM ybload.files WHERE table_id = {table}::oid ORDER BY entry DESC LIMIT 1"
    )
    return load


def forget(session: Session, table: int) -> bool:
    """For a table whose rows are being replaced. False if there is history that the role cannot change."""
    if not exists(session):
        return True
    if not session.value(
        "SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'UPDATE') "
        "AND has_table_privilege(oid, 'SELECT') FROM pg_class "
        "WHERE relname = 'files' AND relnamespace = 'ybload'::regnamespace"
    ):
        return False
    session.run(f"UPDATE ybload.files SET table_id = NULL WHERE table_id = {table}::oid")
    return True


def _insert(
    session: Session, target: str, rows: Sequence[Sequence[str | int | None]], suffix: str = ""
) -> None:
    if rows:
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
        session.run(f"INSERT INTO ybload.{target} VALUES {values} {suffix}")
