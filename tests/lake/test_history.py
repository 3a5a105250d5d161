"""History and --skip-loaded on a lake table."""

import pyarrow as pa
import pytest

from tests.lake import test_iceberg
from tests.lake.delta_tables import (
    MAPPED,
    VECTORS,
    alter,
    append,
    commit,
    delete_by_vector,
    file_path,
    library_rows,
    live_files,
    opened,
)
from tests.support import iceberg
from tests.support.loading import load, refusal
from tests.support.paimon import Paimon


@pytest.fixture
def table(db):
    db.run("CREATE TABLE t (id int, day int)")
    append("d", {"id": [1, 2, 3], "day": [1, 1, 1]}, partition_by=["day"], configuration=VECTORS)
    return append("d", {"id": [4, 5], "day": [1, 2]})


def ids(db):
    return sorted(id for (id,) in db.rows("SELECT id FROM t"))


def test_appends_are_loaded_once_and_each_load_records_its_snapshot(db, table):
    delete_by_vector(table, live_files(table)[0], [0])
    load(db, table, skip_loaded=True)
    append(table, {"id": [6], "day": [1]})
    assert [load(db, table, skip_loaded=True).result.rows_read for _ in range(2)] == [1, 0]
    assert ids(db) == [2, 3, 4, 5, 6]
    assert db.rows("SELECT snapshots FROM ybload.loads ORDER BY id") == [
        ({str(table): n},) for n in (2, 3, 3)
    ]


