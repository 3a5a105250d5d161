"""The YAML of a gpload control file, as text that remembers its line.

No object is ever constructed from it, and every scalar stays text: to YAML, `ESCAPE: OFF` and a column named
`no` are booleans, and the password 0123 is a number. No message quotes a value, which could be the password.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from ybload.errors import UsageError

# A real file has a few kilobytes and six levels; 1,600 mapped columns would take about 200 KB.
MAX_BYTES = 1 << 20
MAX_DEPTH = 20

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Item:
    """A key and its value. It is false if the value is missing."""

    path: str
    key: str
    node: yaml.Node | None

    def __bool__(self) -> bool:
        return self.node is not None and self.node.tag != "tag:yaml.org,2002:null"

    def fault(self, what: str) -> UsageError:
        return UsageError(f"{_place(self.path, self.node and self.node.start_mark)}: {self.key} {what}")

    def required(self) -> "Item":
        if not self or (self.node and self.node.value == []):
            raise self.fault("is missing")
        return self

    def text(self) -> str | None:
        if not self:
            return None
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.fault("takes a single value")
        return self._checked(self.node.value)

    def choice(self, choices: Collection[str]) -> str | None:
        text = self.text()
        if text is not None and text.lower() not in choices:
            raise self.fault(f"takes one of {', '.join(choices)}")
        return text and text.lower()

    def truth(self) -> bool:
        return _TRUTH[self.choice(_TRUTH) or "false"]

    def number(self) -> int | None:
        text = self.text()
        if text is not None and not (text.isdecimal() and len(text) < 19):
            raise self.fault("takes a whole number")
        return None if text is None else int(text)

    def texts(self) -> list[str]:
        """A list's values. A single value counts as a list of one."""
        return [each.required().text() or "" for each in self._elements()]

    def pairs(self) -> Iterator["Item"]:
        """The entries of a map or, as gpload writes most of them, of a list of maps."""
        for each in self._elements():
            if not isinstance(each.node, yaml.MappingNode):
                raise each.fault("must hold entries of the form `name: value`")
            for key, value in each.node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise each.fault("has a key that is not a name")
                yield Item(self.path, each._checked(key.value), value)

    def section(self, keys: str, repeatable: str = "") -> "Section":
        section = Section(self.path, [])
        for each in self.pairs():
            item = Item(self.path, each.key.upper(), each.node)
            if item.key not in keys.split():
                raise item.fault(f"is not a key of {self.key}, which takes {', '.join(keys.split())}")
            if item.key not in repeatable.split() and any(other.key == item.key for other in section.items):
                raise item.fault("is given twice")
            section.items.append(item)
        return section

    def _checked(self, text: str) -> str:
        if "\0" in text:
            raise self.fault("cannot hold a NUL character")
        try:
            # A file written as JSON spells an emoji as two surrogates, which this joins.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self.fault(r"holds an escape from \ud800 to \udfff, which is no character alone") from None

    def _elements(self) -> list["Item"]:
        if isinstance(self.node, yaml.SequenceNode):
            return [Item(self.path, self.key, node) for node in self.node.value]
        return [self] if self else []


@dataclass(frozen=True)
class Section:
    path: str
    items: list[Item]

    def __getitem__(self, key: str) -> Item:
        return next(self.all(key), Item(self.path, key, None))

    def all(self, key: str) -> Iterator[Item]:
        return (item for item in self.items if item.key == key)


def read_yaml(path: str) -> Item:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path} is larger than 1 MB, the limit for a control file")
        _refuse_tricks(path, content)
        return Item(path, "the file", yaml.compose(content, yaml.SafeLoader))
    except OSError as error:
        raise UsageError(f"Cannot read the control file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        problem = (error.problem or "").partition("'")[0].strip()
        raise UsageError(f"{_place(path, error.problem_mark)}: not valid YAML ({problem})") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise UsageError(f"{path} is not UTF-8 text, or holds a control character") from None


def _refuse_tricks(path: str, content: bytes) -> None:
    """Aliases let a small file expand without bound, and tags ask for objects."""
    depth = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        place = _place(path, event.start_mark)
        if depth > MAX_DEPTH:
            raise UsageError(f"{place}: nested more than {MAX_DEPTH} levels deep")
        if getattr(event, "anchor", None) or getattr(event, "tag", None):
            raise UsageError(
                f"{place}: YAML tags and aliases are refused. Quote text that starts with ! & or *"
            )


def _place(path: str, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else path
