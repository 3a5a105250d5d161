from pathlib import Path

import pytest

from ybload.errors import UsageError
from ybload.options.job_file import read_job

ONE = '[[table]]\ntable = "a"\nsource = "a.csv"\n'
TWO = ONE.replace('"a"', '"b"')


def read(text, **given):
    Path("etc").mkdir(exist_ok=True)
    Path("etc/job.toml").write_text(text)
    return read_job("etc/job.toml", given, {"log_level": "WARN"})


def test_a_table_wins_over_the_top_and_the_caller_over_both():
    text = f'sync = true\nmax_bad_rows = 1\nlabel = "top"\n{ONE}sync = false\nmax_bad_rows = 2\n{TWO}'
    found = [
        (s.cron.sync, s.bad_rows.max_bad_rows, s.cron.label, s.log.log_level)
        for _, s in read(text, max_bad_rows=3, label=None)
    ]
    assert found == [(False, 3, "top", "WARN"), (True, 3, "top", "WARN")]


def test_paths_start_at_the_file_and_variables_are_replaced(monkeypatch):
    for name, value in {"DAY": "7", "PORT": "5433", "ON": "True"}.items():
        monkeypatch.setenv(name, value)
    [(sources, settings)] = read(
        'port = "${PORT}"\nlogfile = "job.log"\n[[table]]\ntable = "t"\nhistory = "${ON}"\n'
        'source = ["in/${DAY}", "/data/x", "s3://lake/x", "-"]\n'
        'set = { day = "${DAY}", note = "\'$${DAY}\'" }',
        bad_row_file="here.bad",
    )
    assert sources == ["etc/in/7", "/data/x", "s3://lake/x", "-"]
    assert (settings.log.logfile, settings.bad_rows.bad_row_file) == ("etc/job.log", "here.bad")
    assert (settings.connection.port, settings.cron.history) == (5433, True)
    assert settings.columns.set == ("day=7", "note='${DAY}'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ONE}max_bad_row = 1", "number 1: Unknown option: max_bad_row. Did you mean max_bad_rows?"),
        (f"{ONE}sources = []", "Did you mean source?"),
        (ONE.replace("[[table]]", "[[tables]]"), "It has tables in its place"),
        ('table = "a"', "needs a [[table]] section"),
        ('[[table]]\ntable = "a"', "Name its sources"),
        ('[[table]]\nsource = "a"', "Name the table"),
        ('[[table]]\ntable = "a"\nsource = 1', "source takes a path"),
        (f'dbname = "${{NOT_SET}}"\n{ONE}', "NOT_SET, which is not set"),
        (f'{ONE}password = "hunter2"', "password is for the whole job"),
        (f'password = ["hunter2"]\n{ONE}', "takes a value of type str"),
        ("password = hunter2", "not valid TOML"),
        (f"{ONE}rows_per_transaction = 5", "cannot commit in steps"),
        (ONE + ONE.replace('"a"', '"A"'), "Table a comes twice"),
        ('bad_row_file = "x"\n' + ONE + TWO, "Give each its own"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UsageError) as caught:
        read(text)
    assert message in caught.value.message
    assert "hunter2" not in str(caught.value)
