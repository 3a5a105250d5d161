"""Object stores on loopback: moto for S3, Azurite for Azure, gcp-storage-emulator for Google.

A test module imports the fixtures that it uses. Other programs use `with running("s3", directory) as server`.
"""

import base64
import itertools
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest
from pyarrow import fs

from tests.support.database import free_port, listening
from tests.support.programs import SCRIPTS, find_azurite

ACCOUNT = "loader"
SECRET = base64.b64encode(b"not a real key, but never to be shown").decode()

# Without this, the AWS library asks a metadata address for the region even when it has keys.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Nothing of the developer's own accounts may reach a test.
for _name in set(os.environ) - {"AWS_EC2_METADATA_DISABLED"}:
    if _name.startswith(("AWS_", "AZURE_", "OSS_", "ALIBABA_", "GOOGLE_", "STORAGE_EMULATOR_")):
        del os.environ[_name]
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull

# As it comes, the emulator serves one request at a time, and pyarrow starts a download before it drops one.
_THREADED_GOOGLE = """
import http.server
http.server.HTTPServer = http.server.ThreadingHTTPServer
from gcp_storage_emulator.__main__ import main
main()
"""

_numbers = itertools.count(1)
_servers = {}


@dataclass
class Store:
    """One new bucket. `options` reach it from Python, and `flags` from the command line."""

    server: "StoreServer"
    bucket: str

    @property
    def options(self):
        return self.server.options

    @property
    def flags(self):
        return [
            each for name, value in self.options.items() for each in (f"--{name.replace('_', '-')}", value)
        ]

    def uri(self, key=""):
        return f"{self.server.scheme}://{self.bucket}/{key}"

    def put(self, key, content):
        self.server.put(self.bucket, key, content.encode() if isinstance(content, str) else content)
        return self.uri(key)

    def get(self, key):
        with self.server.filesystem.open_input_file(f"{self.bucket}/{key}") as file:
            return file.read()

    def keys(self):
        found = self.server.filesystem.get_file_info(fs.FileSelector(self.bucket, recursive=True))
        return sorted(each.path.partition("/")[2] for each in found if each.is_file)


class StoreServer:
    def __init__(self, scheme, port):
        self.scheme = scheme
        self.port = port
        host = f"127.0.0.1:{port}"
        self.options = {"object_store_endpoint": f"http://{host}"}
        if scheme == "gs":
            self.options["object_store_identity"] = "anonymous"
            self.filesystem = fs.GcsFileSystem(
                anonymous=True, scheme="http", endpoint_override=host, project_id="test"
            )
            return
        self.options |= {"object_store_identity": ACCOUNT, "object_store_credential": SECRET}
        if scheme == "s3":
            self.filesystem = fs.S3FileSystem(
                access_key=ACCOUNT,
                secret_key=SECRET,
                region="us-east-1",
                scheme="http",
                endpoint_override=host,
                request_timeout=60,
                allow_bucket_creation=True,
                allow_delayed_open=True,
            )
        else:
            self.filesystem = fs.AzureFileSystem(
                ACCOUNT,
                account_key=SECRET,
                blob_storage_authority=host,
                dfs_storage_authority=host,
                blob_storage_scheme="http",
                dfs_storage_scheme="http",
            )

    def new_bucket(self):
        name = f"bucket-{next(_numbers)}"
        self.filesystem.create_dir(name)
        return Store(self, name)

    def put(self, bucket, key, content):
        with self.filesystem.open_output_stream(f"{bucket}/{key}", compression=None) as file:
            file.write(content)


def _command(scheme, port):
    if scheme == "s3":
        return [SCRIPTS / "moto_server", "-H", "127.0.0.1", "-p", port]
    if scheme == "gs":
        return [
            sys.executable,
            "-c",
            _THREADED_GOOGLE,
            "start",
            "-H",
            "127.0.0.1",
            "--port",
            port,
            "-q",
            "-M",
        ]
    quiet = ["--skipApiVersionCheck", "--disableTelemetry", "--silent", "--inMemoryPersistence"]
    return [find_azurite(), "--blobHost", "127.0.0.1", "--blobPort", port, *quiet]


@contextmanager
def running(scheme, directory):
    """The server for `s3`, `azure` or `gs`, which logs to a file in `directory`."""
    port = free_port()
    log = directory / f"{scheme}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            _command(scheme, str(port)),
            cwd=directory,
            env={**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{SECRET}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 120
        while not listening(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield StoreServer(scheme, port)
    finally:
        process.kill()
        process.wait()


def new_bucket(scheme, request):
    """Each module that imports a fixture gets its own copy, so the servers are shared by other means."""
    if scheme not in _servers:
        stack = ExitStack()
        request.config.add_cleanup(stack.close)
        directory = request.getfixturevalue("tmp_path_factory").mktemp(scheme)
        _servers[scheme] = stack.enter_context(running(scheme, directory))
    return _servers[scheme].new_bucket()


@pytest.fixture
def s3(request):
    return new_bucket("s3", request)


@pytest.fixture
def azure(request):
    return new_bucket("azure", request)


@pytest.fixture
def gs(request):
    return new_bucket("gs", request)


@pytest.fixture(params=["s3", "azure", "gs"])
def store(request):
    return new_bucket(request.param, request)
