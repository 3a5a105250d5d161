import socket
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from tests.storage.harness import content, find
from tests.storage.proxy import proxied
from tests.support.stores import ACCOUNT, SECRET
from ybload.errors import SourceError
from ybload.options.shared import StoreOptions
from ybload.storage import stores


def listings(proxy):
    queries = [parse_qs(urlsplit(request.path).query) for request in proxy.requests]
    return [query for query in queries if "list-type" in query]


def test_only_the_fixed_prefix_is_listed(s3):
    for key in ("a/b/1.csv", "a/b/c/2.csv", "a/3.csv"):
        s3.put(key, "x")
    with proxied(s3) as proxy:
        assert [source.name for source in find(s3.uri("a/b/*.csv"), **proxy.options)] == [s3.uri("a/b/1.csv")]
    marks = ("_delta_log/", ".hoodie/", "schema/", "metadata/")
    prefixes = [query["prefix"][0] for query in listings(proxy)]
    assert all(prefix.startswith("a/b/") or prefix.endswith(marks) for prefix in prefixes)


def test_a_listing_goes_past_its_first_page_and_a_fault(s3):
    names = [s3.put(f"d/k={number}/x", "x") for number in range(7)]
    fault = [(503, {})]

    def three_a_page(request):
        request.path = request.path.replace("max-keys=1000", "max-keys=3")
        return fault.pop() if fault and "continuation-token" in request.path else None

    with proxied(s3) as proxy:
        proxy.fault = three_a_page
        assert [source.name for source in find(s3.uri("d"), **proxy.options)] == names
    assert not fault


def test_an_empty_object_that_marks_a_directory(store):
    if store.server.scheme == "gs":
        store.server.filesystem.create_dir(f"{store.bucket}/top/d")
    else:
        store.put("top/d", b"")
    name = store.put("top/d/x", "x")
    for key in ("top", "top/d", "top/d/", "top/*"):
        assert [source.name for source in find(store.uri(key), **store.options)] == [name]


def test_an_object_and_a_directory_of_one_name(s3):
    names = [s3.put("d", "x"), s3.put("d/x", "x")]
    assert [source.name for source in find(s3.uri(), **s3.options)] == names
    assert [source.name for source in find(s3.uri("d/"), **s3.options)] == names[1:]


