"""The ybload command."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

from ybload.cancel import CancelToken
from ybload.cli import process
from ybload.cli.detach import Fork
from ybload.cli.gpload.flags import GploadFlags
from ybload.cli.manual import Manual
from ybload.cli.password import PromptOptions, with_typed_password
from ybload.cli.signals import Signals
from ybload.errors import UsageError, YbloadError
from ybload.options.declare import Group, option, refuse_first
from ybload.options.settings import Settings
from ybload.options.shared import LogOptions
from ybload.report.lines import json_line, write_quietly

if TYPE_CHECKING:
    from ybload.cli.gpload.control import ControlFile

_STANDARD_INPUT = {"-", "/dev/stdin", "/dev/fd/0"}
_CONSOLE = {"/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2"}
_GPLOAD_WARNING, _GPLOAD_FAILURE = 1, 2


@dataclass(frozen=True)
class ModeOptions(Group):
    """Other ways to run"""

    describe: bool = option(
        False,
        "--describe",
        "Show the sources, their schema and first rows; with -t and a server, how they fit the table.",
    )
    detach: bool = option(
        False, "--detach", "Check the load, print its job id and go on in the background. Implies --history."
    )
    job_file: str | None = option(
        None, "--job FILE", "Load the tables that this TOML file lists, in one transaction."
    )
    control_file: str | None = option(
        None, "-f FILE", "Take the load from a gpload control file, and use gpload's exit codes."
    )


MANUAL = Manual(
    name="ybload",
    summary="load Parquet, lake tables, CSV, JSON Lines and ORC into PostgreSQL",
    usage=(
        "[OPTIONS] -t [SCHEMA.]TABLE SOURCE...",
        "[OPTIONS] --job JOB.toml",
        "[OPTIONS] --describe SOURCE...",
        "[OPTIONS] -f CONTROL.yml",
    ),
    description=(
        "Load Parquet, a Delta, Iceberg or Paimon table, delimited text, JSON Lines or ORC into a PostgreSQL "
        "table. Fields match columns by name. A value "
        "that does not fit makes a bad row, and by default the load commits whole or not at all.",
        "A SOURCE is a file, a directory, a glob, - for standard input, or a URI that starts with s3://, "
        "gs://, azure://, oss://, iceberg://, https:// or gpfdist://.",
        "Options may follow the sources. Listed values may be in any case, and a flag may be followed by "
        "true or false. @FILE reads more arguments from a file, where they are separated by blanks or line "
        "ends and quoted with ' or \"; a line that starts with # is a comment.",
    ),
    groups=(*Settings.groups().values(), PromptOptions, ModeOptions, GploadFlags),
    examples={
        "Load a file": "ybload -d premdb -U loader -W -t match match.snappy.parquet",
        "Try it without a server": "ybload --embedded db --create-table -t match match.snappy.parquet",
        "Replace a table's rows with a bucket's": "ybload -t sales --truncate-before-insert s3://lake/sales/",
        "Update or insert by key": "ybload -t users --write-op upsert --key-field-names id users.csv.gz",
        "Read a pipe, and set up to 10 bad rows aside": "zcat hits.gz | ybload -t hits --max-bad-rows 10 -",
        "From cron, keep a table equal to a lake": "ybload -q -l load.log -t events --sync s3://lake/events/",
        "From cron, load each new file once": "ybload -q -l load.log -t events --skip-loaded /data/events",
    },
    exit_codes={
        "0": "Committed, with no more bad rows than allowed.",
        "1": "Failed, and nothing was committed.",
        "2": "Wrong usage.",
        "3": "Failed or stopped with part committed; the message says how to finish.",
        "4": "The outcome of the commit is unknown; the message says how to check.",
        "5": "With --verify: the table differs from the sources.",
        "128+N": "Ended by signal N, and nothing was committed.",
        "With -f": "0 loaded, 1 loaded with bad rows under LOG_ERRORS, 2 any failure.",
    },
    common=(
        *("dbname", "table", "sync", "skip_loaded", "write_op", "truncate_before_insert", "create_table"),
        *("max_bad_rows", "dryrun", "describe", "logfile", "quiet"),
    ),
)


def main() -> NoReturn:
    process.run(MANUAL, _run)


def _run(sources: list[str], values: dict[str, Any], signals: Signals) -> int:
    mode, flags = ModeOptions.pick(values), GploadFlags.pick(values)
    values = {name: value for name, value in values.items() if name not in vars(mode) | vars(flags)}
    if mode.job_file is not None and (others := [flag for flag in mode.given() if flag != "--job"]):
        raise UsageError(f"--job cannot be used with {others[0].replace('control_file', '-f')}")
    if mode.control_file is None:
        if flags.given():
            raise UsageError("-D, -v, -V, --gpfdist_timeout, --max_retries and --no_auto_trans need -f")
        if mode.job_file is not None:
            return _job(mode.job_file, sources, values, signals)
        return _start(sources, values, mode, signals)
    try:
        from ybload.cli.gpload.control import read_control

        if sources:
            raise UsageError("-f takes its sources from the control file, and none from the command line")
        control = read_control(mode.control_file, flags.translated() | values)
        control.warnings.extend(flags.warnings)
        return _start(control.sources, control.values, mode, signals, control)
    except (Exception, KeyboardInterrupt) as error:
        failure = process.as_failure(error, signals)
        process.print_failure(MANUAL, failure)
        _log_control_failure(failure, values)
        return _GPLOAD_FAILURE


def _log_control_failure(failure: YbloadError, values: dict[str, Any]) -> None:
    """Write the failure to the log file too, where the users of tools such as Kettle look for it."""
    from ybload.report.log import open_log

    with suppress(YbloadError), open_log(replace(LogOptions.pick(values), log_level="OFF")) as log:
        log.fatal("failed", f"FAILED BULK LOAD: {failure.message}", failure.details)


def _start(
    sources: list[str],
    values: dict[str, Any],
    mode: ModeOptions,
    signals: Signals,
    control: "ControlFile | None" = None,
) -> int:
    settings = _settings(sources, values, mode)
    if mode.describe:
        return _describe(sources, settings)
    on_checked = None
    if mode.detach:
        fork = Fork(signals)
        if fork.in_parent:
            return _print_job_id(fork, settings.log)
        on_checked = fork.leave_console
    return _load(sources, settings, signals, on_checked, control)


def _settings(sources: list[str], values: dict[str, Any], mode: ModeOptions) -> Settings:
    if mode.detach:
        # The job id is all that standard output gets, so that a script can capture it.
        values = values | {"history": True, "quiet": True}
    settings = Settings.of({name: value for name, value in values.items() if name != "prompt"})
    mistakes = {
        "Name the target table with -t": not settings.write.table and not mode.describe,
        "Name at least one source: a file, a directory, a URI, or - for standard input": not sources,
        "--detach needs a load to run, which --describe, --dryrun and --verify are not": (
            mode.detach and (mode.describe or settings.write.dryrun)
        ),
        "--detach leaves the console, so --bad-row-file must be a file": (
            mode.detach and settings.bad_rows.bad_row_file in _CONSOLE
        ),
    }
    refuse_first(mistakes)
    if not values.get("prompt"):
        return settings
    # The password is asked for last, so that nobody types it only to be told of a mistake.
    stdin_is_data = not _STANDARD_INPUT.isdisjoint(sources)
    return replace(settings, connection=with_typed_password(settings.connection, stdin_is_data=stdin_is_data))


def _print_job_id(fork: Fork, options: LogOptions) -> int:
    job_id = fork.job_id()
    if job_id is None:
        return fork.exit_code()
    as_json = options.log_format == "json"
    line = json_line({"event": "detached", "job_id": job_id}) if as_json else f"{job_id}\n"
    write_quietly(sys.stdout, line)
    return 0


def _load(
    sources: list[str],
    settings: Settings,
    signals: Signals,
    on_checked: Callable[[int], None] | None,
    control: "ControlFile | None",
) -> int:
    cancel_token = signals.cancel_token()
    with process.quick_imports():
        from ybload.loader.run import run_load
        from ybload.report.failure import failure_for
        from ybload.report.log import open_log

    with open_log(settings.log) as log:
        for warning in control.warnings if control else ():
            log.warn("control_file", warning)
        try:
            result = run_load(sources, settings, log, cancel_token, on_checked)
            return _GPLOAD_WARNING if control and control.logs_errors and result.bad_rows else 0
        except YbloadError as error:
            failure = error
        except Exception as error:
            failure = failure_for(log, error, cancel_token)
            log.fatal("failed", f"FAILED BULK LOAD: {failure.message}", failure.details)
    return _GPLOAD_FAILURE if control else process.exit_code(failure, signals)


def _job(path: str, sources: list[str], values: dict[str, Any], signals: Signals) -> int:
    from ybload.options.job_file import read_job

    if sources:
        raise UsageError("--job takes its sources from the job file, and none from the command line")
    prompt = values.pop("prompt", False)
    entries = read_job(path, values, {})
    if prompt:
        stdin_is_data = any(not _STANDARD_INPUT.isdisjoint(entry.sources) for entry in entries)
        typed = with_typed_password(entries[0].settings.connection, stdin_is_data=stdin_is_data)
        entries = [entry._replace(settings=replace(entry.settings, connection=typed)) for entry in entries]
    cancel_token = signals.cancel_token()
    with process.quick_imports():
        from ybload.loader.job.run import run_job
        from ybload.report.log import open_log

    with open_log(entries[0].settings.log) as log:
        try:
            run_job(entries, log, cancel_token)
        except YbloadError as error:
            return process.exit_code(error, signals)
    return 0


def _describe(sources: list[str], settings: Settings) -> int:
    with process.quick_imports():
        from ybload.loader.describe import describe
        from ybload.report.failure import failure_for
        from ybload.report.log import open_log

    # The description is the output, so INFO lines stay out of it.
    with open_log(replace(settings.log, quiet=True)) as log:
        cancel_token = CancelToken()
        try:
            lines = describe(sources, settings, log, cancel_token)
        except Exception as error:
            failure = failure_for(log, error, cancel_token)
            log.fatal("fatal", failure.message, failure.details)
            return failure.exit_code
    process.print_lines(lines)
    return 0
