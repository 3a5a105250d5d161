"""What a command says about itself: the one source of its options, its --help and its man page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ybload.options.declare import Declaration, Group

VARIABLES = {
    "YBHOST, YBPORT, YBUSER, YBDATABASE": "Used when -h, -p, -U or -d is not given.",
    "YBPASSWORD": "The password, unless -W is given.",
    "PGHOST, PGPASSFILE, PGSERVICE, ...": "libpq's own variables and files supply the rest.",
}


class CommandOption(NamedTuple):
    """An option that can be given on the command line."""

    name: str
    default: Any
    declaration: Declaration

    @property
    def flags(self) -> str:
        return ", ".join(self.declaration.flags)

    @property
    def synopsis(self) -> str:
        return f"{self.flags} {self.declaration.metavar}".strip()

    @property
    def help(self) -> str:
        if self.declaration.repeatable:
            return f"{self.declaration.help} Repeatable."
        return f"{self.declaration.help} Default: {self.default}." if self.default else self.declaration.help


class Manual(NamedTuple):
    name: str
    summary: str
    usage: Sequence[str]
    """Each way to call the command, without its name."""
    description: Sequence[str]
    groups: Sequence[type[Group]]
    """Groups with the same heading are shown as one."""
    examples: Mapping[str, str]
    """Example commands, by their purpose."""
    exit_codes: Mapping[str, str]
    actions: Sequence[str] = ()
    """The words that the shell offers as first argument. Without any it offers file names."""
    common: Sequence[str] = ()
    """The names of the options that most people need. --help shows them first."""

    def sections(self) -> dict[str, list[CommandOption]]:
        sections: dict[str, list[CommandOption]] = {}
        for group in self.groups:
            sections.setdefault(group.__doc__ or "Options", []).extend(
                CommandOption(field.name, field.default, declaration)
                for field, declaration in group.declared()
                if declaration.flags
            )
        return sections

    def help_sections(self) -> dict[str, list[CommandOption]]:
        """Return the sections, with the common options moved to one of their own at the front."""
        by_name = {option.name: option for option in self.options()}
        sections = {"Common options": [by_name[name] for name in self.common]} | {
            heading: [option for option in options if option.name not in self.common]
            for heading, options in self.sections().items()
        }
        return {heading: options for heading, options in sections.items() if options}

    def options(self) -> Iterator[CommandOption]:
        return (option for section in self.sections().values() for option in section)
