"""Finding a server and logging in to it."""

import os
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.faults.launcher import Launcher
from tests.support.database import ScratchServer, free_port
from tests.support.loading import parquet
from tests.support.programs import run
from ybload.options.shared import ConnectionOptions
from ybload.postgres.endpoint import open_endpoint, user_name

PASSWORD = "Hush@Hush/Hush?%:"


def certificate(folder, name, *options):
    key, path = folder / f"{name}.key", folder / f"{name}.crt"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    files = ["-subj", f"/CN={name}", "-keyout", key, "-out", path]
    subprocess.run([*request.split(), *files, *options], check=True, capture_output=True)
    return str(path)


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authorities")
    return {name: certificate(folder, name) for name in ("right", "wrong")}


@pytest.fixture(scope="module")
def server(tmp_path_factory, authorities):
    """Over TCP it demands TLS and a password. Its certificate names 127.0.0.1, and not localhost."""
    with ScratchServer(tmp_path_factory.mktemp("strict")) as server:
        signer = ["-CA", authorities["right"], "-CAkey", Path(authorities["right"]).with_suffix(".key")]
        certificate(server.data, "server", *signer, "-addext", "subjectAltName=IP:127.0.0.1")
        for path in server.data.glob("server.*"):
            os.chown(path, server.data.stat().st_uid, -1)
        (server.data / "pg_hba.conf").write_text(
            "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        server.run(f"CREATE ROLE bobr LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
        server.run("ALTER SYSTEM SET ssl = on")
        server.restart()
        yield server


@pytest.fixture(scope="module")
def launcher():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture
def ybload(db, launcher, tmp_path):
    """Loads one good row and one bad, and then looks everywhere for the password."""
    db.run("CREATE TABLE t (a int2)")
    parquet("in.parquet", {"a": [1, 2**20]})
    where = {"YBHOST": "127.0.0.1", "YBPORT": str(db.server.port), "YBDATABASE": db.name}
    usual = where | {"YBUSER": "bobr", "YBPASSWORD": PASSWORD, "HOME": str(tmp_path)}
    options = "-t t --max-bad-rows 1 --history -l load.log --logfile-log-level DEBUG in.parquet"
    yield lambda *args, **env: launcher.start(*options.split(), *args, env=usual | env)
    for path in tmp_path.iterdir():
        assert b"Hush" not in path.read_bytes(), path.read_text()
    if db.value("SELECT to_regclass('ybload.loads')"):
        assert "Hush" not in str(db.rows("TABLE ybload.load_records") + db.rows("TABLE ybload.files"))


def refused(process, text, code=1):
    process.ends(code, text)
    assert len([line for line in process.log.splitlines() if "INFO" not in line]) <= 4, process.log


def parameters(**options):
    with open_endpoint(ConnectionOptions(**options)) as endpoint:
        return [endpoint.parameters.get(key) for key in ("host", "port", "user", "dbname", "password")]


def test_options_win_over_the_uri_and_that_over_the_variables(monkeypatch):
    assert parameters() == [None] * 5
    for name, value in {"HOST": "h", "PORT": "1", "USER": "u", "DATABASE": "d", "PASSWORD": "p"}.items():
        monkeypatch.setenv(f"YB{name}", value)
    uri = "postgresql://u2:p%402@h2:2/d2"
    assert parameters() == ["h", "1", "u", "d", "p"]
    assert parameters(dbname="postgresql://h2/d2") == ["h2", "1", "u", "d2", "p"]
    assert parameters(dbname=uri) == ["h2", "2", "u2", "d2", "p@2"]
    assert parameters(dbname=uri, host="h3", port=3, username="u3", password="p3") == [
        "h3",
        "3",
        "u3",
        "d2",
        "p3",
    ]
    assert user_name(ConnectionOptions(dbname=uri)) == "u2"


def test_nothing_is_taken_from_a_uri_that_d_replaces(monkeypatch):
    monkeypatch.setenv("YBDATABASE", "postgresql://u:p@h:1/d")
    assert parameters() == ["h", "1", "u", "d", "p"]
    assert parameters(dbname="postgresql://h2/d2") == ["h2", None, None, "d2", None]


def test_ybload_variables_win_over_those_of_libpq(db, ybload):
    ybload(PGPORT=str(free_port()), PGUSER="nobody", PGDATABASE="none", PGPASSWORD="wrong").ends(0)
    ybload(YBUSER="", YBPASSWORD="", PGUSER="bobr", PGPASSWORD=PASSWORD).ends(0)
    assert db.rows("SELECT user_name, rows_loaded FROM ybload.loads") == [("bobr", 1)] * 2


def test_a_uri_with_a_password(db, ybload):
    uri = f"postgresql://bobr:{quote(PASSWORD, safe='')}@127.0.0.1:{db.server.port}/{db.name}"
    ybload("-d", uri, YBPASSWORD="wrong").ends(0, "load them with")
    ybload(YBDATABASE=uri, YBPASSWORD="").ends(0)
    refused(ybload("-d", uri.replace("Hush", "Hushed")), "password authentication failed")


def test_the_prompt_wins_over_the_variable(db, ybload):
    where = ["-h", "127.0.0.1", "-p", db.server.port, "-d", db.name, "-U", "bobr", "--disable-trust"]
    options = ["-W", "-t", "t", "--max-bad-rows", "1", "in.parquet"]
    done = run("ybload", *where, *options, stdin=f"{PASSWORD}\n", env={"YBPASSWORD": "wrong"})
    assert (done.code, "Password for user bobr: " in done.err, "Hush" in done.log) == (0, True, False)


def test_the_embedded_database_has_no_password_to_ask_for(ybload):
    refused(ybload("--embedded", "private", "-W"), "cannot be used with -W", code=2)


def test_a_verified_server(db, ybload, authorities):
    ybload("--cacert", authorities["right"]).ends(0)
    ybload("--secured", PGSSLROOTCERT=authorities["right"]).ends(0)
    ybload("--secured", SSL_CERT_FILE=authorities["right"]).ends(0)
    ybload("--secured", "-d", f"postgresql:///{db.name}?sslrootcert={authorities['right']}").ends(0)
    assert db.value("SELECT count(*) FROM t") == 4


def test_a_server_that_cannot_be_verified(db, ybload, authorities):
    refused(ybload("--secured"), "certificate verify failed")
    refused(
        ybload("--secured", "-d", f"postgresql:///{db.name}?sslmode=disable"), "certificate verify failed"
    )
    refused(ybload("--cacert", authorities["wrong"]), "certificate verify failed")
    refused(ybload("--cacert", authorities["right"], "-h", "localhost"), "does not match host name")
    refused(ybload("--cacert", "missing.crt"), "missing.crt")
    refused(ybload("--cacert", authorities["right"], "--disable-trust"), "give only one", code=2)
    assert db.rows("TABLE t") == []


def test_disable_trust_verifies_nothing(ybload, authorities):
    ybload("--disable-trust", "-h", "localhost", PGSSLROOTCERT=authorities["wrong"]).ends(0)


@pytest.mark.parametrize("flag", ["--secured", "--disable-trust"])
def test_tls_is_demanded_of_a_server_that_has_none(db, ybload, flag):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = ybload(flag, "-p", listener.getsockname()[1], PGGSSENCMODE="disable")
        with listener.accept()[0] as client:
            client.recv(8)
            client.sendall(b"N")
            refused(process, "SSL was required")


def test_a_parallel_load_over_tls(db, launcher, authorities):
    db.run("CREATE TABLE t (a int8, tcp inet DEFAULT inet_client_addr(), pid int DEFAULT pg_backend_pid())")
    source = parquet("in.parquet", {"a": range(600_000)}, row_group_size=20_000)
    uri = f"postgresql://bobr@127.0.0.1:{db.server.port}/{db.name}"
    options = ["-d", uri, "--cacert", authorities["right"], "--connections", 3, "-t", "t", source]
    small = {"loader.pipeline.scheduler.BATCH_BYTES": 200_000}
    launcher.start(*options, env={"YBPASSWORD": PASSWORD}, shared=True, constants=small).ends(0)
    found = db.rows("SELECT count(*), sum(a), bool_and(tcp IS NOT NULL), count(DISTINCT pid) > 1 FROM t")
    assert found == [(600_000, sum(range(600_000)), True, True)]


def test_each_refusal_has_one_clear_message(ybload):
    refused(ybload(YBPASSWORD="Hush"), 'password authentication failed for user "bobr"')
    refused(ybload(YBPASSWORD=""), "Give -W, or set YBPASSWORD")
    refused(ybload("-d", "nowhere"), 'database "nowhere" does not exist')
    refused(ybload("-p", free_port()), "Connection refused")
    refused(ybload(PGSSLMODE="disable"), "no encryption")
    refused(ybload(YBPORT="five"), "five")
    refused(ybload(YBPASSWORD="Hush\udcff"), "not UTF-8", code=2)


def test_a_server_that_never_answers(db, ybload):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        refused(ybload("-p", port, PGCONNECT_TIMEOUT="2"), f"127.0.0.1, port {port}")


MALFORMED = [
    "postgresql://bobr:Hush@Hush@127.0.0.1/d",
    "postgresql://bobr:Hush/Hush@127.0.0.1/d",
    "postgresql://bobr:Hush%Hush@127.0.0.1/d",
    "postgresql://bobr:Hush%ff@127.0.0.1/d",
    "postgresql://bobr:Hush@[::1/d",
    "postgresql:/bobr:Hush@127.0.0.1/d",
    "bobr:Hush@127.0.0.1/d",
    "jdbc:postgresql://127.0.0.1/d?password=Hush",
    "postgresql://127.0.0.1/d&password=Hush",
    "postgresql://127.0.0.1/d?user=bobr;password=Hush",
    "postgresql://127.0.0.1/d?password=Hush&Hush",
    "dbname=d;Password=Hush",
    "password=Hush Hush",
]


def test_a_malformed_uri_is_never_quoted(ybload):
    for text in MALFORMED:
        refused(ybload("-d", text), "postgresql://USER:PASSWORD@HOST:PORT/NAME", code=2)
    refused(ybload("-h", "postgresql://bobr:Hush@127.0.0.1/d"), "goes with -d", code=2)
    ybload("postgresql://bobr:Hush@127.0.0.1/d").ends(2)
