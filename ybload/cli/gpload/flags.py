"""gpload's own flags, for scripts that call ybload in its place."""

from dataclasses import dataclass
from typing import Any

from ybload.errors import UsageError
from ybload.options.declare import Group, option


@dataclass(frozen=True)
class GploadFlags(Group):
    """gpload's flags, with -f"""

    gpload_dryrun: bool = option(False, "-D", "The same as --dryrun.")
    gpload_verbose: bool = option(False, "-v -V", "The same as --log-level DEBUG --logfile-log-level DEBUG.")
    gpfdist_timeout: int | None = option(
        None, "--gpfdist_timeout SECONDS", "Ignored with a warning, because no gpfdist is started.", kind=int
    )
    max_retries: int | None = option(
        None, "--max_retries N", "Must be 0, because ybload tries to connect only once.", kind=int
    )
    no_auto_trans: bool = option(False, "--no_auto_trans", "Refused: the load is always one transaction.")

    def translated(self) -> dict[str, Any]:
        """The options that these flags stand for. Raises UsageError for a flag that cannot be honoured."""
        if self.no_auto_trans:
            raise UsageError(
                "--no_auto_trans is not supported: TRUNCATE, BEFORE, the rows and AFTER commit together",
                ["Leave it out. Use psql afterwards for VACUUM, which cannot run in a transaction."],
            )
        if self.max_retries:
            raise UsageError(
                "--max_retries is not supported: ybload tries to connect once",
                ["Leave it out. To wait longer for the server, set PGCONNECT_TIMEOUT to the seconds."],
            )
        verbose = {"log_level": "DEBUG", "logfile_log_level": "DEBUG"} if self.gpload_verbose else {}
        return verbose | ({"dryrun": True} if self.gpload_dryrun else {})

    @property
    def warnings(self) -> list[str]:
        if self.gpfdist_timeout is None:
            return []
        return ["--gpfdist_timeout has no effect: the files are read directly, and no gpfdist is started"]
