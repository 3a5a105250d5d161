"""Loading from http:// and https:// URLs, all on loopback."""

import gzip
from pathlib import Path

import pytest

from tests.support.loading import load, parquet, refusal, try_load
from tests.support.web import Page, WebServer, make_certificate
from ybload.storage import remote, store_errors
from ybload.storage.web import client, files
from ybload.storage.web.urls import Url

CSV = b"id\n" + b"".join(b"%d\n" % number for number in range(1, 2001))
ALL = [(2000, 2001000)]
ZIPPED = {"Content-Encoding": "gzip"}
SIGNED = "X-Amz-Credential=hush&X-Amz-Date=1&X-Amz-Signature=hush"


@pytest.fixture(autouse=True)
def _small_requests_and_no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(files, "HEAD_BYTES", 1000)
    monkeypatch.setattr(remote, "REQUEST_BYTES", 4000)
    monkeypatch.setattr(files, "FIRST_RETRY_TIMEOUT", 0)
    monkeypatch.setattr(store_errors, "RETRY_TIMEOUT", 0)
    yield
    client._opener.cache_clear()


@pytest.fixture
def db(module_db):
    module_db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id int)")
    return module_db


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


def totals(db):
    return db.rows("SELECT count(*), sum(id) FROM t")


@pytest.mark.parametrize("ranges", [True, False])
def test_every_format_loads_with_or_without_ranges(db, web, ranges):
    bodies = {
        "/a b.csv": CSV,
        "/download": parquet("a.parquet", {"id": range(1, 2001)}).read_bytes(),
        "/a.jsonl.gz": gzip.compress(b"".join(b'{"id":%d}\n' % number for number in range(1, 2001))),
        "/empty.csv": b"",
    }
    for path, body in bodies.items():
        web.serve(path.replace(" ", "%20"), body, ranges=ranges)
    load(db, [f"{web.url}{path}?v=1.2" for path in bodies])
    assert totals(db) == [(6000, 3 * 2001000)]
    assert len(web.requests) > 8 if ranges else len(web.requests) == 4


