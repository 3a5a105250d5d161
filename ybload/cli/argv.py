"""What Yellowbrick's command line has and click lacks: @FILE, and flags followed by true or false."""

import os
import re
import shlex
from collections import deque
from collections.abc import Iterable, Sequence

from ybload.cli.manual import CommandOption
from ybload.errors import UsageError
from ybload.options.load import ColumnOptions, LineOptions, SourceOptions, ValueOptions, WriteOptions
from ybload.options.shared import DialectOptions

# These limits stop a file that names itself, and a data file given by mistake.
MAX_FILES = 100
MAX_FILE_BYTES = 16 << 20

_TRUTH = {"true": True, "false": False}
_AFFECT_ROWS = {
    field.name
    for group in (SourceOptions, DialectOptions, LineOptions, ColumnOptions, ValueOptions, WriteOptions)
    for field, _ in group.declared()
}
"""Options that change which rows are stored. Two values for one of them are refused, not overridden."""


def plain_arguments(
    arguments: Sequence[str], options: Iterable[CommandOption]
) -> tuple[list[str], dict[str, bool]]:
    """The arguments that are left for click, and the flags that were set or cleared, by name."""
    by_flag = {flag: option for option in options for flag in option.declaration.flags}
    # Each word has the number of its @FILE, or 0 on the command line.
    waiting, files = deque((word, 0) for word in arguments), 0
    plain: list[str] = []
    singles = _SingleValues()
    while waiting and waiting[0][0] != "--":
        word, origin = waiting.popleft()
        flag, equals, attached = word.partition("=")
        if (option := by_flag.get(word[:2])) and word[2:] and option.declaration.kind is not bool:
            flag, equals, attached = word[:2], "=", word[2:]
        option = by_flag.get(flag)
        following = waiting[0][0] if waiting else None
        if word.startswith("@") and word[1:]:
            if (files := files + 1) > MAX_FILES:
                raise UsageError(f"More than {MAX_FILES} @FILE arguments: does {word[1:]} name itself?")
            waiting.extendleft((inner, files) for inner in reversed(_words_in(word[1:])))
        elif option and option.declaration.kind is bool:
            if not equals:
                attached = waiting.popleft()[0] if following and following.lower() in _TRUTH else "true"
            if attached.lower() not in _TRUTH:
                raise UsageError(f"{flag} takes true, false or no value")
            singles.take(option, flag, attached.lower(), origin)
        elif option:
            # An unset shell variable leaves this gap. Taking the next option as the value would drop that
            # option unnoticed, and turn its value, perhaps a secret, into a source.
            if not equals and (following is None or following.partition("=")[0] in by_flag):
                raise UsageError(f"{flag} needs a value")
            value = attached if equals else waiting.popleft()[0]
            if option.declaration.repeatable:
                plain += [flag, value]
            else:
                singles.take(option, flag, value, origin)
        else:
            plain.append(word)
    return [*singles.words, *plain, *(word for word, _ in waiting)], singles.switches


class _SingleValues:
    """The options that hold one value. The command line wins over an @FILE, and otherwise the later one."""

    def __init__(self) -> None:
        self._given: dict[str, tuple[CommandOption, str, int]] = {}

    def take(self, option: CommandOption, flag: str, value: str, origin: int) -> None:
        _, earlier, earlier_origin = self._given.get(option.name, (option, value, origin))
        same = earlier.lower() == value.lower() if option.declaration.choices else earlier == value
        strict = option.name in _AFFECT_ROWS and option.declaration.kind is not bool
        if strict and earlier_origin == origin and not same:
            raise UsageError(f"{flag} takes one value, but is given both {earlier!r} and {value!r}")
        if earlier_origin or not origin:
            self._given[option.name] = option, value, origin

    @property
    def words(self) -> list[str]:
        given = (pair for pair in self._given.values() if pair[0].declaration.kind is not bool)
        return [word for option, value, _ in given for word in (option.declaration.flags[-1], value)]

    @property
    def switches(self) -> dict[str, bool]:
        given = self._given.values()
        return {option.name: _TRUTH[value] for option, value, _ in given if option.declaration.kind is bool}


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
    # Backslashes and # are data here: `--delimiter \t`, `--nullmarker #N/A`.
    lexer.escape = lexer.commenters = ""
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        raise UsageError(f"A quote in {path} is never closed") from None
