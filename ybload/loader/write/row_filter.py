"""--where and --delete-when: having the server test a chunk's rows before they are sent to the table.

Only the fields that a condition names are staged. So the rows that pass take the same way as in any other
load, and those that do not pass never meet the table's types and constraints.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of
from ybload.convert.copy_rows import payload
from ybload.convert.result import Mask
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.pipeline.chunk import Chunk, Positions
from ybload.loader.plan.copy_layout import POSITION, Condition, CopyColumn, CopyLayout, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.write.isolate import INPUT_ERRORS, NOT_OF_ONE_ROW, Isolator, attempt
from ybload.loader.write.stage import Refusal, Stage
from ybload.postgres.catalog import Table
from ybload.postgres.errors import ServerError, blame_option
from ybload.postgres.partitions import lineage
from ybload.postgres.session import Session
from ybload.sql import literal, quote

_UNDEFINED_COLUMN = "42703"


def check_conditions(session: Session, plan: Plan) -> None:
    """Raise if --where or --delete-when is not valid SQL over the fields of every source."""
    # An empty file has no row to test, and no header to name its fields.
    filled = [source for source in plan.inputs.values() if source.reader.source.size != 0]
    firsts = {source.copy_layout: source for source in reversed(filled)}
    for copy_layout, first in firsts.items():
        source = f", for {first.reader.source.name}," if len(firsts) > 1 else ""
        for condition in copy_layout.tests:
            flag = _flag(copy_layout, condition)
            for part in condition.parts:
                with blame_option(f"{flag}{source}"), _advising_on_fields(first.reader):
                    check_part(session, plan.target.table, part, condition.operands, flag)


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


def _flag(copy_layout: CopyLayout, condition: Condition) -> str:
    return "--delete-when" if condition is copy_layout.deletion else "--where"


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
    """Return the chunk without the rows that --where rules out. The session must be free to take a query.

    A row that a condition cannot test is a bad row, unless another condition rules it out.
    """
    if not chunk.untested:
        return chunk
    layout = chunk.copy_layout
    passing, errors = chunk.untested.wanted.copy(), dict[int, str]()
    deleting = np.zeros_like(passing)
    for condition, (rows, readable) in zip(layout.tests, chunk.untested.operands, strict=True):
        asked = np.flatnonzero(passing & readable)
        if condition.parts and len(asked):
            positions = chunk.positions[asked]
            holds, refusals = _test(session, condition, rows.filter(arrow_of(passing & readable)), positions)
            (deleting if condition is layout.deletion else passing)[asked] = holds
            for place, error in refusals:
                row = int(chunk.positions.searchsorted(place))
                passing[row] = True
                errors.setdefault(row, f"{_flag(layout, condition)} failed: {error.reason}")
    return chunk.with_only(passing, deleting, errors)


def _test(
    session: Session, condition: Condition, rows: pa.Array, positions: Positions
) -> tuple[Mask, list[Refusal]]:
    """Return whether the condition holds for each row, and the rows for which the server raised an error."""
    operands = condition.operands
    parsed = [operand.conversion.parsed_by_server for operand in operands]
    types = (
        "text" if text else operand.unconstrained_type for operand, text in zip(operands, parsed, strict=True)
    )
    aliases = "".join(
        f", {raw_name(number)}::{operand.unconstrained_type} AS {quote(operand.name)}"
        for number, operand in enumerate(operands)
    )
    # Unlike AND, this tests in the order written, so that one part can guard the next.
    steps = " ".join(f"WHEN ({part}\n) IS NOT TRUE THEN false" for part in condition.parts)
    holds = np.zeros(len(positions), np.bool_)

    def copy(start: int, stop: int) -> None:
        stage.copy_in(payload(rows[start:stop]))

    def select(where: str) -> None:
        found = session.value(
            f"SELECT string_agg(int8send({POSITION}), '') FROM (SELECT {POSITION}{aliases} "
            f"FROM {stage.sql} WHERE {where} OFFSET 0) ybload$source WHERE CASE {steps} ELSE true END"
        )
        holds[positions.searchsorted(np.frombuffer(found or b"", ">i8"))] = True

    # Undoing the staging table frees its file and its lock at once, which dropping it would not.
    session.savepoint()
    stage = Stage(session, "ybload$tested", [f"{raw_name(number)} {sql}" for number, sql in enumerate(types)])
    refused = Isolator().refusals(len(rows), partial(attempt, session, copy))
    refusals = [(int(positions[row]), error) for row, error in refused]
    refusals += stage.drain(select, INPUT_ERRORS if any(parsed) else (), parents_first=None)
    session.undo()
    return holds, refusals
