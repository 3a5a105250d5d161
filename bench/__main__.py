"""The benchmark's command."""

import compileall
import os
import platform
import re
import signal
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import click
import psycopg

from bench import services
from bench.cases.case import Case
from bench.cases.groups import CASES, GROUPS
from bench.goals import GOALS, judged
from bench.inputs import ROOT, Inputs
from bench.loaders import FLOOR, PEERS, SCRIPT
from bench.results import Race, Results
from bench.services import S3_VARIABLES
from bench.workbench import Workbench
from ybload.postgres.binaries import VARIABLE
from ybload.postgres.embedded import Server

PACKAGES = ("ybload", "pyarrow", "psycopg", "duckdb", "pgpq", "adbc-driver-postgresql")
LOADERS = list(dict.fromkeys(name for case in CASES.values() for name in case.commands))
NAMES = "\n".join(f"{group}: {' '.join(case.name for case in cases)}" for group, cases in GROUPS.items())


@click.command(epilog=f"\b\n{NAMES}")
@click.argument("names", nargs=-1, type=click.Choice([*GROUPS, *CASES]), metavar="[GROUP|CASE]...")
@click.option("--runs", default=3, type=click.IntRange(1), show_default=True, help="Rounds of each case.")
@click.option("--scale", default=1.0, type=click.FloatRange(0.001), help="A factor on the number of rows.")
@click.option(
    "--loader",
    "loaders",
    multiple=True,
    type=click.Choice(LOADERS),
    metavar="NAME",
    help="Run only this, such as ybload or DuckDB; repeatable.",
)
@click.option("--no-peers", is_flag=True, help="Run only ybload's own commands.")
@click.option("--prepare", is_flag=True, help="Only make the inputs.")
@click.option("--data", default=ROOT / "bench/.data", type=Path, help="Where the inputs and the server go.")
@click.option("--results", "path", type=Path, help="The JSON file to add to. Default: beside the inputs.")
def main(
    names: tuple[str, ...],
    runs: int,
    scale: float,
    loaders: tuple[str, ...],
    no_peers: bool,
    prepare: bool,
    data: Path,
    path: Path | None,
) -> None:
    """Time ybload beside other loaders. YBLOAD_POSTGRES_BIN chooses the server, of version 15 or later."""
    cases = [case for name in names or GROUPS for case in GROUPS.get(name) or [CASES[name]]]
    started = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    inputs = Inputs(data, scale)
    _prepare_environment()
    # So that the server is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(dir=data.absolute()) as scratch,
        Server(Path(scratch, "db"), port=services.free_port()) as server,
    ):
        results = Results(_version(server), scale, _machine(), {name: version(name) for name in PACKAGES})
        if prepare:
            for case in cases:
                Workbench(case, inputs, server, Path(scratch)).prepare()
            return
        path = path or inputs.folder / f"postgres-{results.postgres}.json"
        _continue_from(path, results)
        for case in cases:
            chosen = [name for name in case.commands if name in (loaders or LOADERS)]
            chosen = [name for name in chosen if not (no_peers and name in (*PEERS, SCRIPT, FLOOR))]
            if not chosen:
                continue
            workbench = Workbench(case, inputs, server, Path(scratch))
            outcomes = workbench.race(chosen, runs)
            for outcome in outcomes.values():
                outcome.started = started
            _show(case, results.add(case.name, Race(workbench.table.rows, outcomes)), started)
            results.write(path)
    for goal in GOALS:
        if cell := goal.cell(results.races):
            print(f"{goal.title}: {cell}, target {goal.target}")
    print(f"The figures are in {path}")


def _prepare_environment() -> None:
    """Nothing in the shell may point a loader elsewhere, or make it compile its source on each start."""
    for name in list(os.environ):
        if name.startswith(("PG", "YB", "AWS_")) and name != VARIABLE:
            del os.environ[name]
    os.environ.update(S3_VARIABLES)
    for package in ("ybload", "bench/peers"):
        compileall.compile_dir(ROOT / package, quiet=2)


def _version(server: Server) -> str:
    with psycopg.connect(server.uri) as connection:
        return "{}.{}".format(*divmod(connection.info.server_version, 10_000))


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def _continue_from(path: Path, results: Results) -> None:
    if not path.exists():
        return
    earlier = Results.read(path)
    if (earlier.postgres, earlier.scale, earlier.machine) != (
        results.postgres,
        results.scale,
        results.machine,
    ):
        raise click.UsageError(f"{path} is for another server, scale or machine; choose another --results.")
    results.races = {name: race for name, race in earlier.races.items() if name in CASES}


def _show(case: Case, race: Race, started: str) -> None:
    heading = f"{case.name}: {case.title}" + (f", {race.rows:,} rows" if race.rows else "")
    if race.lead:
        heading += f"; {race.fastest_peer} / ours = {judged(race.lead, race.lead >= (case.target or 0))}"
    print(heading + (f", target {case.target}" if case.target else ""))
    for name, outcome in race.outcomes.items():
        figures = outcome.problem or "{:6.2f} s {:6.2f} s CPU {:5.0f} MB".format(*outcome.median)
        if case.distant and outcome.runs:
            figures += f" {outcome.median.round_trips:4.0f} round trips"
        runs = " ".join(f"{run.seconds:.2f}" for run in outcome.runs[:9])
        print(
            f"  {name:<18}{figures}   {runs}{'' if outcome.started == started else ' (earlier)'}", flush=True
        )


if __name__ == "__main__":
    main()
