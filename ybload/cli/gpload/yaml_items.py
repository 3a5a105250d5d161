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
class YamlItem:
    """A key and its value. It is false if the value is missing."""

    path: str
    key: str
    node: yaml.Node | None

    def __bool__(self) -> bool:
        return self.node is not None and self.node.tag != "tag:yaml.org,2002:null"

    def error(self, what: str) -> UsageError:
        return UsageError(f"{_location(self.path, self.node and self.node.start_mark)}: {self.key} {what}")

    def required(self) -> "YamlItem":
        if not self or (self.node and self.node.value == []):
            raise self.error("is missing")
        return self

    def text(self) -> str | None:
        if not self:
            return None
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("takes a single value")
        return self._checked(self.node.value)

    def choice(self, choices: Collection[str]) -> str | None:
        text = self.text()
        if text is not None and text.lower() not in choices:
            raise self.error(f"takes one of {', '.join(choices)}")
        return text and text.lower()

    def truth(self) -> bool:
        return _TRUTH[self.choice(_TRUTH) or "false"]

    def number(self) -> int | None:
        text = self.text()
        if text is not None and not (text.isdecimal() and len(text) < 19):
            raise self.error("takes a whole number")
        return None if text is None else int(text)

    def texts(self) -> list[str]:
        """A list's values. A single value counts as a list of one."""
        return [element.required().text() or "" for element in self._elements()]

    def pairs(self) -> Iterator["YamlItem"]:
        """The entries of a map or, as gpload writes most of them, of a list of maps."""
        for element in self._elements():
            if not isinstance(element.node, yaml.MappingNode):
                raise element.error("must hold entries of the form `name: value`")
            for key, value in element.node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise element.error("has a key that is not a name")
                yield YamlItem(self.path, element._checked(key.value), value)

    def section(self, keys: str, repeatable: str = "") -> "YamlSection":
        section = YamlSection(self.path, [])
        for element in self.pairs():
            item = YamlItem(self.path, element.key.upper(), element.node)
            if item.key not in keys.split():
                raise item.error(f"is not a key of {self.key}, which takes {', '.join(keys.split())}")
            if item.key not in repeatable.split() and any(other.key == item.key for other in section.items):
                raise item.error("is given twice")
            section.items.append(item)
        return section

    def _checked(self, text: str) -> str:
        if "\0" in text:
            raise self.error("cannot hold a NUL character")
        try:
            # A file written as JSON spells an emoji as two surrogates, which this joins.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self.error(r"holds an escape from \ud800 to \udfff, which is no character alone") from None

    def _elements(self) -> list["YamlItem"]:
        if isinstance(self.node, yaml.SequenceNode):
            return [YamlItem(self.path, self.key, node) for node in self.node.value]
        return [self] if self else []


@dataclass(frozen=True)
class YamlSection:
    """The entries of a map, by their keys in upper case."""

    path: str
    items: list[YamlItem]

    def __getitem__(self, key: str) -> YamlItem:
        return next(self.all(key), YamlItem(self.path, key, None))

    def all(self, key: str) -> Iterator[YamlItem]:
        return (item for item in self.items if item.key == key)


def read_yaml(path: str) -> YamlItem:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path} is larger than 1 MB, the limit for a control file")
        _refuse_aliases_and_tags(path, content)
        return YamlItem(path, "the file", yaml.compose(content, yaml.SafeLoader))
    except OSError as error:
        raise UsageError(f"Cannot read the control file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        problem = (error.problem or "").partition("'")[0].strip()
        raise UsageError(f"{_location(path, error.problem_mark)}: not valid YAML ({problem})") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise UsageError(f"{path} is not UTF-8 text, or holds a control character") from None


def _refuse_aliases_and_tags(path: str, content: bytes) -> None:
    """Aliases let a small file expand without bound, and tags ask for objects."""
    depth = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        location = _location(path, event.start_mark)
        if depth > MAX_DEPTH:
            raise UsageError(f"{location}: nested more than {MAX_DEPTH} levels deep")
        if getattr(event, "anchor", None) or getattr(event, "tag", None):
            raise UsageError(
                f"{location}: YAML tags and aliases are refused. Quote text that starts with ! & or *"
            )


def _location(path: str, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else path
