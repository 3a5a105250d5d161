from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.storage.harness import find
from ybload.errors import UsageError
from ybload.options.shared import StoreOptions
from ybload.redact import without_secrets
from ybload.storage import clouds
from ybload.storage.uris import parse

NONE = StoreOptions()


@given(st.text("aB3/+=:", min_size=1) | st.text("aB3@:", min_size=1) | st.text(min_size=1).map(quote))
def test_a_secret_in_a_uri_is_taken_out(secret):
    for uri in (f"s3://id:{secret}@bucket/a@b/x?.csv", f"s3://bucket/a@b/x?.csv?credential={secret}"):
        bucket, key = parse(uri, NONE)
        assert (bucket.name, key, bool(bucket.credential)) == ("bucket", "a@b/x?.csv", True)
        assert without_secrets(uri) == "s3://bucket/a@b/x?.csv"


def test_options_win_over_the_uri_and_that_over_the_file(tmp_path):
    config = tmp_path / "p"
    config.write_text("# note\nyb.file.endpoint=http\\://file\nregion: file\n\naws_session_token = a=\n")
    options = StoreOptions(object_store_provider_config=str(config), object_store_identity="option")
    bucket, _ = parse("s3://b/k?region=uri&identity=uri", options)
    assert (bucket.endpoint, bucket.region, bucket.identity, bucket.token) == (
        "http://file",
        "uri",
        "option",
        "a=",
    )


@pytest.mark.parametrize("line", ["hunter", "hunter==", "password=hunter"])
def test_a_wrong_line_is_not_shown(tmp_path, line):
    (tmp_path / "p").write_text(f"region=x\n{line}")
    with pytest.raises(UsageError, match="p, line 2") as raised:
        parse("s3://b", StoreOptions(object_store_provider_config="p"))
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("adl://account/x", "use abfss://"),
        ("hdfs://user:hunter@host/x", "hdfs:// is not supported"),
        ("s3://b/\udcff", "written in UTF-8"),
        ("s3:///x", "name of one bucket"),
        ("s3://id:hunter/x", "name of one bucket"),
        ("s3://b*/x", "name of one bucket"),
        ("s3://b/x?versionId=3", "parameter versionId is not one of"),
        ("abfss://c@one/x?identity=two", "another account"),
    ],
)
def test_refused_uris(uri, message):
    with pytest.raises(UsageError, match=message) as raised:
        parse(uri, NONE)
    assert "hunter" not in str(raised.value)


def test_a_missing_properties_file():
    with pytest.raises(UsageError, match="provider-config absent: No such file"):
        find("s3://b/x", object_store_provider_config="absent")


def built(uri):
    """The settings of a filesystem, which is built but asks nothing of any server."""
    return clouds.filesystem(parse(uri, NONE)[0]).__reduce__()[1][0]


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://b?identity=a", "Give both"),
        ("s3://a:b@b?endpoint=http://user:hunter@127.0.0.1", "takes an address"),
        ("s3://a:b@b?endpoint=ftp://127.0.0.1", "takes an address"),
        ("oss://b?region=cn-hangzhou", "needs a key"),
        ("oss://a:b@b", "needs --object-store-region"),
        ("gs://a:b@b", "takes an access token"),
        ("azure://c?credential=a2V5", "needs an account"),
    ],
)
def test_incomplete_settings(uri, message):
    with pytest.raises(UsageError, match=message) as raised:
        built(uri)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    "uri", ["oss://a:b@b?region=cn-hangzhou", "oss://a:b@b.oss-cn-hangzhou.aliyuncs.com"]
)
def test_alibaba_addresses(uri):
    settings = built(uri)
    assert settings["endpoint_override"] == "oss-cn-hangzhou.aliyuncs.com"
    assert settings["force_virtual_addressing"]


@pytest.mark.parametrize(
    "uri",
    [
        "abfss://c@acct.dfs.core.chinacloudapi.cn?credential=a2V5",
        "azure://c?credential=a2V5&endpoint=https://acct.blob.core.chinacloudapi.cn/",
    ],
)
def test_azure_addresses(uri):
    settings = built(uri)
    found = [settings[name] for name in ("account_name", "blob_storage_authority", "dfs_storage_authority")]
    assert found == ["acct", ".blob.core.chinacloudapi.cn", ".dfs.core.chinacloudapi.cn"]
