"""Each round trip costs a distant server's whole delay, so their number is part of the product."""

import pytest

from bench.link import Link
from tests.support.loading import load, parquet
from ybload.history import record
from ybload.loader.write import copier


@pytest.fixture
def round_trips(db, monkeypatch):
    """Run a load, and count its round trips from the first message on."""
    # On a slow machine, progress would be published meanwhile, over a connection that nothing waits for.
    monkeypatch.setattr(record, "POLL_SECONDS", 3600)
    db.run(
        "CREATE TABLE t (id bigint PRIMARY KEY, a text, b int CHECK (b >= 0)); CREATE TABLE other (LIKE t)"
    )
    load(db, parquet("other.parquet", {"id": [1]}), "other", history=True)

    def count(source, **options):
        with Link(db.server.port) as link:
            uri = f"postgresql://{db.parameters['user']}@127.0.0.1:{link.port}/{db.name}"
            load(db, source, dbname=uri, **options)
        return len(link.round_trips)

    return count


@pytest.mark.parametrize(
    ("options", "most"),
    [({}, 10), ({"skip_loaded": True}, 20), ({"write_op": "upsert"}, 20), ({"sync": True}, 36)],
)
def test_a_small_load_takes_few_round_trips(db, round_trips, options, most):
    assert round_trips(parquet("a.parquet", {"id": [1, 2], "a": ["x", "y"]}), **options) <= most
    assert db.value("SELECT count(*) FROM t") == 2


def test_no_round_trip_is_spent_for_each_file(db, round_trips):
    files = [parquet(f"many/{n}.parquet", {"id": [n]}) for n in range(30)]
    assert round_trips("many", skip_loaded=True) <= 20
    for file in files:
        file.chmod(0o640)
    assert round_trips("many", skip_loaded=True) <= 20
    assert db.value("SELECT count(*) FROM t") == 30


def test_no_round_trip_is_spent_for_a_change_of_schema(db, round_trips):
    fields = [{"a": ["x"]}, {"b": [1]}, {"b": [1.0], "a": ["x"]}]
    for n in range(30):
        parquet(f"many/{n:02}.parquet", fields[n % 3] | {"id": [n]})
    assert round_trips("many") <= 10
    assert db.rows("SELECT count(*), count(a), sum(b) FROM t") == [(30, 20, 20)]


@pytest.mark.parametrize("options", [{}, {"set": ["a = 'x'"]}, {"write_op": "upsert"}])
def test_a_refused_row_costs_at_most_two_round_trips(db, round_trips, monkeypatch, options):
    monkeypatch.setattr(copier, "DISTANT_SECONDS", 0)
    counts = []
    for bad in (0, -1):
        db.run("TRUNCATE t; INSERT INTO t VALUES (-1)")
        values = [0 if n % 100 else bad for n in range(1000)]
        source = parquet(f"rows{bad}.parquet", {"id": range(1000), "b": values})
        counts.append(round_trips(source, max_bad_rows=-1, **options))
    assert db.value("SELECT count(*) FROM t") == 991
    assert counts[1] - counts[0] <= 2 * 10
