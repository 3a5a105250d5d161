import pytest

from ybload.errors import DatabaseError
from ybload.postgres import binaries
from ybload.postgres.binaries import VARIABLE, find_binaries


@pytest.fixture
def install(tmp_path, monkeypatch):
    """On a machine with no PostgreSQL, install programs that only print a version."""
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "on-path"))
    monkeypatch.setattr(binaries, "USUAL_PLACES", (f"{tmp_path}/usual-*",))
    monkeypatch.setattr(binaries, "IN_CHECKOUT", tmp_path / "checkout")

    def install(name, version):
        folder = tmp_path / name
        folder.mkdir()
        for program in ("postgres", "initdb"):
            (folder / program).write_text(f"#!/bin/sh\necho '{program} (PostgreSQL) {version}'\n")
            (folder / program).chmod(0o755)
        return folder.resolve()

    return install


def test_each_place_wins_over_those_before_it(install, monkeypatch):
    for name, version in ("checkout", "18.1"), ("usual-9", "9.6"), ("usual-15", "15.2"), ("on-path", "14.0"):
        assert install(name, version) == find_binaries()
    chosen = install("chosen", "13.0")
    monkeypatch.setenv(VARIABLE, str(chosen))
    assert find_binaries() == chosen


def test_an_existing_database_gets_its_own_version(install):
    older = install("usual-15", "15.2 (Debian 15.2-1)")
    install("usual-18", "18beta1")
    assert find_binaries("15") == older
    with pytest.raises(DatabaseError, match=r"made by PostgreSQL 16, but .* holds version 18"):
        find_binaries("16")


def test_none_found_says_what_to_install(install):
    with pytest.raises(DatabaseError, match="apt install postgresql"):
        find_binaries()


def test_a_wrong_variable_is_not_passed_over(install, monkeypatch, tmp_path):
    install("on-path", "15.2")
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with pytest.raises(DatabaseError, match=f"{VARIABLE} is .* does not hold"):
        find_binaries()
