import pytest

from ybload.redact import conninfo_without_secrets, redact, without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("not postgresql://ann:a/b@c@host/db here", "not postgresql://ann:***@host/db here"),
        ("not 'postgresql:///db?password=hunter2&port=1'", "not 'postgresql:///db?password=***&port=1'"),
        ("GET /key?sv=1&Sig=abc%3D failed", "GET /key?sv=1&Sig=*** failed"),
        ("key k/1 or k%2F1", "key *** or ***"),
        ("s3://bucket/a@b.csv", "s3://bucket/a@b.csv"),
    ],
)
def test_secrets_in_a_message_become_stars(text, shown):
    assert redact(text, ["k/1", None, ""]) == shown


def test_a_uri_loses_its_secrets_and_a_path_nothing():
    assert without_secrets("s3://id:a/b@bucket/x?.csv?token=t") == "s3://bucket/x?.csv"
    assert without_secrets("a:b@c?d=e") == "a:b@c?d=e"


def test_a_connection_string_is_rebuilt_without_its_password():
    assert conninfo_without_secrets("dbname=db password='a b' port=1") == "postgresql:///db?port=1"
    assert conninfo_without_secrets("postgresql://ann:a@b@host/db") is None
