"""A private PostgreSQL in a directory, for --embedded, the tests and the benchmark.

Commands that use one directory at the same time share its server, and the last to leave stops it. Three
file locks arrange that. The system frees them however their holder ends, so they are never stale:

    ybload.lock    held while a command starts or stops the server; also marks the directory as ours
    users.lock     shared by the commands that are using the server
    running.lock   inherited by initdb and the server, so it is held exactly while any part of them lives
"""

import fcntl
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self
from urllib.parse import quote

from ybload.errors import DatabaseError
from ybload.postgres.binaries import VARIABLE, find_binaries

MARKER = "ybload.lock"
SUPERUSER = "postgres"
SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}

# The prefix of the socket's folder. Its path is limited to about 100 bytes, which DIR or TMPDIR may exceed.
SOCKETS = Path("/tmp/ybload-")

# Crash recovery and the last checkpoint can take minutes after a large load on a slow disk.
SERVER_TIMEOUT = 600


class Postmaster(NamedTuple):
    """What a server that accepts connections says about itself in postmaster.pid."""

    pid: int
    port: int
    sockets: str


class Server:
    """The server of `directory`. Only its owner can reach it, unless `port` opens it on 127.0.0.1."""

    bin: Path

    def __init__(
        self, directory: str | Path, *, settings: Mapping[str, str] | None = None, port: int | None = None
    ) -> None:
        self.directory = Path(directory).absolute()
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self._settings = {"listen_addresses": "127.0.0.1" if port else "", **(settings or {})}
        self._port = port or 5432
        self._sockets = ""
        self._users_lock: BinaryIO | None = None
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def parameters(self) -> dict[str, str]:
        return {"host": self._sockets, "port": str(self._port), "user": SUPERUSER, "dbname": "postgres"}

    @property
    def uri(self) -> str:
        return f"postgresql://{SUPERUSER}@{quote(self._sockets, safe='')}:{self._port}/postgres"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Join the directory's server, creating and starting it as needed."""
        with self._locked():
            version = self.data / "PG_VERSION"
            self.bin = find_binaries(version.read_text().strip() if self.data.exists() else None)
            # What a killed run left may still be starting or stopping.
            self._wait("start", lambda: not self._running() or self._answers())
            if not self._running():
                if not self.data.exists():
                    self._create()
                self._forget_crashed_server()
                self._launch()
            if postmaster := self._postmaster():
                self._port, self._sockets = postmaster.port, postmaster.sockets
            self._users_lock = self._users_lock or self._open("users.lock")
            fcntl.flock(self._users_lock, fcntl.LOCK_SH)
        return self

    def stop(self, mode: str = "fast") -> None:
        """Leave the server, and shut it down unless another command is using it."""
        if not self._users_lock:
            return
        users_lock, self._users_lock = self._users_lock, None
        with users_lock, self._locked():
            last = _try_lock(users_lock)
            users_lock.close()
            if last:
                self._shut_down(mode)

    def restart(self, mode: str = "fast") -> None:
        """Shut the server down, whoever is using it, and start it at the same address."""
        with self._locked():
            self._shut_down(mode)
            self._launch()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            names = set(os.listdir(self.directory)) - {"lost+found"}
            if names and MARKER not in names:
                raise DatabaseError(
                    f"{self.directory} is not empty and does not hold an embedded database",
                    ["Give --embedded a new or empty directory."],
                )
            with self._open(MARKER) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise DatabaseError(f"Cannot use {self.directory} for an embedded database: {error}") from error

    def _open(self, name: str) -> BinaryIO:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        return open(os.open(self.directory / name, flags, 0o600), "rb+", buffering=0)

    def _create(self) -> None:
        # The rename comes last, so a data directory that exists is whole.
        draft = self.directory / "data.new"
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        if os.geteuid() == 0:
            account = _unprivileged_account()
            os.chown(draft, account.pw_uid, account.pw_gid, follow_symlinks=False)
        options = [f"--username={SUPERUSER}", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self._settings.get("fsync") == "off":
            options.append("--no-sync")
        if self._spawn("initdb", draft, options).wait():
            raise self._failure("could not be created")
        draft.rename(self.data)

    def _forget_crashed_server(self) -> None:
        """PostgreSQL will not start while the process id in postmaster.pid exists, even reused or unreaped.

        running.lock has shown that our server is gone. One that someone started by hand has other sockets.
        """
        record = self.data / "postmaster.pid"
        if record.exists() and f"\n{SOCKETS}".encode() in record.read_bytes().split(b"\n", 3)[-1]:
            record.unlink()

    def _launch(self) -> None:
        self._make_socket_folder()
        settings = {**self._settings, "port": self._port, "unix_socket_directories": self._sockets}
        try:
            options = [f"--{name}={value}" for name, value in settings.items()]
            child = self._child = self._spawn("postgres", self.data, options)
            self._wait("start", lambda: child.poll() is not None or self._answers())
            if child.returncode is not None:
                raise self._failure("did not start")
        except BaseException:
            if self._child:
                self._child.send_signal(SIGNALS["immediate"])
                self._child.wait()
            shutil.rmtree(self._sockets, ignore_errors=True)
            raise

    def _make_socket_folder(self) -> None:
        """The server trusts whoever reaches its socket, so the folder's mode is what keeps others out."""
        try:
            os.mkdir(self._sockets, 0o700)
        except OSError:
            self._sockets = tempfile.mkdtemp(prefix=SOCKETS.name, dir=SOCKETS.parent)
        if os.geteuid() == 0:
            os.chown(self._sockets, self.data.stat().st_uid, -1)

    def _spawn(self, program: str, data: Path, options: Sequence[str]) -> subprocess.Popen[bytes]:
        with ExitStack() as opened:
            log = opened.enter_context(self._open(self.log.name))
            log.truncate(0)
            running = opened.enter_context(self._open("running.lock"))
            fcntl.flock(running, fcntl.LOCK_EX)
            inherited, path, account = [running.fileno()], str(data), None
            if os.geteuid() == 0:
                # PostgreSQL refuses to run as root, and its account may be barred from the folders above
                # DIR. An open descriptor lets it into the data directory alone.
                account = pwd.getpwuid(data.stat().st_uid)
                if os.path.isdir("/proc/self/fd"):
                    inherited.append(os.open(data, os.O_RDONLY | os.O_NOFOLLOW))
                    opened.callback(os.close, inherited[-1])
                    path = f"/proc/self/fd/{inherited[-1]}"
            try:
                return subprocess.Popen(
                    [self.bin / program, "-D", path, *options],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
                    pass_fds=inherited,
                    # Ctrl-C is for the command, which rolls back and then stops the server.
                    start_new_session=True,
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=[] if account else None,
                )
            except PermissionError as error:
                who = account.pw_name if account else "in use"
                raise DatabaseError(
                    f"The account {who} may not run {self.bin / program}",
                    [f"Install PostgreSQL where every account can read it, and set {VARIABLE}."],
                ) from error

    def _shut_down(self, mode: str) -> None:
        if self._running() and (postmaster := self._postmaster()):
            with suppress(ProcessLookupError):
                os.kill(postmaster.pid, SIGNALS[mode])
        elif self._child:
            self._child.send_signal(SIGNALS[mode])
        self._wait("stop", lambda: not self._running())
        if self._child:
            self._child.wait()
        shutil.rmtree(self._sockets, ignore_errors=True)

    def _running(self) -> bool:
        with self._open("running.lock") as running:
            return not _try_lock(running)

    def _postmaster(self) -> Postmaster | None:
        with suppress(FileNotFoundError):
            lines = (self.data / "postmaster.pid").read_text(errors="replace").split("\n")
            if len(lines) > 7 and lines[7].strip() == "ready":
                return Postmaster(int(lines[0]), int(lines[3]), lines[4])
        return None

    def _answers(self) -> bool:
        """After a crash postmaster.pid still says "ready", so the socket is tried too."""
        if not (postmaster := self._postmaster()):
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(f"{postmaster.sockets}/.s.PGSQL.{postmaster.port}") == 0

    def _wait(self, verb: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + SERVER_TIMEOUT
        while not done():
            if time.monotonic() > deadline:
                raise self._failure(f"did not {verb} within {SERVER_TIMEOUT} seconds")
            time.sleep(0.005)

    def _failure(self, what: str) -> DatabaseError:
        lines = self.log.read_text(errors="replace").splitlines()
        return DatabaseError(f"The embedded database in {self.directory} {what}; its log ends:", lines[-5:])


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unprivileged_account() -> pwd.struct_passwd:
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise DatabaseError("PostgreSQL cannot run as root, and there is no account named postgres or nobody")
