"""Each round trip costs a distant server's whole delay, so their number is part of the product."""

import psycopg
import pytest

import ybload
from bench.link import Link
from tests.support.jobs import job_file
from tests.support.loading import load, parquet, role
from ybload.history import record
from ybload.loader.plan import shared_copy


@pytest.fixture
def round_trips(db):
    """Run a load, and count its round trips from the first message on."""
    db.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN natural_number int CHECK (VALUE >= 0); "
        "CREATE TABLE t (id bigint PRIMARY KEY, a text, b int CHECK (b >= 0), doc jsonb, mood mood, "
        "n natural_number, address macaddr, c text DEFAULT 'none'); CREATE TABLE other (LIKE t)"
    )
    load(db, parquet("other.parquet", {"id": [1]}), "other", history=True)

    def count(source, table="t", *, delay=0.0, user=None, **options):
        with Link(db.server.port, delay) as link:
            uri = f"postgresql://{user or db.parameters['user']}@127.0.0.1:{link.port}/{db.name}"
            load(db, source, table, dbname=uri, **options)
        # On a busy machine any load may last long enough to publish its progress, but none may do so sooner.
        began = link.connections[0][0]
        late = began + record.POLL_SECONDS + 20 * delay
        return sum(len(own) for made, own in link.connections if made < late or not is_progress(own))

    return count


def is_progress(round_trips):
    return not any(b"BEGIN" in request or b"INSERT" in request for request in round_trips)


@pytest.mark.parametrize(
    ("options", "most"),
    [({}, 10), ({"skip_loaded": True}, 20), ({"write_op": "upsert"}, 20), ({"sync": True}, 37)],
)
def test_a_small_load_takes_few_round_trips(db, round_trips, options, most):
    assert round_trips(parquet("a.parquet", {"id": [1, 2], "a": ["x", "y"]}), **options) <= most
    assert db.value("SELECT count(*) FROM t") == 2


def test_a_slow_link_adds_no_round_trip(round_trips):
    assert round_trips(parquet("a.parquet", {"id": [1, 2]}), delay=0.06, skip_loaded=True) <= 20


def test_no_round_trip_is_spent_for_each_file(db, round_trips):
    files = [parquet(f"many/{n}.parquet", {"id": [n]}) for n in range(30)]
    assert round_trips("many", skip_loaded=True) <= 20
    for file in files:
        file.chmod(0o640)
    assert round_trips("many", skip_loaded=True) <= 20
    assert db.value("SELECT count(*) FROM t") == 30


@pytest.mark.parametrize("large", [False, True])
def test_no_round_trip_is_spent_for_a_change_of_schema(db, round_trips, monkeypatch, large):
    if large:
        monkeypatch.setattr(shared_copy, "BATCH_BYTES", 0)
    fields = [{"a": ["x"], "mood": ["ok"]}, {"b": [1], "c": ["given"]}, {"b": [1.0], "a": ["x"]}]
    for n in range(30):
        parquet(f"many/{n:02}.parquet", fields[n % 3] | {"id": [n]})
    # Two are for reading the default, and one to ask whether the domain takes NULL.
    assert round_trips("many") <= 13
    counts = "count(*), count(a), sum(b), count(mood), count(*) FILTER (WHERE c = 'none')"
    assert db.rows(f"SELECT {counts} FROM t") == [(30, 20, 20, 10, 20)]


def mixed_files(count, refused=0):
    """Files whose schemas all differ. The first few have a row that the server refuses."""
    for n in range(count):
        given = {name: [n, n] for bit, name in enumerate("cdefg") if ~n >> bit & 1}
        parquet(f"{count}/{n:02}.parquet", {"id": [2 * n, 2 * n + 1], "b": [0, -(n < refused)]} | given)
    return str(count)


