"""The tables, and their version."""

from ybload.database.failures import NO_PRIVILEGE, ServerError
from ybload.database.locks import Lock
from ybload.database.session import Session
from ybload.errors import DatabaseError

VERSION = 1

GRANTS = (
    "GRANT USAGE ON SCHEMA ybload TO <role>; "
    "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA ybload TO <role>"
)

# A running load holds a lock, which the server frees however the client ends. `handed_over_at` covers the
# moments between its transactions.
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
  cancel_requested bool NOT NULL DEFAULT false
);

CREATE VIEW ybload.loads AS
SELECT id, label, table_name, user_name,
  CASE WHEN state <> 'running' THEN state
       WHEN handed_over_at > clock_timestamp() - interval '1 second' THEN 'running'
       WHEN EXISTS (SELECT 1 FROM pg_locks WHERE {Lock.ALIVE.listed("id")}) THEN 'running'
       ELSE 'killed' END AS state,
  progress, rows_scanned, rows_bad, rows_loaded, rows_skipped, bytes_read, bytes_written,
  started_at, finished_at, error, bad_row_file
FROM ybload.load_records;

CREATE TABLE ybload.files (
  load_id int8,
  source text,
  table_id regclass,
  size int8,
  stamp text NOT NULL,
  sha256 text,
  entry int8 GENERATED ALWAYS AS IDENTITY,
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


def exists(session: Session) -> bool:
    return bool(
        session.value(
            "SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE nspname = 'ybload' AND relname = 'load_records'"
        )
    )


def open_schema(session: Session, *, create: bool) -> bool:
    """Outside a transaction. False if there is no history and none was to be created."""
    try:
        if not exists(session):
            if not create:
                return False
            _create(session)
        version = session.value("SELECT version FROM ybload.version")
    except ServerError as error:
        raise explained(error) from None
    if version != VERSION:
        raise DatabaseError(
            f"The ybload schema is of version {version}, and this ybload knows version {VERSION}",
            ["Upgrade ybload."],
        )
    return True


def explained(error: ServerError) -> DatabaseError:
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
