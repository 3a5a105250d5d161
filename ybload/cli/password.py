"""-W: asking for the password."""

import os
import sys
from dataclasses import dataclass, replace

from ybload.cli.process import quick_imports
from ybload.errors import UsageError
from ybload.options.declare import Group, option
from ybload.options.shared import ConnectionOptions
from ybload.report.lines import escaped, write_quietly


@dataclass(frozen=True)
class PromptOptions(Group):
    """Connection"""

    prompt: bool = option(False, "-W", "Ask for the password. Default: YBPASSWORD, else libpq's; never ask.")


def with_typed_password(connection: ConnectionOptions, *, stdin_is_data: bool = False) -> ConnectionOptions:
    with quick_imports():
        from ybload.postgres.endpoint import user_name

    prompt = f"Password for user {escaped(user_name(connection))}: "
    return replace(connection, password=_ask(prompt, stdin_is_data))


def _ask(prompt: str, stdin_is_data: bool) -> str:
    import getpass

    try:
        if _has_terminal():
            return getpass.getpass(prompt)
        if stdin_is_data:
            raise UsageError("-W has no terminal to ask on, and standard input is a source. Set YBPASSWORD")
        write_quietly(sys.stderr, f"{prompt}\n")
        if sys.stdin and (line := sys.stdin.readline()):
            return line.rstrip("\r\n")
    except EOFError:
        pass
    raise UsageError("-W got no password. Where nobody can type one, set YBPASSWORD or use ~/.pgpass")


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY))
    except OSError:
        return sys.stdin is not None and sys.stdin.isatty()
    return True
