"""Putting the figures into the performance page."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from bench.cases.case import Case
from bench.cases.groups import CASES, GROUPS
from bench.cases.headline import HEADLINE
from bench.chart import chart
from bench.goals import GOALS, judged
from bench.inputs import ROOT
from bench.loaders import FLOOR, OURS, PEERS, SCRIPT
from bench.results import Outcome, Race, Results

BLOCK = re.compile(r"(<!-- bench:(\S+) -->\n).*?(<!-- /bench -->)", re.DOTALL)
TIMED = ("headline", "job", "shapes", "sources", "unload")
DETAILED = ("sync", "lakes", "client", "dask", "uneven")


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--page", default=ROOT / "docs/performance.md", type=click.Path(exists=True, path_type=Path))
def main(files: Sequence[Path], page: Path) -> None:
    """Write the figures of FILES, one for each server, into a Markdown page.

    What stands between a line <!-- bench:NAME --> and the next <!-- /bench --> is replaced. NAME is machine,
    chart (of the first file), headline, job, shapes, sources, unload, distant, goals, resources, behind
    or details.
    """
    servers = [Results.read(file) for file in files]
    picture = page.with_suffix(".svg")
    blocks = {
        "machine": machine(servers),
        "chart": f"![Seconds for each headline load]({picture.name})",
        **{group: times(GROUPS[group], servers) for group in TIMED},
        "distant": details(GROUPS["distant"], servers),
        "goals": goals(servers),
        "resources": resources(servers[0]),
        "behind": behind(servers),
        "details": details(
            [CASES["snapshot"], *(case for name in DETAILED for case in GROUPS[name])], servers
        ),
    }
    text = page.read_text()
    names = {block[2] for block in BLOCK.finditer(text)}
    if not names or names - set(blocks):
        raise click.UsageError(f"{page} must have blocks, each named one of: {', '.join(blocks)}")
    page.write_text(BLOCK.sub(lambda block: f"{block[1]}{blocks[block[2]]}\n{block[3]}", text))
    if "chart" in names:
        picture.write_text(chart(servers[0]))


def machine(servers: Sequence[Results]) -> str:
    rows = []
    for results in servers:
        days = {o.started[:10] for race in results.races.values() for o in race.outcomes.values()}
        versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
        rows.append([f"PostgreSQL {results.postgres}", results.machine, versions, ", ".join(sorted(days))])
    return _table(["Server", "Machine", "Clients", "Measured"], rows, words=4)


def times(cases: Sequence[Case], servers: Sequence[Results]) -> str:
    loaders = [name for name in (OURS, *PEERS, SCRIPT, FLOOR) if any(name in case.commands for case in cases)]
    targets = ["Target"] if any(case.target for case in cases) else []
    tables = []
    for results in servers:
        rows = [
            [case.title, f"{race.rows:,}", *(_seconds(race.outcomes.get(name)) for name in loaders)]
            + [_lead(case, race)]
            + [f"{case.target or ''}"] * len(targets)
            for case, race in _measured(cases, results)
        ]
        heading = [f"Seconds on {results.server}", "Rows", *loaders, "Fastest peer / ybload", *targets]
        tables += [_table(heading, rows)] if rows else []
    text = "\n\n".join(tables)
    notes = {
        "*": "\\* Timed once; the other figures are medians.",
        "†": "† The loaders were timed in different runs of the benchmark.",
    }
    return "\n\n".join([text, *(note for mark, note in notes.items() if mark in text)])


def goals(servers: Sequence[Results]) -> str:
    rows = [[goal.title, *(goal.cell(results.races) for results in servers), goal.target] for goal in GOALS]
    return _table(
        ["Measure", *(results.server for results in servers), "Target"],
        [row for row in rows if any(row[1:-1])],
    )


def resources(results: Results) -> str:
    def cell(race: Race, name: str) -> str:
        run = race.medians.get(name)
        return f"{run.cpu_seconds:.2f} s, {run.peak_mb:.0f} MB" if run else ""

    loaders = (OURS, *PEERS)
    rows = [[case.title, *(cell(race, n) for n in loaders)] for case, race in _measured(HEADLINE, results)]
    return _table(["Client CPU and peak memory", *loaders], rows)


def behind(servers: Sequence[Results]) -> str:
    rows = [
        [case.title + (", at 60 ms" if case.distant else ""), results.server, peer]
        + [f"{race.medians[name].seconds:.2f}" for name in (peer, OURS)]
        for results in servers
        for cases in GROUPS.values()
        for case, race in _measured(cases, results)
        if (peer := race.fastest_peer) and race.lead and race.lead < 1
    ]
    heading = ["Load", "Server", "Faster peer", "Its seconds", "ybload's"]
    return _table(heading, rows, words=3) if rows else "No peer was faster in any case."


def details(cases: Sequence[Case], servers: Sequence[Results]) -> str:
    def cell(results: Results, case: Case, name: str) -> str:
        outcome = results.races[case.name].outcomes.get(name) if case.name in results.races else None
        if not outcome:
            return ""
        figures = "{0:.2f} s, {3:.0f} round trips" if case.distant else "{:.2f} s, {:.2f} s CPU, {:.0f} MB"
        return outcome.problem or figures.format(*outcome.median)

    rows = [
        [case.title if number == 0 else "", name, *(cell(results, case, name) for results in servers)]
        for case in cases
        if any(case.name in results.races for results in servers)
        for number, name in enumerate(case.commands)
    ]
    return _table(["Case", "Command", *(results.server for results in servers)], rows, words=2)


def _measured(cases: Iterable[Case], results: Results) -> Iterator[tuple[Case, Race]]:
    return ((case, results.races[case.name]) for case in cases if case.name in results.races)


def _seconds(outcome: Outcome | None) -> str:
    if not outcome:
        return ""
    return outcome.problem or f"{outcome.median.seconds:.2f}" + ("\\*" if len(outcome.runs) == 1 else "")


def _lead(case: Case, race: Race) -> str:
    if not race.lead:
        return ""
    took_turns = len({outcome.started for outcome in race.outcomes.values()}) == 1
    return judged(race.lead, race.lead >= (case.target or 0)) + ("" if took_turns else " †")


def _table(heading: list[str], rows: list[list[str]], words: int = 1) -> str:
    """The first `words` columns hold words and the rest figures."""
    rule = ["---"] * words + ["--:"] * (len(heading) - words)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))


if __name__ == "__main__":
    main()