@pytest.mark.parametrize("key", ["d", "d/*", "d//x"])
def test_a_key_that_pyarrow_cannot_open_is_not_passed_over(s3, key):
    import boto3

    endpoint = s3.options["object_store_endpoint"]
    keys = {"aws_access_key_id": ACCOUNT, "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
    client.put_object(Bucket=s3.bucket, Key="d//x", Body=b"x")
    s3.put("d/y", "y")
    with pytest.raises(SourceError, match="two slashes"):
        [content(source) for source in find(s3.uri(key), **s3.options)]


def test_other_schemes_for_s3(s3):
    name = s3.put("x", "data")
    [source] = find(name.replace("s3:", "s3a:"), name, name.replace("s3:", "S3:"), **s3.options)
    assert source.name == name
    assert content(*find(name.replace("s3:", "oss:"), **s3.options)) == b"data"


def test_other_schemes_for_azure(azure):
    names = [
        f"abfss://{azure.bucket}@{ACCOUNT}.dfs.core.windows.net/x",
        f"wasbs://{azure.bucket}@{ACCOUNT}.blob.core.windows.net/x",
        azure.put("x", "data"),
    ]
    assert [content(*find(name, **azure.options)) for name in names] == [b"data"] * 3
    assert len(find(*names, **azure.options)) == 1


def test_azure_keys_from_every_place(azure, tmp_path, monkeypatch):
    from azure.storage.blob import generate_container_sas

    name = azure.put("x", "data")
    endpoint = f"{azure.options['object_store_endpoint']}/{ACCOUNT}"
    expiry = datetime.now(UTC) + timedelta(days=1)
    token = generate_container_sas(ACCOUNT, azure.bucket, SECRET, permission="rl", expiry=expiry)
    (config := tmp_path / "store.properties").write_text(
        f"yb.file.endpoint={endpoint}\ncredential = {SECRET}"
    )
    found = [
        *find(name, object_store_provider_config=config),
        *find(name, object_store_endpoint=endpoint, object_store_credential=token),
        *find(f"{name}?{token}", object_store_endpoint=endpoint),
        *find(f"{name}?endpoint={endpoint}&credential={quote(SECRET)}"),
    ]
    text = f"AccountName={ACCOUNT};AccountKey={SECRET};BlobEndpoint={endpoint};"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert [(source.name, content(source)) for source in found + find(name)] == [(name, b"data")] * 5


def test_google_token_and_emulator_variable(gs, monkeypatch):
    name = gs.put("x", "data")
    with proxied(gs) as proxy:
        endpoint = proxy.options["object_store_endpoint"]
        assert content(*find(name, object_store_endpoint=endpoint, object_store_credential="t0k")) == b"data"
    assert {request.headers["Authorization"] for request in proxy.requests} == {"Bearer t0k"}
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{gs.server.port}")
    assert content(*find(name)) == b"data"


def test_the_region_that_s3_names_is_used(s3):
    moved = (301, {"x-amz-bucket-region": "eu-west-1"})
    with proxied(s3) as proxy:
        proxy.fault = lambda request: None if "/eu-west-1/" in request.headers["Authorization"] else moved
        assert content(*find(s3.put("x", "data"), **proxy.options)) == b"data"
        with pytest.raises(SourceError, match=r"(?s)eu-west-1.*--object-store-region"):
            find(s3.uri("x"), **proxy.options, object_store_region="us-west-2")


@pytest.mark.parametrize("key", ["", "x", "d/*"])
def test_a_wrong_bucket_is_not_a_missing_path(store, key):
    with pytest.raises(SourceError, match=r"bucket \w+://absent does not exist|Check the bucket"):
        find(f"{store.server.scheme}://absent/{key}", **store.options, ignore_missing_path=True)


@pytest.mark.parametrize("wrong", ["d3JvbmcgYnV0IHNlY3JldA==", "not base64!", "sv=2020-01-01&sig=wrongsig"])
def test_a_wrong_azure_key(azure, wrong):
    with pytest.raises(SourceError, match=r"(?s)Cannot reach azure://.*--object-store-credential") as raised:
        find(azure.uri("x"), **azure.options | {"object_store_credential": wrong})
    assert wrong[-8:] not in str(raised.value)


def test_a_refusal_is_not_retried(store):
    with proxied(store) as proxy:
        proxy.fault = lambda request: (403, {})
        with pytest.raises(SourceError, match="--object-store-credential"):
            find(store.uri("x"), **proxy.options, ignore_missing_path=True)
    assert len(proxy.requests) <= 2


def test_an_endpoint_that_refuses(s3, monkeypatch):
    monkeypatch.setattr(stores, "FIRST_RETRY_TIMEOUT", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"s3://id:{SECRET}@bucket/x?endpoint=http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(SourceError, match=r"(?s)reach s3://bucket/x: .*connect.*--object-store-endpoint"):
            find(uri)


def test_an_endpoint_that_is_silent(s3, monkeypatch):
    monkeypatch.setattr(stores, "FIRST_ANSWER_TIMEOUT", 0.2)
    monkeypatch.setattr(stores, "FIRST_RETRY_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(SourceError, match=r"no answer in 0\.2 seconds"):
            find(s3.uri("x"), **s3.options | {"object_store_endpoint": endpoint})


def test_locate_gives_a_place_to_write(store):
    options = StoreOptions(**store.options)
    filesystem, path = stores.locate(store.uri("out/"), options)
    with filesystem.open_output_stream(f"{path}/part") as file:
        file.write(b"data")
    assert store.get("out/part") == b"data"
    with pytest.raises(SourceError, match="does not exist"):
        stores.locate(f"{store.server.scheme}://absent/out", options)


def test_no_secret_survives_in_an_explanation():
    uri = "s3://AKIAEXAMPLE:very/secret@bucket/out"
    with pytest.raises(SourceError) as raised, stores.explaining("write", uri, StoreOptions()):
        raise OSError("AKIAEXAMPLE very/secret very%2Fsecret ?sig=abc&x")
    assert raised.value.message == "Cannot write s3://bucket/out: *** *** *** ?sig=***&x"
