"""Everything but the files that decides which rows a load gives, to tell whether any of it has changed."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from ybload.lake.source import LakeTable
from ybload.loader.plan.target import Target
from ybload.postgres.catalog import default_expressions
from ybload.postgres.partitions import with_tree
from ybload.postgres.session import Session
from ybload.postgres.volatility import Volatility, may_read_tables, volatility_of

# These choose the files, which are compared one by one.
_CHOOSE_FILES = ("snapshot", "ignore_missing_path")

# In a trigger's type, 3 stands for BEFORE EACH ROW, and 20 for INSERT or UPDATE.
_FACTS = """
SELECT ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint
               WHERE conrelid = {oid} AND conparentid = 0 ORDER BY 1),
  ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = {oid} AND indisunique ORDER BY 1),
  ARRAY(SELECT attnum FROM pg_attribute
        WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY 1),
  ARRAY(SELECT DISTINCT concat_ws(' ', tgname, tgtype, tgargs, prosrc)
        FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
        WHERE tgrelid IN (TABLE tree) AND tgenabled <> 'D' AND tgtype & 3 = 3 AND tgtype & 20 <> 0
        ORDER BY 1),
  EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (TABLE tree) AND tgenabled <> 'D' AND NOT tgisinternal)
    OR EXISTS (SELECT FROM pg_constraint WHERE conrelid IN (TABLE tree) AND contype = 'f')
"""


class Signature(NamedTuple):
    digest: str
    storage: dict[str, int]
    """The file node of the table and of each partition, by oid."""
    rewrites_rows: bool
    """True if a BEFORE trigger or a rule may store other values than the ones that it is given."""
    consults_tables: bool
    """True if a foreign key or a trigger may refuse a row today and take it tomorrow."""


def storage_of(session: Session, table: int) -> dict[str, int]:
    storage: dict[str, int] = session.value(
        f"{with_tree(table)} SELECT json_object_agg(oid, relfilenode::int8) FROM pg_class "
        "WHERE oid IN (TABLE tree)"
    )
    return storage


def signature_of(session: Session, target: Target, lake_tables: Sequence[LakeTable]) -> Signature:
    table, settings = target.table, target.settings
    [(constraints, indexes, numbers, triggers, consults_tables)] = session.rows(
        with_tree(table.oid) + _FACTS.format(oid=table.oid)
    )
    groups = (
        settings.source,
        settings.rows,
        settings.columns,
        settings.values,
        settings.dialect,
        settings.lines,
    )
    # An option that a later release adds changes nothing while it is left at its default.
    options = {
        option.name: value
        for group in groups
        for option, _ in group.declared()
        if (value := getattr(group, option.name)) != option.default and option.name not in _CHOOSE_FILES
    }
    if settings.write.create_partitions:
        # Rows that were bad because they fitted no partition can now be stored.
        options["create_partitions"] = True
    columns = [
        (column.name, asdict(column.type), column.not_null, column.generated) for column in table.columns
    ]
    facts = (options, target.keys, target.ranking, target.rules.zone, columns, numbers, constraints)
    # A field that is renamed, or dropped and added again, gives other values from the same files.
    schemas = [(lake.schema.serialize().to_pybytes().hex(), str(lake.defaults)) for lake in lake_tables]
    behaviour = (indexes, triggers, table.rules, default_expressions(session, table))
    digest = hashlib.sha256(json.dumps([*facts, *behaviour, *schemas], sort_keys=True).encode()).hexdigest()
    return Signature(digest, storage_of(session, table.oid), bool(triggers or table.rules), consults_tables)


def varying_option(session: Session, target: Target) -> str | None:
    """Name an option whose SQL may give other rows from the same files.

    --set may use the clock or a sequence, as in `loaded_at=now()`: no two loads agree on such a value.
    """
    if any(volatility_of(session, sql) != Volatility.FIXED for sql in target.where):
        return "--where"
    return "--set" if any(may_read_tables(session, sql) for sql in target.expressions.values()) else None
