"""The ybunload command."""

from dataclasses import replace
from typing import Any, NoReturn

from ybload.cli import process
from ybload.cli.manual import Manual
from ybload.cli.password import PromptOptions, with_typed_password
from ybload.cli.signals import Signals
from ybload.errors import UsageError, YbloadError
from ybload.options.unload import UnloadSettings

MANUAL = Manual(
    name="ybunload",
    summary="unload a PostgreSQL table or query to CSV, text or Parquet files",
    usage=("[OPTIONS] -t [SCHEMA.]TABLE -o DIRECTORY_OR_URI", "[OPTIONS] --select SQL -o DIRECTORY_OR_URI"),
    description=(
        "Write a table or a query's rows, from one snapshot, to files in a directory or under a URI that "
        "starts with s3://, gs://, azure:// or oss://. The files get their names only once all are "
        "complete, and the log gives the ybload options that load them back.",
        "A delimiter is one ASCII character, a row ends in LF, CRLF or CR, and quotes and escapes cannot be "
        "turned off. Listed values may be in any case, a flag may be followed by true or false, and @FILE "
        "reads more arguments from a file.",
    ),
    groups=(*UnloadSettings.groups().values(), PromptOptions),
    examples={
        "Unload a table as CSV": "ybunload -d premdb -t match -o match",
        "Unload a query as Parquet": "ybunload --select 'TABLE sales LIMIT 1000' --format parquet -o sample",
        "Refresh a copy in a bucket": "ybunload -t sales --compress zstd --overwrite -o s3://lake/sales/",
    },
    exit_codes={
        "0": "All the files are in place.",
        "1": "Failed, and no file was added or replaced.",
        "2": "Wrong usage.",
        "3": "Failed while putting the files in place; run it again with --overwrite.",
        "128+N": "Ended by signal N, and no file was added or replaced.",
    },
)


def main() -> NoReturn:
    process.run(MANUAL, _run)


def _run(words: list[str], values: dict[str, Any], signals: Signals) -> int:
    if words:
        raise UsageError("Only options are taken: give -o before the directory, and quote the query")
    settings = UnloadSettings.pick(values)
    if values.get("prompt"):
        settings = replace(settings, connection=with_typed_password(settings.connection))
    cancel_token = signals.cancel_token()
    with process.quick_imports():
        from ybload.report.log import open_log
        from ybload.unloader.run import Unload

        unload = Unload(settings, cancel_token)
    with open_log(settings.log) as log:
        try:
            unload.run(log)
        except YbloadError as error:
            return process.exit_code(error, signals)
    return 0
