"""Creating and upgrading the history tables."""

from ybload.errors import DatabaseError
from ybload.postgres.errors import NO_PRIVILEGE, ServerError
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session

VERSION = 2
_CURRENT = "The history schema is of this release's version"

ADDED_COUNTS = (
    "rows_unchanged",
    "rows_inserted",
    "rows_updated",
    "rows_deleted",
    "sources_read",
    "sources_skipped",
)
"""The counts of a load that version 1 did not record."""
_ADDED_COLUMNS = [
    "first_bad_row text",
    "partitions oid[]",
    *(f"{name} int8 NOT NULL DEFAULT 0" for name in ADDED_COUNTS),
    "synced_table regclass",
    "sync_state jsonb",
    "snapshots jsonb",
]
_SYNCS_INDEX = "CREATE INDEX ON ybload.load_records (synced_table) WHERE synced_table IS NOT NULL"

GRANTS = (
    "GRANT USAGE ON SCHEMA ybload TO <role>; "
    "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA ybload TO <role>"
)

# A running load holds a lock, which the server frees however the client ends. `handed_over_at` covers the
# moments between its transactions.
_LOADS_VIEW = f"""
CREATE OR REPLACE VIEW ybload.loads AS
SELECT id, label, table_name, user_name,
  CASE WHEN state <> 'running' THEN state
       WHEN handed_over_at > clock_timestamp() - interval '1 second' THEN 'running'
       WHEN EXISTS (SELECT 1 FROM pg_locks WHERE {Lock.ALIVE.listed("id")}) THEN 'running'
       ELSE 'killed' END AS state,
  progress, rows_scanned, rows_bad, rows_loaded, rows_skipped, bytes_read, bytes_written,
  started_at, finished_at, error, bad_row_file, first_bad_row, {", ".join(ADDED_COUNTS)}, snapshots
FROM ybload.load_records"""

_CREATE = f"""
CREATE TABLE ybload.version AS SELECT {VERSION} AS version;

CREATE TABLE ybload.load_records (
  id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  label text,
  table_name text NOT NULL,
  user_name text NOT NULL DEFAULT session_user,
  state text NOT NULL DEFAULT 'running',
  progress float8,
  rows_scanned int8 NOT NULL DEFAULT 0,
  rows_bad int8 NOT NULL DEFAULT 0,
  rows_loaded int8 NOT NULL DEFAULT 0,
  rows_skipped int8 NOT NULL DEFAULT 0,
  bytes_read int8 NOT NULL DEFAULT 0,
  bytes_written int8 NOT NULL DEFAULT 0,
  started_at timestamptz NOT NULL DEFAULT now(),
  finished_at timestamptz,
  error text,
  bad_row_file text,
  handed_over_at timestamptz NOT NULL DEFAULT now(),
  cancel_requested bool NOT NULL DEFAULT false,
  {", ".join(_ADDED_COLUMNS)}
);
{_SYNCS_INDEX};

{_LOADS_VIEW};

CREATE TABLE ybload.files (
  load_id int8,
  source text,
  table_id regclass,
  size int8,
  stamp text NOT NULL,
  sha256 text,
  entry int8 GENERATED ALWAYS AS IDENTITY,
  identity text,
  is_empty bool NOT NULL DEFAULT false,
  counts_for_parents bool NOT NULL DEFAULT true,
  row_filter text[],
  lake_table text,
  found_by text,
  PRIMARY KEY (load_id, source)
);
CREATE INDEX ON ybload.files (table_id, entry);

CREATE TABLE ybload.file_rows (
  load_id int8,
  source text,
  first_row int8,
  last_row int8,
  PRIMARY KEY (load_id, source, first_row)
)
"""

# Nothing is dropped or made anew, so grants stay. The locks are taken in the order in which loads take them.
_UPGRADE = f"""
LOCK TABLE ybload.files, ybload.loads;
ALTER TABLE ybload.files ADD identity text, ADD is_empty bool NOT NULL DEFAULT false,
  ADD counts_for_parents bool NOT NULL DEFAULT false, ADD row_filter text[], ADD lake_table text,
  ADD found_by text;
ALTER TABLE ybload.files ALTER counts_for_parents SET DEFAULT true;
UPDATE ybload.files SET is_empty = true
WHERE load_id IN (SELECT id FROM ybload.load_records WHERE state = 'succeeded' AND rows_scanned = 0);
ALTER TABLE ybload.load_records ADD {", ADD ".join(_ADDED_COLUMNS)};
{_SYNCS_INDEX};
{_LOADS_VIEW};
UPDATE ybload.version SET version = {VERSION}
"""


def exists(session: Session) -> bool:
    return _CURRENT in session.endpoint.settled or bool(
        session.value(
            "SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE nspname = 'ybload' AND relname = 'load_records'"
        )
    )


def version_of(session: Session) -> int:
    if _CURRENT in session.endpoint.settled:
        return VERSION
    version: int = session.value("SELECT version FROM ybload.version")
    # An older version may be upgraded at any moment.
    if version == VERSION:
        session.endpoint.settled.add(_CURRENT)
    return version


def open_schema(session: Session, *, create: bool) -> bool:
    """Check the schema, outside a transaction. False if there is none.

    With `create`, make it, or upgrade it if the role owns it. Other roles go on with the version they find.
    """
    try:
        if not exists(session):
            if not create:
                return False
            _create(session)
        version = version_of(session)
    except ServerError as error:
        raise explained(error) from None
    if version > VERSION:
        raise DatabaseError(
            f"The ybload schema is of version {version}, and this ybload knows version {VERSION}",
            ["Upgrade ybload."],
        )
    owned = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'ybload.files'::regclass"
    if version < VERSION and create and session.value(owned):
        upgrade(session)
    return True


def explained(error: ServerError) -> DatabaseError:
    """Add the needed grants to an error about privileges."""
    if error.code != NO_PRIVILEGE:
        return error
    return DatabaseError(
        f"This role cannot use the load history: {error.reason}",
        [
            "The first load with --history needs CREATE on the database. For other roles, its owner runs:",
            GRANTS,
        ],
    )


def _create(session: Session) -> None:
    session.begin()
    session.run(Lock.CREATE.take(0))
    if not exists(session):
        # An administrator may have made the empty schema for a role that cannot.
        if not session.value("SELECT count(*) FROM pg_namespace WHERE nspname = 'ybload'"):
            session.run("CREATE SCHEMA ybload")
        session.run(_CREATE)
    session.commit()


def upgrade(session: Session) -> None:
    """Bring the schema to this release's version, outside a transaction."""
    owner = session.value(
        "SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = 'ybload.files'::regclass"
    )
    session.begin()
    try:
        session.run(Lock.CREATE.take(0))
        if version_of(session) < VERSION:
            session.run(_UPGRADE)
    except ServerError as error:
        advice = f"Have the role {owner}, which owns it, run this once on the database: ybjobs upgrade"
        raise DatabaseError(
            f"Cannot upgrade the ybload schema to version {VERSION}: {error.reason}",
            [advice] if error.code == NO_PRIVILEGE else error.details,
        ) from None
    session.commit()
