"""Timing the commands of one case."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import psycopg

from bench import services
from bench.cases.case import Case
from bench.inputs import ROOT, Inputs
from bench.link import Link
from bench.loaders import PEERS, Command
from bench.results import Outcome, Run
from bench.tables import Table
from ybload.postgres.embedded import Server

# Far above any case, so that only a loader that hangs meets it.
PATIENCE_SECONDS = 600

ROUND_TRIP_SECONDS = 0.06

# A peer that is this far behind another is not timed again: it is not the fastest, and repeats take minutes.
BEHIND_FACTOR, BEHIND_SECONDS = 1.3, 0.5


class Failed(Exception):
    """A command failed, or left the wrong rows."""


class Workbench:
    def __init__(self, case: Case, inputs: Inputs, server: Server, scratch: Path) -> None:
        self.case = case
        self.inputs = inputs
        self.server = server
        self.scratch = scratch
        self.table = Table(case, inputs)
        self.services = ExitStack()
        self._used = False
        self._link: Link | None = None
        self.names: dict[str, object] = {
            "uri": self._uri("bench"),
            "psql": server.bin / "psql",
            "out": scratch / "out",
        }

    def __getitem__(self, name: str) -> object:
        """What a name in braces stands for in a command: one of the above, a service, or else an input."""
        if name not in self.names:
            if name == "s3":
                self.names[name] = self.services.enter_context(services.s3(self.inputs["million"]))
            elif name == "dask":
                self.names[name] = self.services.enter_context(services.dask())
            elif name == "ready_made":
                with self._connect("postgres") as connection:
                    self.names[name] = self.table.reference(connection, self.case.expected or "")
            else:
                self.names[name] = _in_page_cache(self.inputs[name])
        return self.names[name]

    def prepare(self) -> None:
        """Make every file that the case needs, which `race` would otherwise do as it goes."""
        with self.services, self._connect("postgres") as connection:
            for command in self.case.commands.values():
                self._fill(command)
            for name in (self.case.expected, self.case.existing):
                if name and not self.case.huge:
                    self.table.reference(connection, name)

    def race(self, loaders: Iterable[str], runs: int) -> dict[str, Outcome]:
        """Time the loaders in turn, round after round. The first round's rows are checked."""
        outcomes = {name: Outcome() for name in loaders}
        with self.services:
            if self.case.distant:
                link = Link(int(self.server.parameters["port"]), ROUND_TRIP_SECONDS)
                self._link = self.services.enter_context(link)
                self.names["uri"] = self._uri("bench", link.port)
            commands = {name: self._fill(self.case.commands[name]) for name in outcomes}
            self._create_template()
            for number in range(1 if self.case.huge else runs * self.case.repeat):
                for name in _still_racing(outcomes):
                    try:
                        self._reset()
                        run = self._time(commands[name])
                        if number == 0:
                            self._check()
                        outcomes[name].runs.append(run)
                    except Failed as failure:
                        outcomes[name] = Outcome(problem=str(failure))
            # Or autovacuum would read the table during the next case.
            self._administer("DROP DATABASE bench WITH (FORCE)", "DROP DATABASE start WITH (FORCE)")
        return outcomes

    def _create_template(self) -> None:
        self._administer("CREATE DATABASE start")
        with self._connect("start") as connection:
            self.table.create(connection)
            if self.case.setup:
                self._time(
                    self._fill(tuple(word.replace("{uri}", self._uri("start")) for word in self.case.setup))
                )
                connection.execute("VACUUM (FREEZE, ANALYZE) t")
        self._administer("CREATE DATABASE bench TEMPLATE start STRATEGY FILE_COPY")

    def _reset(self) -> None:
        """Give each run the same table, and no earlier run's pages to write."""
        shutil.rmtree(self.scratch / "out", ignore_errors=True)
        (self.scratch / "out").mkdir()
        used, self._used = self._used, True
        if not used or not self.case.expected:
            return
        if not self.case.reload:
            self._administer(
                "DROP DATABASE bench WITH (FORCE)", "CREATE DATABASE bench TEMPLATE start STRATEGY FILE_COPY"
            )
            return
        with self._connect("bench") as connection:
            connection.execute("TRUNCATE back")
            connection.execute("CHECKPOINT")

    def _time(self, command: Command) -> Run:
        result, log = self.scratch / "result", self.scratch / "log"
        stopwatch = (sys.executable, "-S", str(ROOT / "bench/stopwatch.py"), str(result))
        earlier_trips = self._round_trips()
        with open(log, "wb") as output:
            process = subprocess.Popen(
                stopwatch + command,
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=output,
                process_group=0,
            )
        try:
            process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failed(f"did not finish in {PATIENCE_SECONDS} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            lines = log.read_text(errors="replace").splitlines()[-4:]
            print(*lines, sep="\n", file=sys.stderr)
            raise Failed("fails")
        seconds, cpu_seconds, peak_mb = (round(float(figure), 4) for figure in result.read_text().split())
        return Run(seconds, cpu_seconds, peak_mb, self._round_trips() - earlier_trips)

    def _round_trips(self) -> int:
        return len(self._link.round_trips) if self._link else 0

    def _check(self) -> None:
        if self.case.reload:
            self._time(self._fill(self.case.reload))
        with self._connect("bench") as connection:
            if not self.table.holds_expected(connection):
                raise Failed("wrong rows")

    def _fill(self, command: Command) -> Command:
        return tuple(argument.format_map(self) for argument in command)

    def _uri(self, database: str, port: int | None = None) -> str:
        """Over TCP, as users connect. A Unix socket's small buffer would stall the peers."""
        parameters = self.server.parameters
        return f"postgresql://{parameters['user']}@127.0.0.1:{port or parameters['port']}/{database}"

    def _connect(self, database: str) -> psycopg.Connection:
        return psycopg.connect(self._uri(database), autocommit=True)

    def _administer(self, *statements: str) -> None:
        with self._connect("postgres") as connection:
            for statement in statements:
                connection.execute(statement)


def _still_racing(outcomes: dict[str, Outcome]) -> list[str]:
    peers = {name: outcome.best for name, outcome in outcomes.items() if name in PEERS and outcome.runs}
    fastest = min(peers.values(), default=0)
    limit = max(fastest * BEHIND_FACTOR, fastest + BEHIND_SECONDS)
    behind = {name for name, best in peers.items() if best > limit}
    return [name for name, outcome in outcomes.items() if not outcome.problem and name not in behind]


def _in_page_cache(path: Path) -> Path:
    """Read an input once, so that the first loader does not pay for the disk."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with open(file, "rb") as source, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(source, nowhere)
    return path