MIXED = [
    ("int", {}),
    ("int DEFAULT random()", {}),
    ("serial", {}),
    ("natural_number", {}),
    ("required", {}),
    ("required", {"set": ["a = id"], "write_op": "upsert"}),
    ("int DEFAULT 1", {"write_op": "upsert"}),
    ("int", {"set": ["a = id"]}),
    ("int DEFAULT 1", {"set": ["a = id"], "write_op": "upsert"}),
]


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize(("column", "options"), MIXED)
def test_no_round_trip_is_spent_for_each_schema(db, round_trips, column, options):
    db.run("CREATE DOMAIN required int NOT NULL DEFAULT 0")
    columns = ", ".join(f"{name} {column}" for name in "cdefg")
    db.run(f"CREATE TABLE m (id int PRIMARY KEY, a text, b int CHECK (b >= 0), {columns})")
    counts = []
    for count, refused in ((4, 0), (24, 0), (5, 1), (23, 20)):
        db.run("TRUNCATE m")
        counts.append(round_trips(mixed_files(count, refused), "m", max_bad_rows=-1, **options))
        assert db.value("SELECT count(*) FROM m") == 2 * count - refused
    assert (counts[0], counts[2]) == (counts[1], counts[3])


@pytest.mark.usefixtures("distant")
def test_large_files_with_few_of_the_columns_share_a_copy_over_a_slow_link(db, round_trips, monkeypatch):
    monkeypatch.setattr(shared_copy, "BATCH_BYTES", 0)
    db.run("CREATE TABLE m (a int, b int, c int, d int)")
    for n, name in enumerate("abcd" * 3):
        parquet(f"in/{n:02}.parquet", {name: [1]})
    # Three are for timing the link.
    assert round_trips("in", "m") <= 12


def test_a_small_load_of_several_schemas_takes_few_round_trips(db, round_trips):
    db.run("CREATE TABLE m (id int, b int, c serial, d int DEFAULT random(), e int)")
    for n, given in enumerate("bdbe"):
        parquet(f"in/{n}.parquet", {"id": [n], given: [1]})
    assert round_trips("in", "m") <= 10
    assert db.value("SELECT array_agg(c ORDER BY id) FROM m") == [1, 2, 3, 4]


ROWS, REFUSED = 1000, 25
UPSERT = {"write_op": "upsert"}
# With no delay, an early answer to a request that is still being sent would count as a round trip.
SLOW = {"delay": 0.004}


