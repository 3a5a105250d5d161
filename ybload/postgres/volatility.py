"""What, besides its operands, the value of a user's SQL expression may depend on."""

import re
from enum import IntEnum
from itertools import pairwise

from ybload.postgres.partitions import with_tree
from ybload.postgres.session import Session
from ybload.sql import literal, tokens_in, unquote

_CLOCK = {
    "now", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp",
    "statement_timestamp", "transaction_timestamp",
}  # fmt: skip
_LOOKS_UP = {"select", "table", "current_setting"}
_CLOCK_LITERAL = re.compile(r"""(?:e?'|\$\w*\$)\s*(?:now|today|tomorrow|yesterday)\b""")

# `used` has the types of the columns and all that those are made of, with every default and check on the way.
_RUN_BY_INSERT = """,
used (class, oid) AS (
  SELECT 'pg_class'::regclass::oid, oid FROM pg_class
  WHERE oid IN (TABLE tree) AND (relispartition OR oid = {oid})
  UNION SELECT next.* FROM used, LATERAL (
    SELECT refclassid, refobjid FROM pg_depend WHERE (classid, objid) = (class, used.oid)
      AND refclassid IN ('pg_type'::regclass, 'pg_proc'::regclass, 'pg_operator'::regclass)
    UNION ALL SELECT classid, objid FROM pg_depend WHERE (refclassid, refobjid) = (class, used.oid)
      AND classid IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass) AND deptype = 'a'
    UNION ALL SELECT 'pg_class'::regclass, typrelid FROM pg_type t
      WHERE class = 'pg_type'::regclass AND t.oid = used.oid AND typrelid <> 0) next)
SELECT min(proname::text) FROM used JOIN pg_proc p ON class = 'pg_proc'::regclass AND p.oid = used.oid
JOIN pg_language l ON l.oid = prolang WHERE provolatile <> 'i' AND lanname NOT IN ('c', 'internal')
"""


class Volatility(IntEnum):
    """In order of how soon the value may change."""

    FIXED = 0
    CLOCK = 1
    DATABASE = 2
    """Tables or settings."""
    EVERY_CALL = 3


def volatility_of(session: Session, expression: str) -> Volatility:
    """Judge by the expression's words, and so by the worst of the functions that share a name.

    The server's own stable functions count as fixed, as nearly all depend only on a zone or a locale.
    """
    words, called = _words_and_calls(expression)
    [(volatile, stable)] = session.rows(
        "SELECT bool_or(provolatile = 'v'), bool_or(provolatile = 's' AND pronamespace <> 11) "
        f"FROM {_functions(called)}"
    )
    if volatile:
        return Volatility.EVERY_CALL
    if stable or words & _LOOKS_UP:
        return Volatility.DATABASE
    reads_clock = words & _CLOCK or "age" in called or any(map(_CLOCK_LITERAL.match, words))
    return Volatility.CLOCK if reads_clock else Volatility.FIXED


def may_read_tables(session: Session, expression: str) -> bool:
    """Whether the value may depend on tables or settings, even if it also changes at every call.

    A function is volatile unless it is declared otherwise. Only the compiled ones, which make such things as
    UUIDs, are then taken to read nothing.
    """
    words, called = _words_and_calls(expression)
    compiled = "prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))"
    reads = f"pronamespace <> 11 AND (provolatile = 's' OR provolatile = 'v' AND NOT {compiled})"
    return bool(words & _LOOKS_UP or session.value(f"SELECT bool_or({reads}) FROM {_functions(called)}"))


def function_run_by_insert(session: Session, table: int) -> str | None:
    """Name a function that a default or a check of the table calls, and that may read or write tables.

    Here too, a compiled one is taken to do neither.
    """
    name: str | None = session.value(with_tree(table) + _RUN_BY_INSERT.format(oid=table))
    return name


def _words_and_calls(expression: str) -> tuple[set[str], set[str]]:
    tokens = [token[0] for token in tokens_in(expression)]
    called = {unquote(name) for name, following in pairwise(tokens) if following == "("}
    return {token.lower() for token in tokens}, called


def _functions(names: set[str]) -> str:
    return f"pg_proc WHERE proname = ANY (ARRAY[{', '.join(map(literal, names))}]::name[])"
