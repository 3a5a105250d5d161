"""Running the installed commands, and finding the other programs that tests start."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
PATIENCE_SECONDS = 60
SCRIPTS = Path(sys.executable).parent


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def log(self):
        return self.out + self.err


def run(command, *args, stdin=None, env=None):
    """Run a command of this environment, or one given by its full path. `env` adds to the environment."""
    done = subprocess.run(
        [SCRIPTS / command, *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
        env={**os.environ, **(env or {})},
        capture_output=True,
        timeout=120,
        # Without a terminal, a password prompt cannot reach whoever runs the tests.
        start_new_session=True,
    )
    outcome = Outcome(done.returncode, *(s.decode(errors="replace") for s in (done.stdout, done.stderr)))
    assert "Traceback (most recent call last)" not in outcome.log, outcome.log
    return outcome


def _find(name, *places):
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    assert found, f"{name} is not installed: run `make test`, which installs it"
    return Path(found).resolve()


def find_pgbouncer():
    return _find("pgbouncer", *os.get_exec_path(), "/usr/sbin", TOOLS / "pgbouncer/bin")


def find_azurite():
    return _find("azurite-blob", TOOLS / "azurite/node_modules/.bin")


def wait_for(condition, pause=0.003):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


@contextmanager
def served(server):
    """Run an HTTP server on a thread for the length of a block."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