CHANGES = {
    "delete": lambda table: opened(table).delete("id = 2"),
    "delete of a partition": lambda table: opened(table).delete("day = 2"),
    "delete of all": lambda table: opened(table).delete(),
    "deletion vector": lambda table: delete_by_vector(table, live_files(table)[0], [1]),
    "update": lambda table: opened(table).update({"id": "9"}, predicate="id = 5"),
    "compaction": lambda table: opened(table).optimize.compact(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_other_change_fails_and_names_sync(db, table, change):
    load(db, table, skip_loaded=True)
    CHANGES[change](table)
    assert "give --sync" in refusal(db, table, skip_loaded=True)
    assert ids(db) == [1, 2, 3, 4, 5]
    load(db, table, sync=True, allow_empty=True)
    assert ids(db) == sorted(row["id"] for row in library_rows(table))


def test_a_sync_sees_a_change_of_schema_alone(db):
    def swap(fields):
        fields["a"]["name"], fields["b"]["name"] = "b", "a"

    table = append("d", {"a": [1], "b": [2]}, configuration=MAPPED)
    load(db, table, sync=True, create_table=True)
    assert load(db, table, sync=True).result.rows_read == 0
    alter(table, swap)
    load(db, table, sync=True)
    assert db.rows("SELECT a, b FROM t") == [(2, 1)]


def test_a_deletion_vector_of_other_rows_is_a_change(db, table):
    delete_by_vector(table, live_files(table)[0], [0])
    load(db, table, skip_loaded=True)
    delete_by_vector(table, live_files(table)[0], [1])
    assert "other live rows" in refusal(db, table, skip_loaded=True, allow_removed_files=True)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("part", "options"), [("day=3", {}), ("", {"where": "day = 3"})])
def test_a_change_outside_the_chosen_partition_fails_too(db, table, change, part, options):
    load(db, table, skip_loaded=True)
    CHANGES[change](table)
    append(table, {"id": [5], "day": [3]})
    assert "give --sync" in refusal(db, table / part, skip_loaded=True, **options)


def test_the_removal_of_a_file_outside_the_directory_is_noticed(db, table):
    add = live_files(append("other", {"id": [7]}))[0]
    add |= {"path": file_path("other", add).as_uri(), "partitionValues": {"day": "3"}}
    commit(table, {"add": add})
    load(db, table, skip_loaded=True)
    commit(table, {"remove": {"path": add["path"], "dataChange": True}})
    assert "--sync" in refusal(db, table, skip_loaded=True)


def test_files_that_were_loaded_as_plain_files_count_as_loaded(db, table):
    load(db, table, skip_loaded=True, plain_files=True)
    append(table, {"id": [6], "day": [2]})
    load(db, table, skip_loaded=True)
    assert ids(db) == [1, 2, 3, 4, 5, 6]


def test_an_empty_table_that_gets_rows(db, table):
    opened(table).delete()
    load(db, table, skip_loaded=True)
    append(table, {"id": [6], "day": [2]})
    load(db, table, skip_loaded=True)
    assert ids(db) == [6]


def test_the_advice_after_a_partial_load_keeps_to_its_snapshot(db, table):
    db.run("ALTER TABLE t ADD CHECK (id <> 5)")
    assert "--snapshot 1 --only-rows" in refusal(db, table, rows_per_transaction=2, code=3)


@pytest.mark.parametrize("options", [{}, {"partition_by": ["day"]}])
def test_a_compaction_is_noticed_when_the_shell_names_each_file(db, options):
    def files():
        return sorted(table.glob("**/part-*.parquet"))

    for number in (1, 2):
        table = append("d", {"id": [number], "day": [1]}, **options)
    load(db, files(), skip_loaded=True, create_table=True)
    opened(table).optimize.compact()
    opened(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "--sync" in refusal(db, files(), skip_loaded=True)
    load(db, files(), sync=True)
    assert ids(db) == [1, 2]


def test_partitions_are_loaded_one_at_a_time_while_no_loaded_file_changes(db, table):
    load(db, table / "day=2", skip_loaded=True)
    opened(table).update({"id": "3"}, predicate="id = 3")
    load(db, table / "day=1", skip_loaded=True)
    opened(table).delete("day = 2")
    append(table, {"id": [6], "day": [3]})
    assert "no longer live" in refusal(db, table / "day=3", skip_loaded=True)
    load(db, table / "day=3", skip_loaded=True, allow_removed_files=True)
    assert ids(db) == [1, 2, 3, 4, 5, 6]


def test_equal_files_of_one_table_all_load(db, table):
    for _ in range(2):
        load(db, append(table, {"id": [6], "day": [3]}), skip_loaded=True)
    assert ids(db) == [1, 2, 3, 4, 5, 6, 6]
    assert "whole directory has moved" in refusal(db, table.rename("moved"), skip_loaded=True)


def test_a_row_that_is_deleted_and_inserted_into_another_partition(db, table):
    load(db, table / "day=1", skip_loaded=True)
    opened(table).delete("id = 2")
    append(table, {"id": [2], "day": [3]})
    assert "give --sync" in refusal(db, table / "day=3", skip_loaded=True)


def test_a_row_that_moves_between_icebergs_partitions(db):
    def directory(city):
        return iceberg.root_of(lake) / f"data/city={city}"

    lake = iceberg.new_table(test_iceberg.SALES)
    with lake.update_spec() as spec:
        spec.add_identity("city")
    for number, city in enumerate("abc"):
        iceberg.append(lake, [{"id": number, "city": city}])
        load(db, directory(city), skip_loaded=True, create_table=True)
    lake.overwrite(pa.Table.from_pylist([{"id": 1, "city": "d"}], test_iceberg.SALES), "id = 1")
    assert "give --sync" in refusal(db, directory("d"), skip_loaded=True)


def test_a_row_that_a_delete_file_and_an_insert_move_between_icebergs_partitions(db):
    lake = iceberg.new_table(test_iceberg.SALES)
    with lake.update_spec() as spec:
        spec.add_identity("city")
    iceberg.append(lake, [{"id": 1, "city": "a"}, {"id": 2, "city": "a"}])
    load(db, iceberg.root_of(lake) / "data/city=a", skip_loaded=True, create_table=True)
    iceberg.delete_equal(lake, {"id": [1]}, iceberg.data_files(lake)[0])
    iceberg.append(lake, [{"id": 1, "city": "b"}])
    assert "give --sync" in refusal(db, iceberg.root_of(lake) / "data/city=b", skip_loaded=True)


def test_a_row_that_moves_between_paimons_partitions(db):
    lake = Paimon("(id int, day int) PARTITIONED BY (day)")
    lake.sql("INSERT INTO sales VALUES (1, 1), (2, 1)")
    load(db, f"{lake.root}/day=1", skip_loaded=True, create_table=True)
    lake.sql("INSERT OVERWRITE sales VALUES (1, 1), (2, 2)")
    assert "give --sync" in refusal(db, f"{lake.root}/day=2", skip_loaded=True)
