"""The figures of a run, and their JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from bench.loaders import OURS, PEERS


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    round_trips: float = 0
    """Counted only over the slow link, where it is the sum for all connections."""


@dataclass
class Outcome:
    """One loader in one case: its runs, or why it has none."""

    runs: list[Run] = field(default_factory=list)
    problem: str | None = None
    started: str = ""
    """When the benchmark that measured this began. Loaders with the same value took turns."""

    @property
    def median(self) -> Run:
        return Run(*map(statistics.median, zip(*self.runs, strict=True)))

    @property
    def best(self) -> float:
        return min(run.seconds for run in self.runs)


@dataclass
class Race:
    rows: int
    outcomes: dict[str, Outcome]

    @property
    def medians(self) -> dict[str, Run]:
        return {name: outcome.median for name, outcome in self.outcomes.items() if outcome.runs}

    @property
    def fastest_peer(self) -> str | None:
        medians = self.medians
        return min((name for name in PEERS if name in medians), key=medians.__getitem__, default=None)

    @property
    def lead(self) -> float | None:
        """The fastest peer's time divided by ours."""
        medians, peer = self.medians, self.fastest_peer
        return medians[peer].seconds / medians[OURS].seconds if peer and OURS in medians else None


@dataclass
class Results:
    postgres: str
    scale: float
    machine: str
    versions: dict[str, str]
    races: dict[str, Race] = field(default_factory=dict)

    @property
    def server(self) -> str:
        return f"PostgreSQL {self.postgres.partition('.')[0]}"

    def add(self, case: str, race: Race) -> Race:
        """Keep the case's earlier figures for the loaders that did not run this time."""
        earlier = self.races[case].outcomes if case in self.races else {}
        self.races[case] = Race(race.rows, earlier | race.outcomes)
        return self.races[case]

    @classmethod
    def read(cls, path: Path) -> Self:
        content = json.loads(path.read_text())
        for name, race in content["races"].items():
            outcomes = {
                loader: Outcome(**{**outcome, "runs": [Run(*run) for run in outcome["runs"]]})
                for loader, outcome in race["outcomes"].items()
            }
            content["races"][name] = Race(race["rows"], outcomes)
        return cls(**content)

    def write(self, path: Path) -> None:
        """A line for each case, so that a new run makes a readable diff."""
        content = asdict(self)
        races = (f"  {json.dumps(name)}: {json.dumps(race)}" for name, race in content.pop("races").items())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content)[:-1] + ', "races": {\n' + ",\n".join(races) + "\n}}\n")