@pytest.mark.parametrize(
    ("path", "body", "options"),
    [
        ("/a.csv", CSV, {"ranges": False, "chunked": True}),
        ("/a.csv", CSV, {"headers": {"ETag": 'W/"1"'}}),
        ("/a.csv", CSV, {"headers": {"ETag": None, "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}}),
        ("/a.csv", gzip.compress(CSV), {"headers": ZIPPED}),
        ("/a.csv.gz", gzip.compress(CSV), {"headers": ZIPPED}),
        ("/a.csv.gz", gzip.compress(gzip.compress(CSV)), {"headers": ZIPPED, "ranges": False}),
    ],
    ids=["chunked", "weak tag", "time alone", "encoded", "gz as its encoding", "gz encoded again"],
)
def test_the_content_is_the_same_however_it_is_sent(db, web, path, body, options):
    load(db, web.serve(path, body, **options))
    assert totals(db) == ALL


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (Page(CSV, ranges=False, cut=5), "ended before all its data"),
        (Page(CSV, ranges=False, chunked=True, cut=5), "ended before all its data"),
        (Page(CSV, then=Page(CSV, cut=5)), "ended before all its data"),
        (Page(gzip.compress(CSV)[:-9], headers=ZIPPED), "cut off or damaged"),
        (Page(CSV, ranges=False, headers={"Content-Length": None}), "does not say where it ends"),
        (Page(CSV, then=Page(CSV.replace(b"7", b"8"))), "changed during the load"),
        (Page(CSV, then=Page(status=404)), "was removed during the load"),
        (Page(CSV, then=Page(CSV, ranges=False)), "other bytes than were asked for"),
        (Page(CSV, headers={"Content-Encoding": "br"}), "the encoding br"),
        (Page(b"<!DOCTYPE html>\n1\n"), "it is a web page"),
        (Page(status=403), "403 Forbidden"),
        (Page(status=302, headers={"Location": "/a.csv?hush"}), "redirects more than 10 times"),
        (Page(status=302, headers={"Location": "file:///no-such-file"}), "no http:// or https:// URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_transfer_loads_nothing(db, web, page, message):
    web.pages["/a.csv"] = page
    error = refusal(db, f"{web.url}/a.csv?{SIGNED}", max_bad_rows=-1, ignore_missing_path=True)
    assert message in error and "hush" not in error
    assert totals(db) == [(0, None)]


def test_a_range_is_tried_again(db, web, monkeypatch):
    monkeypatch.setattr(store_errors, "RETRY_TIMEOUT", 60)
    load(db, web.serve("/a.csv", CSV, then=Page(status=503, then=Page(CSV, cut=5, then=Page(CSV)))))
    assert totals(db) == ALL


def test_a_missing_file_may_be_ignored(db, web):
    assert "404 Not Found" in refusal(db, f"{web.url}/a.csv")
    assert load(db, f"{web.url}/a.csv", ignore_missing_path=True).result.rows_read == 0


def test_a_password_follows_a_redirect_only_on_its_own_server(db, web):
    with WebServer() as other:
        web.serve("/first", status=301, headers={"Location": "second"})
        web.serve("/second", status=307, headers={"Location": other.serve("/a.csv", CSV)})
        load(db, web.url.replace("//", "//me:p%40ss@") + "/first?token=hush")
    assert totals(db) == ALL
    assert {headers["Authorization"] for _, headers in web.requests} == {"Basic bWU6cEBzcw=="}
    assert {(path, headers["Authorization"]) for path, headers in other.requests} == {("/a.csv", None)}


def test_tls_is_verified_and_never_left(db, web, tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path / "server.pem")
    with WebServer(certificate) as secure:
        url = secure.serve("/a.csv", CSV)
        assert "certificate is not trusted" in refusal(db, url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        client._opener.cache_clear()
        assert "mismatch" in refusal(db, url.replace("127.0.0.1", "localhost"))
        leaves = secure.serve("/leaves", status=302, headers={"Location": web.serve("/a.csv", CSV)})
        assert "not encrypted" in refusal(db, leaves)
        load(db, url)
    assert totals(db) == ALL and not web.requests


def test_secrets_are_not_logged_or_stored(db, web):
    url = web.serve("/a.csv", CSV + b"x\n").replace("//", "//hush:hush@") + f"?odd=hush&hush&{SIGNED}"
    run = load(db, url, history=True, max_bad_rows=1, logfile_log_level="DEBUG")
    [bad] = Path().glob("a.csv*.bad")
    stored = db.rows("SELECT files::text, loads::text FROM ybload.files, ybload.loads")
    assert "/a.csv" in str(stored)
    assert "hush" not in f"{run.events} {run.result} {stored} {bad} {bad.read_text()}"


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("signature", [SIGNED, "token=hush"])
def test_skip_loaded_knows_a_file_under_a_new_signature(db, web, ranges, signature):
    url = web.serve("/export", CSV, ranges=ranges)
    web.serve(f"/export?day=2&{signature}2", CSV.replace(b"7", b"9"), ranges=ranges)
    queries = [f"day=1&{signature}1", f"{signature}2&day=1", f"day=2&{signature}2"]
    assert [load(db, f"{url}?{query}", skip_loaded=True).result.rows_read for query in queries] == [
        2000,
        0,
        2000,
    ]
    web.serve("/export", CSV.replace(b"7", b"8"), ranges=ranges)
    assert "has changed" in refusal(db, f"{url}?{queries[0]}", skip_loaded=True)


@pytest.mark.parametrize("ranges", [True, False])
def test_an_unknown_signature_does_not_double_the_rows(db, web, ranges):
    url = web.serve("/export", CSV, ranges=ranges)
    load(db, f"{url}?ticket=hush1", skip_loaded=True)
    assert load(db, f"{url}?ticket=hush1", skip_loaded=True).result.rows_read == 0
    for content in (CSV, CSV.replace(b"7", b"8")):
        web.serve("/export", content, ranges=ranges)
        for query in ("?ticket=hush2", "?k=hush&e=1", ""):
            message = refusal(db, url + query, skip_loaded=True)
            assert "another query" in message and "hush" not in message
    assert totals(db) == ALL
    queries = ["ticket=2#b", "ticket=3#b", "day=1&ticket=4", "day=2&ticket=5"]
    rows = [
        load(db, f"{url}?{query}", skip_loaded=True, allow_equal_files=True).result.rows_read
        for query in queries
    ]
    assert rows == [2000, 0, 2000, 2000]
    web.serve("/export", CSV, ranges=ranges)
    assert "has changed" in refusal(db, f"{url}?ticket=6#b", skip_loaded=True)


def test_urls_that_may_be_one_file_or_two_need_labels(db, web):
    one, two = (web.serve(f"/get?token={number}", b"id\n%d\n" % number) for number in (1, 2))
    assert "one file or two" in refusal(db, [one, two])
    load(db, [f"{one}#a", f"{two}#b"])
    assert totals(db) == [(2, 3)]


@pytest.mark.parametrize(
    "query",
    [
        SIGNED,
        "X-Goog-Algorithm=a&X-Goog-Expires=1&X-Goog-Signature=s",
        "AWSAccessKeyId=a&Expires=1&Signature=s",
        "Policy=p&Signature=s&Key-Pair-Id=k",
        "sp=r&st=1&se=2&spr=https&sv=2022-11-02&sr=b&sig=s",
    ],
)
def test_a_clouds_signature_is_no_part_of_the_name(query):
    url = Url.parse(f"HTTPS://me:pw@Files.example:443/a.csv?{query}")
    assert (url.name, url.name_is_certain) == ("https://files.example/a.csv", True)
    assert Url.parse(f"https://files.example/a.csv?{query}&versionId=2").name != url.name


def test_a_row_names_its_url_without_the_secrets(db, web):
    db.run("ALTER TABLE t ADD _source_file text")
    url = web.serve("/a.csv?token=hush", b"id\n1\n")
    load(db, url.replace("://", "://me:hush@"))
    stored = db.value("SELECT _source_file FROM t")
    assert "/a.csv" in stored and "hush" not in stored


def test_a_malformed_url_is_not_shown(db):
    error = try_load(db, "https://me:hush/hush@127.0.0.1/a.csv").error
    assert error.exit_code == 2 and "hush" not in str(error)


@pytest.mark.parametrize("ranges", [True, False])
def test_sync_follows_a_url(db, web, ranges):
    for signature, body in enumerate([CSV + b"0\n", CSV, CSV]):
        load(db, web.serve("/a.csv", body, ranges=ranges) + f"?{SIGNED}{signature}", sync=True)
    assert totals(db) == ALL
