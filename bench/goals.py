"""The targets that are not a lead over the fastest peer."""

from collections.abc import Callable
from typing import NamedTuple

from bench.cases.client import MEMORY
from bench.cases.formats import LAKES
from bench.cases.groups import CASES
from bench.cases.headline import HEADLINE
from bench.inputs import REFUSED_ROWS
from bench.loaders import OURS, SCRIPT
from bench.results import Race, Run

Races = dict[str, Race]


class Goal(NamedTuple):
    title: str
    figure: Callable[[Races], float]
    limit: float
    at_least: bool = False

    @property
    def target(self) -> str:
        return f"{'≥' if self.at_least else '≤'} {self.limit:g}"

    def cell(self, races: Races) -> str:
        """The figure, or nothing when a case that it needs has none."""
        try:
            figure = self.figure(races)
        except (KeyError, ZeroDivisionError):
            return ""
        return judged(figure, figure >= self.limit if self.at_least else figure <= self.limit)


def judged(figure: float, met: bool) -> str:
    return f"{figure:.{0 if figure > 50 or isinstance(figure, int) else 2}f}{'' if met else ' (missed)'}"


def _ratio(case: str, loader: str, other: str, figure: str = "seconds") -> Callable[[Races], float]:
    def ratio(races: Races) -> float:
        medians = races[case].medians
        return float(getattr(medians[loader], figure) / getattr(medians[other], figure))

    return ratio


def _thread_gain(races: Races) -> float:
    one, two, start_up = (races["dryrun"].medians[name] for name in ("1 thread", "2 threads", "start-up"))
    return (one.seconds - start_up.seconds) / (two.seconds - start_up.seconds)


def _idle_sync(races: Races) -> float:
    medians = races["sync-idle"].medians
    return medians["--sync"].seconds - medians["listing"].seconds


def _peak(races: Races) -> float:
    return max(races[case.name].medians[OURS].peak_mb for case in HEADLINE)


def _peak_of(case: str) -> Callable[[Races], float]:
    return lambda races: races[case].medians[OURS].peak_mb


def _round_trips(case: str, loader: str) -> Callable[[Races], float]:
    return lambda races: races[case].medians[loader].round_trips


def _round_trips_a_refused_row(races: Races) -> float:
    medians = races["far-refused"].medians
    return (medians["refused"].round_trips - medians["clean"].round_trips) / REFUSED_ROWS


def _seconds_over(case: str, other: str) -> Callable[[Races], float]:
    return lambda races: races[case].medians[OURS].seconds - races[case].medians[other].seconds


def _time_a_row(run: Run, rows: int) -> float:
    return run.seconds / rows


def _growth(
    figure: Callable[[Run, int], float], cases: tuple[str, str] = ("tenfold", "lineitem")
) -> Callable[[Races], float]:
    def growth(races: Races) -> float:
        large, small = (figure(races[name].medians[OURS], races[name].rows) for name in cases)
        return large / small

    return growth


GOALS = [
    Goal("Client CPU on lineitem / DuckDB's", _ratio("lineitem", OURS, "DuckDB", "cpu_seconds"), 0.65),
    Goal("Fill an empty table / the script", _ratio("fill", OURS, SCRIPT), 1),
    Goal("Replace / the script", _ratio("replace", OURS, SCRIPT), 1),
    Goal("Round trips of a small load", _round_trips("far-small", OURS), 10),
    Goal("Round trips of a small load with `--skip-loaded`", _round_trips("far-small", "--skip-loaded"), 20),
    Goal("Round trips for each refused row", _round_trips_a_refused_row, 2),
    Goal("`--dryrun` on 1 thread / on 2, start-up aside", _thread_gain, 1.7, at_least=True),
    Goal("Highest peak memory of the headline loads, MB", _peak, 400),
    *(
        Goal(f"{CASES[name].title}: peak memory, MB", _peak_of(name), 400)
        for name in ("wide", "strings", "unload-parquet")
    ),
    Goal("Peak memory at ten times the rows / before", _growth(lambda run, _: run.peak_mb), 1.1),
    Goal("Time a row at ten times the rows / before", _growth(_time_a_row), 1),
    *(Goal(f"{case.title}: peak memory, MB", _peak_of(case.name), 600) for case in MEMORY),
    Goal(
        "Upsert with differing fields: time a file at 500 files / at 50",
        _growth(_time_a_row, ("upsert-500-files", "upsert-50-files")),
        1,
    ),
    Goal(
        "Upsert of a snapshot: pgpq with ON CONFLICT / ybload",
        _ratio("snapshot", "pgpq", OURS),
        2.5,
        at_least=True,
    ),
    Goal(
        "Sync of a snapshot / DuckDB with MERGE, which deletes nothing",
        _ratio("snapshot", "--sync", "DuckDB"),
        1,
    ),
    Goal("Sync of one restated day / reloading the table", _ratio("sync-day", "--sync", "reload"), 0.2),
    Goal("Sync with nothing changed, start-up and listing aside, s", _idle_sync, 0.5),
    Goal("Peak memory of a sync of ten times the rows, MB", _peak_of("sync-tenfold"), 400),
    Goal(
        "Peak memory of a sync at ten times the rows / before",
        _growth(lambda run, _: run.peak_mb, ("sync-tenfold", "sync-lineitem")),
        1.1,
    ),
    Goal('`--help` / `python -c "import click"`', _ratio("start-up", "--help", "import click"), 3),
    Goal('`--version` / `python -c "import click"`', _ratio("start-up", "--version", "import click"), 3),
    Goal("lineitem on one connection / DuckDB", _ratio("one-connection", OURS, "DuckDB"), 1.15),
    Goal("lineitem as JSON Lines / DuckDB", _ratio("jsonl", OURS, "DuckDB"), 1),
    Goal("lineitem as JSON Lines: peak memory, MB", _peak_of("jsonl"), 400),
    Goal("0.1% bad rows that the client sees / clean", _ratio("bad-rows", "client", "clean"), 1.15),
    Goal("0.1% bad rows that only the server sees / clean", _ratio("bad-rows", "server", "clean"), 3),
    Goal(r"`ybunload` as text / psql's `\copy`", _ratio("unload-text", OURS, "psql"), 1.2),
    *(
        Goal(f"{case.title}: seconds more than its plain files", _seconds_over(case.name, "plain files"), 0.5)
        for case in LAKES
    ),
    *(Goal(f"{case.title}: peak memory, MB", _peak_of(case.name), 400) for case in LAKES),
    Goal("Two Dask workers / threads", _ratio("cluster", "Dask", "threads"), 1.3),
]
