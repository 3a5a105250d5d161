"""The man pages, the option reference and the options' types. `python -m ybload.cli.pages` rewrites them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ybload.cli import ybjobs, ybload, ybunload
from ybload.cli.keywords import keywords_module
from ybload.cli.manual import VARIABLES, Manual
from ybload.version import __version__

MANUALS = (ybload.MANUAL, ybunload.MANUAL, ybjobs.MANUAL)

_GENERATED = "Written from the option declarations by `python -m ybload.cli.pages`. Do not edit."


def pages() -> dict[str, str]:
    """Each page's text, by its path in the checkout."""
    man_pages = {f"man/{manual.name}.1": _man_page(manual) for manual in MANUALS}
    return man_pages | {
        "docs/options.md": _reference(),
        "ybload/options/keywords.py": keywords_module(_GENERATED),
    }


def _man_page(manual: Manual) -> str:
    lines = [
        f'.\\" {_GENERATED}',
        f'.TH {manual.name.upper()} 1 "" "ybload {__version__}" "User Commands"',
        # Options and URIs must not be broken or stretched.
        ".nh",
        ".ad l",
        ".SH NAME",
        f"{manual.name} \\- {_roff(manual.summary)}",
        ".SH SYNOPSIS",
        "\n.br\n".join(f"\\fB{manual.name}\\fR {_roff(usage)}" for usage in manual.usage),
        ".SH DESCRIPTION",
        "\n.PP\n".join(map(_roff, manual.description)),
        ".SH OPTIONS",
    ]
    for heading, options in manual.sections().items():
        lines.append(f".SS {heading}")
        for option in options:
            metavar = option.declaration.metavar
            value = f" \\fI{_roff(metavar)}\\fR" if metavar else ""
            lines += [".TP", f"\\fB{_roff(option.flags)}\\fR{value}", _roff(option.help)]
    lines += [".SS Help", *_definitions({"--help": "Show a summary.", "--version": "Show the version."})]
    lines += [".SH EXIT STATUS", *_definitions(manual.exit_codes)]
    lines += [".SH ENVIRONMENT", *_definitions(VARIABLES), ".SH EXAMPLES"]
    for purpose, command in manual.examples.items():
        lines += [".PP", _roff(f"{purpose}:"), ".RS", ".EX", _roff(command), ".EE", ".RE"]
    lines += [".SH SHELL COMPLETION", "For bash, put this line in ~/.bashrc; for zsh, write zsh_source."]
    lines += [".RS", ".EX", _roff(_completion(manual)), ".EE", ".RE", ".SH SEE ALSO"]
    others = [other.name for other in MANUALS if other is not manual]
    lines.append(", ".join(f"\\fB{name}\\fR(1)" for name in (*others, "psql")))
    return "\n".join(lines) + "\n"


def _definitions(meanings: Mapping[str, str]) -> Iterable[str]:
    return (f".TP\n\\fB{_roff(term)}\\fR\n{_roff(meaning)}" for term, meaning in meanings.items())


def _roff(text: str) -> str:
    """Escape text for roff, so that it can be pasted into a shell."""
    text = text.translate(str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "~": r"\(ti"}))
    return rf"\&{text}" if text.startswith(".") else text


def _completion(manual: Manual) -> str:
    return f'eval "$(_{manual.name.upper()}_COMPLETE=bash_source {manual.name})"'


def _reference() -> str:
    blocks = [f"<!-- {_GENERATED} -->", "# Options"]
    for manual in MANUALS:
        blocks += [f"## {manual.name}", _code(f"{manual.name} {usage}" for usage in manual.usage)]
        blocks += map(_markdown, manual.description)
        for heading, options in manual.sections().items():
            blocks += [f"### {heading}", _table("Option", {item.synopsis: item.help for item in options})]
        blocks += ["### Environment", _table("Variable", VARIABLES)]
        blocks += ["### Exit codes", _table("Code", manual.exit_codes)]
        examples = (f"# {purpose}\n{command}" for purpose, command in manual.examples.items())
        blocks += ["### Examples", _code(examples)]
    advice = "For bash, add these lines to `~/.bashrc`. For zsh, write `zsh_source`."
    blocks += ["## Shell completion", advice, _code(map(_completion, MANUALS))]
    return "\n\n".join(blocks) + "\n"


def _table(heading: str, meanings: Mapping[str, str]) -> str:
    rows = [(f"`{term}`", _markdown(meaning)) for term, meaning in meanings.items()]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])


def _code(lines: Iterable[str]) -> str:
    return "\n".join(["```sh", *lines, "```"])


def _markdown(text: str) -> str:
    """The text with its options and backslash sequences marked as code."""
    return re.sub(r"(?<!\S)(--?[A-Za-z][\w-]*|\\\w|@FILE)", r"`\1`", text)


if __name__ == "__main__":
    for name, text in pages().items():
        path = Path(__file__).parents[2] / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
