"""A manual's options as a click command: parsing, --help, --version and shell completion."""

from collections.abc import Sequence
from typing import Any

import click

from ybload.cli.argv import plain_arguments
from ybload.cli.manual import CommandOption, Manual
from ybload.errors import UsageError
from ybload.version import __version__

# Longer flags get a line of their own, which leaves room for the help in 80 columns.
_FLAG_COLUMNS = 26


def parse(manual: Manual, arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]] | None:
    """The positional arguments, and the options that were given, by name.

    None if the request has been answered already, as --help is.
    """
    plain, switches = plain_arguments(arguments, manual.options())
    try:
        values = _Command(manual).main(
            plain, manual.name, standalone_mode=False, windows_expand_args=False, max_content_width=110
        )
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    if not isinstance(values, dict):
        return None
    words = list(values.pop("words"))
    return words, {name: value for name, value in values.items() if value not in (None, ())} | switches


class _Command(click.Command):
    def __init__(self, manual: Manual) -> None:
        words = click.Argument(["words"], nargs=-1, type=_ValueType(str, manual.actions))
        super().__init__(manual.name, callback=dict, params=[*map(_click_option, manual.options()), words])
        click.version_option(__version__, message="%(prog)s %(version)s")(self)
        self._manual = manual

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        manual = self._manual
        for number, usage in enumerate(manual.usage):
            formatter.write_usage(manual.name, usage, "       " if number else "Usage: ")
        with formatter.indentation():
            for paragraph in manual.description:
                formatter.write_paragraph()
                formatter.write_text(paragraph)
        for heading, options in manual.help_sections().items():
            with formatter.section(heading):
                formatter.write_dl([(option.synopsis, option.help) for option in options], _FLAG_COLUMNS)
        with formatter.section("Help"):
            formatter.write_dl([("--help", "Show this text."), ("--version", "Show the version.")])
        with formatter.section("Examples"):
            for purpose, command in manual.examples.items():
                formatter.write_text(f"{purpose}:")
                formatter.write(f"    {command}\n")
        with formatter.section("Exit codes"):
            formatter.write_dl(list(manual.exit_codes.items()))


def _click_option(option: CommandOption) -> click.Option:
    declaration = option.declaration
    names = [option.name, *declaration.flags]
    if declaration.kind is bool:
        return click.Option(names, is_flag=True, default=None, help=option.help)
    completions = declaration.choices or (() if declaration.metavar in ("FILE", "DIR") else None)
    value_type = _ValueType(declaration.kind, completions)
    return click.Option(names, type=value_type, multiple=declaration.repeatable, help=option.help)


class _ValueType(click.ParamType):  # type: ignore[type-arg]  # Generic only in recent versions of click.
    """Converts numbers and offers completions. The option groups check ranges and choices."""

    name = "word"

    def __init__(self, kind: type, completions: Sequence[str] | None) -> None:
        """The shell offers `completions`; file names if that is empty; nothing if it is None."""
        self._kind = kind
        self._completions = completions

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._kind(value)
        except ValueError:
            # The message omits the value: someone used to MySQL may have given -p the password.
            self.fail(f"it takes a {'whole ' * (self._kind is int)}number", param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        if self._completions is None:
            return []
        if not self._completions:
            return [CompletionItem(incomplete, type="file")]
        typed = incomplete.lower()
        return [CompletionItem(choice) for choice in self._completions if choice.lower().startswith(typed)]
