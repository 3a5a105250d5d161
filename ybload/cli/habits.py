"""The habits of Yellowbrick's command line that click lacks: @FILE, and flags followed by true or false."""

import os
import re
import shlex
from collections import deque
from collections.abc import Iterable, Sequence

from ybload.cli.manual import Entry
from ybload.errors import UsageError

# Far above any real use; they stop a file that names itself, and a data file given by mistake.
MAX_FILES = 100
MAX_FILE_BYTES = 16 << 20

_TRUTH = {"true": True, "false": False}


def plain_arguments(arguments: Sequence[str], entries: Iterable[Entry]) -> tuple[list[str], dict[str, bool]]:
    """The arguments that are left for click, and the flags that were set or cleared, by name."""
    by_flag = {flag: entry for entry in entries for flag in entry.declaration.flags}
    waiting, files = deque(arguments), 0
    plain: list[str] = []
    switches: dict[str, bool] = {}
    while waiting and waiting[0] != "--":
        word = waiting.popleft()
        flag, equals, attached = word.partition("=")
        entry = by_flag.get(flag)
        if word.startswith("@") and word[1:]:
            if (files := files + 1) > MAX_FILES:
                raise UsageError(f"More than {MAX_FILES} @FILE arguments: does {word[1:]} name itself?")
            waiting.extendleft(reversed(_words_in(word[1:])))
        elif entry and entry.declaration.kind is bool:
            if not equals:
                attached = waiting.popleft() if waiting and waiting[0].lower() in _TRUTH else "true"
            if attached.lower() not in _TRUTH:
                raise UsageError(f"{flag} takes true, false or no value")
            switches[entry.name] = _TRUTH[attached.lower()]
        elif entry and not equals:
            # An unset shell variable leaves this gap. Taking the next option as the value would drop that
            # option unnoticed, and turn its value, perhaps a secret, into a source.
            if not waiting or waiting[0].partition("=")[0] in by_flag:
                raise UsageError(f"{flag} needs a value")
            plain += [word, waiting.popleft()]
        else:
            plain.append(word)
    return [*plain, *waiting], switches


def _words_in(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read arguments from {path}: {error.strerror}. If @{path} is a source, write ./@{path}"
        ) from None
    if len(content) > MAX_FILE_BYTES or b"\0" in content:
        raise UsageError(f"{path} is not a file of arguments: it must be text of at most 16 MB")
    lexer = shlex.shlex(
        re.sub(r"(?m)^[ \t]*#.*", "", os.fsdecode(content).removeprefix("\ufeff")), posix=True
    )
    # Both are data here: `--delimiter \t`, `--nullmarker #N/A`.
    lexer.escape = lexer.commenters = ""
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        raise UsageError(f"A quote in {path} is never closed") from None
