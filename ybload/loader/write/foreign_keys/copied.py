"""The distinct foreign keys of rows that COPY puts straight into the table.

A key is the bytes that COPY sends for its columns. Only those that are new go to the server, into a staging
table with the columns' own types, which rounds and pads them as the table does.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow import buffers
from ybload.convert.copy_rows import encode_cells, payload
from ybload.convert.result import Converted, Mask
from ybload.loader.pipeline.chunk import Chunk, pick
from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.write.foreign_keys.check import ForeignKeyCheck
from ybload.loader.write.isolate import attempt, attempt_optional
from ybload.loader.write.stage import Stage
from ybload.postgres.catalog import Table
from ybload.postgres.foreign_keys import ForeignKey, TriggersNeeded
from ybload.postgres.session import Session

KNOWN_BYTES = 4 << 20
"""How much is remembered of one foreign key's locked parents. Any others are looked up again."""
NOTED_BYTES = 4 << 20
_NO_KEYS = buffers.binary(np.zeros(1, np.int32), b"")


class CopiedKeys:
    def __init__(self, session: Session, plan: Plan, check: ForeignKeyCheck) -> None:
        """Raise TriggersNeeded if the server chooses the value of a key, or the keys cannot be staged."""
        table = plan.target.table
        names = {name for key in check.keys for name in key.names}
        for layout in (layout for layout in plan.copy_layouts if not layout.computed):
            for name in sorted(names - {column.name for column in layout.copy_columns}):
                if table.column(name).default != "none":
                    raise TriggersNeeded(f"the server fills column {name}")
        self.check, self._session = check, session
        self._parents: list[_Parents] = []
        staged = (_Parents(session, table, key, number) for number, key in enumerate(check.keys))
        if error := attempt_optional(session, self._parents.extend, staged):
            raise TriggersNeeded(f"the keys cannot be staged ({error.reason})")

    @property
    def full(self) -> bool:
        """Whether it is time to look the noted keys up."""
        return any(buffers.total_bytes(parents.noted) > NOTED_BYTES for parents in self._parents)

    def note(self, chunk: Chunk) -> None:
        for parents in self._parents:
            parents.noted.append(_distinct(parents.columns_of(chunk), len(chunk)))

    def lock_noted(self) -> bool:
        """Lock the parents of the rows noted since the last call, and return whether all have one."""
        return not any(len(parents.lock_noted()) for parents in self._parents)

    def forget(self) -> None:
        """Forget which parents are locked, after a rollback to a savepoint has freed their locks."""
        for parents in self._parents:
            parents.noted, parents.known = [], _NO_KEYS

    def suspects(self, chunk: Chunk) -> Mask:
        """Lock the parents of rows that are yet to be sent, and mark the rows that may lack one."""
        suspects = np.zeros(len(chunk), np.bool_)

        def mark(parents: _Parents) -> None:
            if len(missing := parents.lock_noted()):
                keys = encode_cells(parents.columns_of(chunk), len(chunk))
                suspects[buffers.mask_of(pc.is_in(keys, missing))] = True

        self.note(chunk)
        for parents in self._parents:
            if attempt(self._session, mark, parents):
                # Some key is not valid for its type. Only the COPY into the table can tell which row has it.
                suspects[:] = True
        return suspects


class _Parents:
    """The parents of one foreign key."""

    def __init__(self, session: Session, table: Table, key: ForeignKey, number: int) -> None:
        self.noted: list[pa.Array] = []
        self.known = _NO_KEYS
        """Keys that need no parent, or whose parent this transaction has locked."""
        self._session, self._key = session, key
        columns = {name: table.column(name).type.sql for name in key.names}
        self._stage = Stage.of(session, f"ybload$keys_{number}", columns)

    def columns_of(self, chunk: Chunk) -> list[Converted]:
        layout = chunk.copy_layout
        null = Converted(chunk.positions, np.zeros(len(chunk), np.bool_))
        columns = dict.fromkeys(self._key.names, null)
        for column, index in zip(layout.copy_columns, layout.field_indexes, strict=False):
            if column.name in columns:
                values = chunk.columns[index]
                sent = values if len(values) == len(chunk) else pick(values, chunk.offsets)
                columns[column.name] = column.conversion.convert(sent)
        return list(columns.values())

    def lock_noted(self) -> pa.Array:
        """Lock the parents of the noted keys, and return the keys that have none."""
        keys, self.noted = pc.unique(buffers.concatenate([_NO_KEYS, *self.noted])), []
        keys = keys.filter(pc.invert(pc.is_in(keys, self.known)))
        if not len(keys):
            return keys
        session, stage, count = self._session, self._stage.sql, len(keys)
        heads = encode_cells([Converted(np.arange(count))], count, (1 + len(self._key.names)).to_bytes(2))
        self._stage.copy_in(payload(buffers.join([heads, keys])))
        orphans = session.value(
            f"SELECT string_agg(int8send({POSITION}), '') FROM {stage} k WHERE {self._key.lacks_parent()}"
        )
        self._stage.clear()
        missing = np.zeros(count, np.bool_)
        missing[np.frombuffer(orphans or b"", ">i8")] = True
        if self.known.nbytes < KNOWN_BYTES:
            self.known = buffers.concatenate([self.known, buffers.take(keys, np.flatnonzero(~missing))])
        return buffers.take(keys, np.flatnonzero(missing))


def _distinct(columns: Sequence[Converted], count: int) -> pa.Array:
    """The distinct keys, as COPY cells. Numbers and dictionary indices are quicker to hash than cells are."""
    values, valid = columns[0].values, columns[0].valid
    if len(columns) > 1:
        return pc.unique(encode_cells(columns, count))
    if isinstance(values, np.ndarray) and values.itemsize in (2, 4, 8):
        numbers = np.ascontiguousarray(values if valid is None else values[valid]).view(f"i{values.itemsize}")
        values = buffers.numbers_of(pc.unique(buffers.arrow_of(numbers))).view(values.dtype)
    elif not isinstance(values, np.ndarray):
        # A key of one column needs no parent if it is NULL.
        values = pc.unique(values if valid is None else values.take(buffers.arrow_of(np.flatnonzero(valid))))
    else:
        return pc.unique(encode_cells(columns, count))
    return encode_cells([Converted(values)], len(values))
