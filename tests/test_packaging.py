"""The wheel, installed outside the checkout. Its dependencies are borrowed, so no network is needed."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from itertools import chain

import psycopg
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT, run
from ybload.postgres.binaries import VARIABLE, find_binaries
from ybload.postgres.embedded import Server
from ybload.version import __version__

COMMANDS = ("ybload", "ybjobs", "ybunload")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    # By way of the source distribution, which must therefore be complete too.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    [wheel] = folder.glob("*.whl")
    home = folder / "venv"
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", wheel], check=True)
    [packages] = home.glob("lib/*/site-packages")
    # Python does not read the .pth files of a folder added this way, so the checkout stays out of sight.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return home


def test_the_wheel_has_every_module_and_is_the_one_in_use(installed):
    [package] = installed.glob("lib/*/site-packages/ybload")
    modules = [{path.relative_to(top) for path in top.rglob("*.py")} for top in (package, ROOT / "ybload")]
    assert modules[0] == modules[1]
    assert (package / "py.typed").exists()
    found = run(installed / "bin/python", "-c", "import ybload; print(ybload.__path__[0])")
    assert os.path.samefile(found.out.strip(), package)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_runs_and_has_its_man_page(installed, command):
    assert __version__ in run(installed / "bin" / command, "--version").out
    page = f"{command}.1"
    assert (installed / "share/man/man1" / page).read_text() == (ROOT / "man" / page).read_text()


def test_a_file_loads_into_an_embedded_database(installed):
    arguments = ("--embedded", "db", "--create-table", "-t", "t", ROOT / "fixtures/match.snappy.parquet")
    outcome = run(installed / "bin/ybload", *arguments, env={VARIABLE: str(find_binaries())})
    assert outcome.code == 0, outcome.log
    assert "SUCCESSFUL BULK LOAD" in outcome.out
    assert not os.path.exists("db/data/postmaster.pid")
    with Server("db") as server, psycopg.connect(server.uri) as connection:
        assert connection.execute("SELECT count(*) FROM t").fetchall() == [(8606,)]


def test_every_requirement_is_pinned_to_a_version_that_it_allows():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(
        Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())
    ):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, f"{wanted}: run `make lock`"
