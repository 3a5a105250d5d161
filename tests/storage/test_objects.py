import io
import pickle
import random
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.storage.harness import content, find
from tests.storage.proxy import CUT, proxied
from tests.support.stores import SECRET
from ybload.errors import SourceError
from ybload.storage import objects, remote, store_errors

DATA = random.Random(1).randbytes(10_000)


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(objects, "SMALL_BYTES", 100)
    monkeypatch.setattr(remote, "REQUEST_BYTES", 1500)


def test_ranges_join_up(store, small_ranges):
    [source] = find(store.put("x", DATA), **store.options)
    assert content(source) == DATA
    with source.open_file() as file:
        assert file.size() == len(DATA)
        for start, size in [(0, 0), (1, 1500), (1499, 3002), (9990, 50), (10_000, 1)]:
            assert file.read_at(size, start) == DATA[start : start + size]


def test_an_empty_object(store):
    [source] = find(store.put("x", b""), **store.options)
    assert (source.size, source.head(4), content(source)) == (0, b"", b"")


def test_a_compressed_object_is_given_as_stored(store):
    stored = pa.compress(DATA, "gzip", asbytes=True)
    [source] = find(store.put("x.gz", stored), **store.options)
    assert content(source) == stored


def test_only_the_wanted_column_is_fetched(s3):
    table = pa.table({"wide": [random.Random(2).randbytes(2 << 20)], "id": [7]})
    pq.write_table(table, file := io.BytesIO(), write_statistics=False)
    with proxied(s3) as proxy:
        [source] = find(s3.put("x.parquet", file.getvalue()), **proxy.options)
        assert pq.ParquetFile(source.open_file(), pre_buffer=True).read(["id"])["id"].to_pylist() == [7]
    ranges = [
        request.range.removeprefix("bytes=").split("-") for request in proxy.requests if request.wants_content
    ]
    assert sum(int(last) - int(first) for first, last in ranges) < 100_000


def test_a_small_object_is_fetched_once_while_there_is_room(s3, monkeypatch):
    monkeypatch.setattr(objects, "CACHE_BYTES", 15_000)
    with proxied(s3) as proxy:
        first, second = find(s3.put("a", DATA), s3.put("b", DATA), **proxy.options)
        assert (first.head(4), first.open_file().read(), content(first)) == (DATA[:4], DATA, DATA)
        assert sum(request.wants_content for request in proxy.requests) == 1
        assert content(second) == content(first) == DATA
        assert sum(request.wants_content for request in proxy.requests) == 3


@pytest.mark.parametrize("fault", [CUT, (503, {})], ids=["cut", "busy"])
@pytest.mark.parametrize("store", ["s3", "azure"], indirect=True)
def test_a_fault_in_the_middle_passes(store, small_ranges, fault):
    with proxied(store) as proxy:
        [source] = find(store.put("x", DATA), **proxy.options)
        plan = iter([None, None, fault, None, fault])
        proxy.fault = lambda request: next(plan, None) if request.wants_content else None
        assert content(source) == DATA
        assert list(plan) == []


@pytest.mark.parametrize("fault", [CUT, (503, {})], ids=["cut", "busy"])
def test_a_fault_of_google_passes(gs, fault):
    """Not by ranges: pyarrow would then hold the GIL while it waits for the proxy, which needs it."""
    with proxied(gs) as proxy:
        [source] = find(gs.put("x", DATA), **proxy.options)
        plan = [fault]
        proxy.fault = lambda request: plan.pop() if plan and request.wants_content else None
        assert content(source) == DATA
        assert not plan


def test_an_object_of_several_real_ranges(store):
    data = DATA * 1800
    [source] = find(store.put("x", data), **store.options)
    assert source.head(4) == data[:4]
    assert content(source) == data


def test_a_fault_that_stays_fails_every_later_read(s3, small_ranges, monkeypatch):
    monkeypatch.setattr(store_errors, "RETRY_TIMEOUT", 0.2)
    with proxied(s3) as proxy:
        [source] = find(s3.put("x", DATA), **proxy.options)
        proxy.fault = lambda request: (500, {}) if request.range == "bytes=3000-4499" else None
        stream = source.open_stream()
        assert stream.read(3000) == DATA[:3000]
        for _ in range(2):
            with pytest.raises(SourceError, match=f"Cannot read {source.name}"):
                stream.read(1)


@pytest.mark.parametrize("new", [DATA[::-1], DATA[:10], DATA * 2], ids=["same size", "shorter", "longer"])
def test_a_replaced_object_gives_no_new_bytes(store, small_ranges, new):
    [source] = find(store.put("x", DATA), **store.options)
    file = source.open_file()
    assert file.read(1000) == DATA[:1000]
    on_a_worker = pickle.loads(pickle.dumps(source))
    store.put("x", new)
    for read in (lambda: file.read(1000), lambda: content(on_a_worker)):
        with pytest.raises(SourceError, match="x changed during the load"):
            read()


def test_a_removed_object(store):
    [source] = find(store.put("x", DATA), **store.options)
    store.server.filesystem.delete_file(f"{store.bucket}/x")
    with pytest.raises(SourceError, match="x was removed during the load"):
        source.head(4)


def test_the_stamp_shows_a_rewrite_within_one_second(store):
    stamps = [find(store.put("x", text), **store.options)[0].stamp for text in ("one", "two")]
    assert stamps[0] != stamps[1] == find(store.uri(), **store.options)[0].stamp


def test_an_older_object_has_its_stamp_from_the_listing(store, monkeypatch):
    store.put("x", "one")
    monkeypatch.setattr(objects, "FRESH_SECONDS", -60)
    with proxied(store) as proxy:
        [listed], [named] = (find(store.uri(key), **proxy.options) for key in ("", "x"))
        proxy.requests.clear()
        assert listed.stamp == named.stamp
        assert not proxy.requests
    assert int(listed.stamp.removeprefix("3:")) == pytest.approx(time.time(), abs=600)


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        ("s3", ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")),
        ("azure", (None, "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY")),
    ],
)
def test_secrets_from_the_environment_are_not_pickled(request, monkeypatch, name, variables):
    store = request.getfixturevalue(name)
    options = {}
    for variable, (option, value) in zip(variables, store.options.items(), strict=True):
        if variable:
            monkeypatch.setenv(variable, value)
        else:
            options[option] = value
    [source] = find(store.put("x", DATA), **options)
    assert source.head(4) == DATA[:4]
    pickled = pickle.dumps(source)
    assert SECRET.encode() not in pickled
    assert len(pickled) < 1000
    assert content(pickle.loads(pickled)) == DATA


def test_secrets_from_options_reach_workers_but_no_repr(azure):
    [source] = find(azure.put("x", DATA), **azure.options)
    assert SECRET not in repr(source) + repr(vars(source))
    assert content(pickle.loads(pickle.dumps(source))) == DATA
