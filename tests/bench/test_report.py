from xml.etree import ElementTree

from click.testing import CliRunner

from bench.report import main
from bench.results import Outcome, Race, Results, Run


def timed(*seconds, started="2027-01-01"):
    return Outcome([Run(each, each / 2, 100) for each in seconds], started=started)


def report(tmp_path, *races):
    results = Results("15.1", 1, "2 cores", {})
    for outcomes in races:
        results.add("lineitem", Race(3000, outcomes))
    results.write(tmp_path / "15.json")
    page = tmp_path / "page.md"
    blocks = (f"<!-- bench:{name} -->\nstale\n<!-- /bench -->\n" for name in ("headline", "chart", "goals"))
    page.write_text("Prose.\n" + "".join(blocks))
    assert CliRunner().invoke(main, ["15.json", "--page", "page.md"]).exit_code == 0
    return page.read_text()


def test_the_lead_is_over_the_median_of_the_fastest_peer_with_the_right_rows(tmp_path):
    wrong = Outcome(problem="wrong rows", started="2027-01-01")
    outcomes = {"ybload": timed(2, 9, 1), "DuckDB": timed(4, 4, 1), "pgpq": wrong, "floor": timed(1)}
    page = report(tmp_path, outcomes)
    assert r"| TPC-H lineitem | 3,000 | 2.00 | 4.00 | wrong rows |  |  |  | 1.00\* | 2.00 | 1.35 |" in page
    assert "| Client CPU on lineitem / DuckDB's | 0.50 | ≤ 0.65 |" in page
    assert page.startswith("Prose.\n")
    assert "stale" not in page
    assert "4.00 DuckDB" in "".join(ElementTree.parse(tmp_path / "page.svg").getroot().itertext())


def test_a_missed_target_and_figures_from_different_runs_are_marked(tmp_path):
    earlier = {"ybload": timed(1, 1), "DuckDB": timed(4, 4)}
    assert "| 1.00 (missed) † | 1.35 |" in report(tmp_path, earlier, {"ybload": timed(4, 4, started="2028")})
