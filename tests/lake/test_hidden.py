"""Files of a lake table whose metadata the load may not list."""

import io
import os
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.lake import test_iceberg
from tests.lake.delta_tables import append
from tests.storage.proxy import proxied
from tests.storage.test_lakes import find
from tests.support import iceberg
from tests.support.paimon import Paimon
from tests.support.stores import s3
from ybload.errors import SourceError

__all__ = ["s3"]

SPARK = "part-00000-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f-c000.snappy.parquet"


def delta_table():
    return append("d", {"id": [1], "day": [1]}, partition_by=["day"]), "day=1", "_delta_log"


def iceberg_table():
    iceberg.append(table := iceberg.new_table(test_iceberg.SALES), [{"id": 1, "city": "a"}])
    return iceberg.root_of(table), "data", "metadata"


def paimon_table():
    return Paimon("(id int, day int) PARTITIONED BY (day)", "(1, 1)").root, "day=1", "schema"


def only(prefix):
    """A policy that denies whatever lies outside a prefix."""
    return lambda request: None if prefix in unquote(request.path) else (403, {})


def deny_listing(monkeypatch, directory):
    """Permissions do not bind root, who may run the tests."""

    def listdir(path, real=os.listdir):
        if os.path.abspath(path) == os.path.abspath(directory):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)


@pytest.mark.parametrize(
    ("make", "renamed"),
    [
        (delta_table, False),
        (delta_table, True),
        (iceberg_table, False),
        (iceberg_table, True),
        (paimon_table, False),
    ],
)
def test_a_store_that_shows_only_the_data_files(s3, make, renamed):
    root, data, log = make()
    for file in (root / data).rglob("*.parquet"):
        s3.put(f"t/{(file.with_name('a.parquet') if renamed else file).relative_to(root)}", file.read_bytes())
    with proxied(s3) as proxy:
        proxy.fault = only(f"t/{data}")
        with pytest.raises(SourceError, match=f"permission to list {s3.uri('t/' + log)} is denied"):
            find(s3.uri(f"t/{data}"), **proxy.options)
        assert len(find(s3.uri(f"t/{data}"), plain_files=True, **proxy.options)) == 1


@pytest.mark.parametrize("make", [iceberg_table, paimon_table])
def test_a_directory_of_metadata_that_cannot_be_listed(monkeypatch, make):
    root, data, log = make()
    deny_listing(monkeypatch, root / log)
    with pytest.raises(SourceError, match=f"permission to list {root / log} is denied"):
        find(str(root / data))


def test_plain_files_beside_a_private_directory(monkeypatch):
    for name in ("metadata/secret", "data/a.csv", "in/a.parquet"):
        Path(name).parent.mkdir()
        Path(name).write_text("a\n1\n")
    deny_listing(monkeypatch, "metadata")
    assert len(find("data", "in")) == 2


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        ("data", ["a.parquet"]),
        ("t/day=1", ["a.parquet"]),
        ("t/day=1", [SPARK, "_SUCCESS"]),
        ("team/out", [f"day=1/{SPARK}"]),
    ],
)
def test_rights_to_one_prefix_of_plain_files_are_enough(s3, prefix, names):
    pq.write_table(pa.table({"a": [1]}), content := io.BytesIO())
    for name in names:
        s3.put(f"{prefix}/{name}", content.getvalue())
    with proxied(s3) as proxy:
        proxy.fault = only(prefix)
        assert len(find(s3.uri(prefix), **proxy.options)) == 1
