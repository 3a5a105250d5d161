from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

from tests.support.loading import load, parquet, refusal
from ybload.names import match_names


@pytest.mark.parametrize(
    ("name", "column"),
    [
        *((name, "order_id") for name in ("Order Id", "OrderID", "order-id", "Order.Id", " Order - Id ")),
        ("price $", "price_$"),
        ("PM2.5", "pm2_5"),
        ("Address 1", "address1"),
        ("Cafe\u0301 Name", "caf\u00e9_name"),
    ],
)
def test_case_and_word_separators_are_ignored(name, column):
    assert match_names(["other", name], [column]) == {column: [1]}


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("a+b", "a-b"),
        ("price $", "price %"),
        ("price %", "price"),
        ("_id", "id"),
        ("A-", "a"),
        ("t -5", "t_5"),
        ("q1_1", "q11"),
        ("-", "_"),
    ],
)
def test_marks_that_mean_something_count(name, column):
    assert not match_names([name], [column])


def test_the_closest_spelling_wins():
    assert match_names(["Order Id", "ORDER_ID"], ["order_id"]) == {"order_id": [1]}
    assert match_names(["ORDERID"], ["order_id", "orderid"]) == {"orderid": [0]}


def test_every_format_matches_alike(db):
    db.run("CREATE TABLE t (vendor_id int, order_id int)")
    data = {"Order Id": [1], "VendorID": [2]}
    Path("a.csv").write_text("Order Id,VendorID\n1,2\n")
    orc.write_table(pa.table(data), "a.orc")
    for source in ("a.csv", "a.orc", parquet("a.parquet", data)):
        load(db, source)
    assert db.rows("TABLE t") == [(2, 1)] * 3


def test_an_ambiguous_name_is_refused(db):
    db.run("CREATE TABLE t (order_id int, orderid int); CREATE TABLE u (order_id int)")
    assert "and another" in refusal(db, pa.table({"Order Id": [1]}))
    assert "all match column" in refusal(db, pa.table({"Order Id": [1], "order-id": [2]}), "u")


def test_separators_count_in_sql(db):
    db.run("CREATE TABLE t (a date, b date)")
    data = pa.table({"Current Date": ["2001-02-03"]})
    load(db, data, set=['a = "Current Date"::date', "b = current_date"])
    assert db.rows("SELECT a::text, b > '2020-01-01' FROM t") == [("2001-02-03", True)]


def test_a_new_table_keeps_fields_apart_that_differ_in_separators(db):
    load(db, [parquet("1.parquet", {"a-b": [1]}), parquet("2.parquet", {"ab": [2]})], create_table=True)
    assert db.rows('SELECT "a-b", ab FROM t') == [(1, None), (None, 2)]
