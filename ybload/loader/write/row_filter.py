"""--where and --delete-when: having the server test a chunk's rows before they are sent to the table.

Only the fields that a condition names are staged. So the rows that pass take the same way as in any other
load, and those that do not pass never meet the table's types and constraints.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of, concatenate
from ybload.convert.copy_rows import payload
from ybload.convert.result import Mask
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.pipeline.chunk import Chunk, Positions, Question
from ybload.loader.plan.copy_layout import POSITION, Condition, CopyColumn, CopyLayout, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.write.isolate import INPUT_ERRORS, NOT_OF_ONE_ROW, Isolator, attempt
from ybload.loader.write.pipelined_search import Into, parameter_search
from ybload.loader.write.server_search import TRIED, inserts_by_run, search_of, staged_cell
from ybload.loader.write.stage import Refusal, Stage, among
from ybload.postgres.catalog import Table
from ybload.postgres.errors import ServerError, blame_option
from ybload.postgres.partitions import lineage
from ybload.postgres.session import Session
from ybload.sql import literal, quote

_UNDEFINED_COLUMN = "42703"


class _Test(NamedTuple):
    """A condition as the server gets it, which layouts share if their operands have the same types."""

    flag: str
    parts: tuple[str, ...]
    types: tuple[str, ...]
    """Those of the staged operands."""
    aliases: tuple[str, ...]
    parses: bool
    """True if the server reads some operand from text."""

    @classmethod
    def of(cls, copy_layout: CopyLayout, condition: Condition) -> "_Test":
        operands = condition.operands
        cells = list(map(staged_cell, operands))
        return cls(
            "--delete-when" if condition is copy_layout.deletion else "--where",
            tuple(condition.parts),
            tuple(sql for sql, _ in cells),
            tuple(
                f"{value.format(raw_name(number))}::{operand.unconstrained_type} AS {quote(operand.name)}"
                for number, (operand, (_, value)) in enumerate(zip(operands, cells, strict=True))
            ),
            any(operand.conversion.parsed_by_server for operand in operands),
        )

    def passing(self, stage: Stage, where: str) -> str:
        """A query for the positions of the rows that meet the condition, among those that meet `where`."""
        # Unlike AND, this tests in the order written, so that one part can guard the next.
        steps = " ".join(f"WHEN ({part}\n) IS NOT TRUE THEN false" for part in self.parts)
        return (
            f"SELECT {POSITION} FROM (SELECT {', '.join([POSITION, *self.aliases])} FROM {stage.sql} "
            f"WHERE {where} OFFSET 0) ybload$source WHERE CASE {steps} ELSE true END"
        )


def check_conditions(session: Session, plan: Plan) -> None:
    """Raise if --where or --delete-when is not valid SQL over the fields of every source."""
    # An empty file has no row to test, and no header to name its fields.
    filled = [source for source in plan.inputs.values() if source.reader.source.size != 0]
    firsts = {source.copy_layout: source for source in reversed(filled)}
    checked = set()
    for copy_layout, first in firsts.items():
        source = f", for {first.reader.source.name}," if len(firsts) > 1 else ""
        for condition in copy_layout.tests:
            test = _Test.of(copy_layout, condition)
            for part in () if test in checked else test.parts:
                with blame_option(f"{test.flag}{source}"), _advising_on_fields(first.reader):
                    check_part(session, plan.target.table, part, condition.operands, test.flag)
            checked.add(test)


@contextmanager
def _advising_on_fields(reader: Reader) -> Iterator[None]:
    """The server calls an unknown name a column, though a condition names fields."""
    try:
        yield
    except ServerError as error:
        if error.code == _UNDEFINED_COLUMN:
            error.details += (
                "The condition names the source's fields, which ybload --describe lists."
                + " If a CSV file has no header, name its fields with --field-defs." * (not reader.typed),
            )
        raise


def check_part(
    session: Session, table: Table, part: str, operands: Collection[CopyColumn], flag: str = "--where"
) -> None:
    """Raise unless `part` is a condition on these operands that a load into the table can use."""
    nulls = ", ".join(f"NULL::{operand.unconstrained_type} AS {quote(operand.name)}" for operand in operands)
    # OFFSET keeps the planner from working out the answer, and dropping the tables that the condition reads.
    query = f"SELECT FROM (SELECT {nulls} OFFSET 0) ybload$source WHERE ({part}\n)"
    try:
        explained = session.value(f"EXPLAIN (VERBOSE, FORMAT json) {query}")
    except ServerError as error:
        if error.code not in NOT_OF_ONE_ROW:
            raise
        raise MismatchError(
            f"{flag} {part!r} must test one row at a time, so it cannot use an aggregate, "
            "a window function or a function that returns a set",
            ["Put it in a subquery."],
        ) from None
    read = ", ".join(map(literal, _relations(explained[0]["Plan"])))
    if read and session.value(f"SELECT ARRAY[{read}]::regclass[]::oid[] && {lineage(table.oid)}"):
        raise MismatchError(
            f"{flag} {part!r} reads {table.name}, so its answer would change as the rows arrive",
            [
                "Look the value up first, and write it into the condition."
                + " To skip the rows whose keys the table has, give --write-op insert-new."
                * (flag == "--where")
            ],
        )


def _relations(node: dict[str, object]) -> Iterator[str]:
    """The tables that a node of a query plan reads."""
    if "Relation Name" in node:
        yield quote(str(node["Schema"]), str(node["Relation Name"]))
    children = node.get("Plans")
    for child in children if isinstance(children, list) else ():
        yield from _relations(child)


def tested(session: Session, chunk: Chunk) -> Chunk:
    """Return the chunk without the rows that --where rules out.

    A row that a condition cannot test is a bad row, unless another condition rules it out. The session must
    be free to take a query, unless the chunk's question has been answered.
    """
    if not chunk.untested:
        return chunk
    question = chunk.untested.question
    if not question.answered:
        _answer(session, chunk.untested.asked_with or [question])
    return chunk.with_only(question.passing, question.deleting, question.errors)


def _answer(session: Session, questions: Sequence[Question]) -> None:
    for number in range(max(len(question.operands) for question in questions)):
        sharing: dict[_Test, list[Question]] = {}
        for question in questions:
            for condition in question.copy_layout.tests[number : number + 1]:
                sharing.setdefault(_Test.of(question.copy_layout, condition), []).append(question)
        for test, alike in sharing.items():
            _ask(session, test, number, alike)
    for question in questions:
        question.answered = True


def _ask(session: Session, test: _Test, number: int, questions: Sequence[Question]) -> None:
    """Put the test that has this number in each of the questions."""
    asked = [(question, question.passing & question.operands[number][1]) for question in questions]
    positions = np.concatenate([question.positions[mask] for question, mask in asked])
    if not (test.parts and len(positions)):
        return
    rows = concatenate([question.operands[number][0].filter(arrow_of(mask)) for question, mask in asked])
    holds, refusals = _test(session, test, rows, positions)
    reasons = {place: f"{test.flag} failed: {error.reason}" for place, error in refusals}
    failed, stop = np.isin(positions, list(reasons)), 0
    for question, mask in asked:
        own = np.flatnonzero(mask)
        span = slice(stop, stop := stop + len(own))
        (question.passing if test.flag == "--where" else question.deleting)[own] = holds[span]
        for row in own[failed[span]].tolist():
            question.passing[row] = True
            question.errors.setdefault(row, reasons[int(question.positions[row])])


def _test(session: Session, test: _Test, rows: pa.Array, positions: Positions) -> tuple[Mask, list[Refusal]]:
    """Return whether the condition holds for each row, and the rows for which the server raised an error."""
    holds, also = np.zeros(len(positions), np.bool_), INPUT_ERRORS if test.parses else ()

    def note(query: str) -> None:
        found = session.value(f"SELECT string_agg(int8send({POSITION}), '') FROM ({query}) ybload$passing")
        holds[positions.searchsorted(np.frombuffer(found or b"", ">i8"))] = True

    def select(where: str) -> ServerError | None:
        return attempt(session, note, test.passing(stage, where), also=also)

    # Undoing the staging tables frees their files and their locks at once, which dropping them would not.
    session.savepoint()
    columns = [f"{raw_name(number)} {sql}" for number, sql in enumerate(test.types)]
    stage = Stage(session, "ybload$tested", columns, queued=True)
    refusals = [(int(positions[row]), error) for row, error in _stage_operands(session, stage, rows)]
    if select("true"):
        stage.index()
        places, passed = positions.tolist(), Stage(session, "ybload$passed", [], queued=True)
        tries = inserts_by_run([[f"INSERT INTO {passed.sql} {test.passing(stage, TRIED)}"]], [0], [0])
        search = search_of(session, tries, places, lambda _: None, also=also)
        found = Isolator().refusals(
            len(places), lambda start, stop: select(among(places[start:stop])), search
        )
        refusals += [(places[row], error) for row, error in found]
        note(f"TABLE {passed.sql}")
    session.undo()
    return holds, refusals


def _stage_operands(session: Session, stage: Stage, rows: pa.Array) -> Iterator[tuple[int, ServerError]]:
    """Yield the rows that even a staging table refuses, as for a value inside an array or a geometry."""

    def copy(start: int, stop: int) -> None:
        stage.copy_in(payload(rows[start:stop]))

    if attempt(session, copy, 0, len(rows)):
        search = parameter_search(session, Into(stage.sql), rows, lambda _: None) if session.distant else None
        yield from Isolator().refusals(len(rows), partial(attempt, session, copy), search)
