"""The source of `ybload/options/keywords.py`, which types the keyword arguments of the Python functions."""

import json
from collections.abc import Collection

from ybload.options.declare import Declaration, Groups
from ybload.options.settings import Settings
from ybload.options.unload import UnloadSettings

_HEAD = '''\
# {notice}
# ruff: noqa: E501
# fmt: off
"""The keyword arguments of the Python functions, for editors and type checkers. None means the default."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypedDict

from ybload.options.forms import DatabaseUrl
'''


def keywords_module(notice: str) -> str:
    classes = [
        _typed_dict("LoadOptions", Settings, without={"table"}),
        _typed_dict("UnloadOptions", UnloadSettings, without={"table", "output"}),
    ]
    return "\n\n".join([_HEAD.format(notice=notice), *classes])


def _typed_dict(name: str, settings: type[Groups], without: Collection[str]) -> str:
    lines = [f"class {name}(TypedDict, total=False):"]
    for option, declaration in settings.declared().items():
        if option not in without:
            docstring = json.dumps(declaration.help, ensure_ascii=False)
            lines += [f"    {option}: {_annotation(declaration)}", f'    ""{docstring}""']
    return "\n".join(lines) + "\n"


def _annotation(declaration: Declaration) -> str:
    kinds = [declaration.kind.__name__]
    if choices := declaration.choices:
        kinds = [f"Literal{json.dumps(list(dict.fromkeys([*choices, *map(str.lower, choices)])))}"]
    if declaration.is_path:
        kinds.append("PathLike[str]")
    if declaration.repeatable:
        kinds.append(f"Sequence[{' | '.join(kinds)}]")
    if declaration.form:
        kinds.append(declaration.form.annotation)
    return " | ".join([*kinds, "None"])