def cost_of_refusals(db, round_trips, field, good, bad, table="t", ids=range(ROWS), **options):
    counts = []
    for number, value in enumerate((good, bad)):
        db.run(f"TRUNCATE {table}; INSERT INTO {table} (id) VALUES (-1)")
        values = [value if (n + 1) % (ROWS // REFUSED) == 0 else good for n in range(ROWS)]
        source = parquet(f"rows{number}.parquet", {"id": ids, field: values})
        counts.append(round_trips(source, table, max_bad_rows=-1, **options))
    return counts[1] - counts[0]


@pytest.fixture
def distant(monkeypatch):
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", 0)


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize(
    ("field", "good", "bad", "options"),
    [
        ("b", 0, -1, {}),
        ("b", 0, -1, {"set": ["a = 'x'"]}),
        ("b", 0, -1, UPSERT),
        ("b", 0, -1, UPSERT | {"delete_when": "id = -5"}),
        ("doc", "1", "{", {}),
        ("doc", "1", "{", {"set": ["a = 'x'"]}),
        ("doc", "1", "{", UPSERT),
        ("mood", "ok", "sad", {}),
        ("n", 0, -1, {}),
        ("n", 0, -1, UPSERT),
        ("address", "08:00:2b:01:02:03", "08:", {}),
    ],
)
def test_refused_rows_cost_no_round_trip_each(db, round_trips, field, good, bad, options):
    assert cost_of_refusals(db, round_trips, field, good, bad, **options) < REFUSED
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


def test_a_refused_row_with_a_runner_up_costs_two_round_trips(db, round_trips):
    ids = [n // 2 for n in range(ROWS)]
    # Some are spent once, to index the staged rows and to record the baseline and the rivals.
    assert cost_of_refusals(db, round_trips, "b", 0, -1, ids=ids, **UPSERT) <= 2 * REFUSED + 20
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS // 2


@pytest.mark.usefixtures("distant")
def test_refused_rows_cost_no_round_trip_each_where_partitions_are_created(db, round_trips):
    db.run(
        "CREATE TABLE p (id int, b int CHECK (b >= 0)) PARTITION BY LIST (id); "
        "CREATE TABLE p_old PARTITION OF p FOR VALUES IN (-1, 1)"
    )
    options = {"ids": [1] * ROWS, "create_partitions": "value"}
    assert cost_of_refusals(db, round_trips, "b", 0, -1, "p", **options) < REFUSED
    assert db.value("SELECT count(*) FROM p") == 1 + ROWS - REFUSED


def test_rows_that_a_policy_denies_cost_no_round_trip_each(db, round_trips):
    user = role(db, "ALL ON t")
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON t USING (true) WITH CHECK (b < 5)")
    assert cost_of_refusals(db, round_trips, "b", 0, 9, user=user) < REFUSED
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize("options", [{}, UPSERT, {"set": ["a = 'x'"]}])
@pytest.mark.parametrize(
    ("column", "good", "bad"), [("natural_number[]", [0], [-1]), ("jsonb[]", "{1}", "{x}")]
)
def test_a_row_refused_inside_an_array_costs_one_round_trip(db, round_trips, column, good, bad, options):
    db.run(f"ALTER TABLE t ADD items {column}")
    assert cost_of_refusals(db, round_trips, "items", good, bad, **SLOW, **options) < 2 * REFUSED
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize(
    ("revoked", "options"),
    [
        ("TEMP ON DATABASE {}", {}),
        ("USAGE ON LANGUAGE plpgsql", {}),
        ("USAGE ON LANGUAGE plpgsql", UPSERT),
        ("USAGE ON LANGUAGE plpgsql", {"set": ["a = 'x'"]}),
    ],
)
def test_a_refused_row_costs_one_round_trip_for_a_role_with_few_privileges(db, round_trips, revoked, options):
    db.run(f"REVOKE {revoked.format(db.name)} FROM PUBLIC")
    user = role(db, "ALL ON t")
    assert cost_of_refusals(db, round_trips, "b", 0, -1, user=user, **SLOW, **options) < 2 * REFUSED + 5
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


@pytest.mark.parametrize(
    ("change", "options"),
    [("DROP CONSTRAINT t_pkey", {}), ("ADD UNIQUE (a) DEFERRABLE", {"delete_when": "id = -5"})],
)
def test_refused_rows_of_any_merge_cost_no_round_trip_each(db, round_trips, change, options):
    db.run(f"ALTER TABLE t {change}")
    assert cost_of_refusals(db, round_trips, "b", 0, -1, key_field_names="id", **UPSERT, **options) < REFUSED
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


CONDITIONS = [lambda sql: {"where": [sql]}, lambda sql: {"delete_when": f"NOT ({sql})"} | UPSERT]


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize("options", [*CONDITIONS, lambda sql: {"where": [sql], "dryrun": True}])
def test_a_condition_spends_no_round_trip_for_each_schema(db, round_trips, options):
    db.run("CREATE TABLE m (id int PRIMARY KEY, b int, c int, d int, e int DEFAULT 1 + 1, f int, g int)")
    options, counts = options("4 / (id % 4) > 1"), []
    for count in (8, 24):
        db.run("TRUNCATE m")
        counts.append(round_trips(mixed_files(count), "m", max_bad_rows=-1, **options))
    assert counts[0] == counts[1]
    kept = [(n,) for n in range(48) if n % 4 in (1, 2) and "dryrun" not in options]
    assert db.rows("SELECT id FROM m ORDER BY 1") == kept


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize("options", CONDITIONS)
@pytest.mark.parametrize(
    ("field", "good", "bad", "sql"),
    [("b", 1, 0, "1 / b = 1"), ("doc", "1", "{", "doc = '1'"), ("a", "1", "x", "a::int = 1")],
)
def test_rows_that_fail_a_condition_cost_no_round_trip_each(db, round_trips, field, good, bad, sql, options):
    # A keyed load spends some once, to record the baseline and the rivals.
    most = 2 if "where" in options(sql) else 15
    assert cost_of_refusals(db, round_trips, field, good, bad, **options(sql)) <= most + 1
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize(("good", "bad"), [("{1}", "{x}"), ("{1}", "{true}")])
def test_a_row_that_fails_a_condition_costs_one_round_trip_with_no_loop(db, round_trips, good, bad):
    db.run("ALTER TABLE t ADD items jsonb[]; REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC")
    options = {"where": ["items[1]::int = 1"], "field_defs": "id,items jsonb[]"} | SLOW
    options["user"] = role(db, "ALL ON t")
    assert cost_of_refusals(db, round_trips, "items", good, bad, **options) < 2 * REFUSED
    assert db.value("SELECT count(*) FROM t") == 1 + ROWS - REFUSED


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize("options", [{}, UPSERT])
def test_foreign_keys_of_many_schemas_are_checked_without_triggers(db, round_trips, monkeypatch, options):
    monkeypatch.setattr("ybload.loader.write.foreign_keys.check.MIN_BYTES", 0)
    db.run("INSERT INTO t (id) VALUES (0)")
    columns = ", ".join(f"{name} serial" for name in "cdefg")
    db.run(f"""CREATE TABLE m (id int PRIMARY KEY, b int REFERENCES t, {columns},
        triggers text DEFAULT current_setting('session_replication_role'))""")
    counts = []
    for count in (4, 24):
        db.run("TRUNCATE m")
        counts.append(round_trips(mixed_files(count), "m", **options))
    assert counts[0] == counts[1]
    assert db.rows("SELECT triggers, count(*) FROM m GROUP BY 1") == [("replica", 48)]
    db.run("TRUNCATE m")
    round_trips(mixed_files(5, 2), "m", max_bad_rows=2, **options)
    assert db.rows("SELECT count(*), min(b) FROM m") == [(8, 0)]


@pytest.mark.usefixtures("distant")
def test_a_foreign_table_costs_no_round_trip_for_each_schema_or_refused_row(db, round_trips):
    columns = "id int, b int CHECK (b >= 0), c int, d int DEFAULT 1 + 1, e int, f int, g int"
    db.run(f"""CREATE EXTENSION postgres_fdw; CREATE TABLE remote ({columns});
        CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw
          OPTIONS (host '127.0.0.1', port '{db.server.port}', dbname '{db.name}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER s;
        CREATE FOREIGN TABLE m ({columns}) SERVER s OPTIONS (table_name 'remote')""")
    counts = [round_trips(mixed_files(count, count), "m", max_bad_rows=-1) for count in (8, 24)]
    assert counts[0] == counts[1]
    assert db.rows("SELECT count(*), count(d), min(b) FROM remote") == [(32, 32, 0)]


@pytest.mark.usefixtures("distant")
def test_refused_rows_cost_no_round_trip_each_in_a_callers_job_with_a_cycle(db):
    db.run("""CREATE TABLE x (id int PRIMARY KEY, other int, b int CHECK (b >= 0));
        CREATE TABLE y (LIKE x INCLUDING ALL, FOREIGN KEY (other) REFERENCES x DEFERRABLE);
        ALTER TABLE x ADD FOREIGN KEY (other) REFERENCES y DEFERRABLE""")
    counts = []
    for refused in (1, REFUSED):
        for name in "xy":
            ids = [*range(-refused, 0), 1, 2]
            parquet(f"{name}.parquet", {"id": ids, "other": [1] * len(ids), "b": ids})
        with Link(db.server.port) as link, psycopg.connect(db.uri, port=link.port, host="127.0.0.1") as own:
            own.execute("LOCK TABLE x, y")
            ybload.run_job(job_file("xy", max_bad_rows=-1), connection=own, log_level="OFF")
            assert own.execute("SELECT count(*) FROM x JOIN y USING (id)").fetchone() == (2,)
            own.rollback()
        counts.append(len(link.connections[0][1]))
    assert counts[0] == counts[1]


@pytest.mark.usefixtures("distant")
def test_a_role_without_temporary_tables_spends_no_round_trip_for_each_schema(db, round_trips):
    columns = ", ".join(f"{name} int DEFAULT 1 + 1" for name in "cdefg")
    db.run(f"CREATE TABLE m (id int, b int CHECK (b >= 0), {columns}, place serial)")
    db.run(f"REVOKE TEMP ON DATABASE {db.name} FROM PUBLIC")
    options = {"user": role(db, "INSERT ON m", "USAGE ON m_place_seq"), "max_bad_rows": -1} | SLOW
    counts = []
    for count, refused in ((8, 0), (24, 0), (23, 20)):
        db.run("TRUNCATE m")
        parquet(f"{count}/99.parquet", {"id": range(100, 2100), "b": [0] * 2000})
        counts.append(round_trips(mixed_files(count, refused), "m", **options))
        ids = [n for n in range(2 * count) if n % 2 == 0 or n > 2 * refused] + [*range(100, 2100)]
        assert db.value("SELECT array_agg(id ORDER BY place) FROM m") == ids
    assert counts[0] == counts[1] >= counts[2] - 2 * 20
    assert db.rows("SELECT c, d FROM m WHERE id IN (0, 2) ORDER BY id") == [(0, 0), (2, 1)]
