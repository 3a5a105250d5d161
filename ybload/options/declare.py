"""How an option is declared: a dataclass field that carries its flags, help and allowed values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import cached_property
from numbers import Integral
from os import PathLike, fsencode, fspath
from typing import Any, NamedTuple, Self, TypeVar, cast

from ybload.errors import UsageError
from ybload.options.forms import Form, is_collection

T = TypeVar("T")


class Declaration(NamedTuple):
    """An option's flags, help and allowed values."""

    flags: tuple[str, ...]
    help: str
    metavar: str
    """What stands for the value in the help: a word such as FILE, or the choices with | between."""
    repeatable: bool
    kind: type
    """bool, int, float or str; for a repeatable option, of each value."""
    minimum: float | None = None
    maximum: float | None = None
    secret: bool = False
    any_bytes: bool = False
    """The value may stand for bytes that are not UTF-8, as a FILE or DIR always may."""
    form: Form | None = None

    @property
    def is_path(self) -> bool:
        return self.metavar in ("FILE", "DIR")

    @property
    def choices(self) -> list[str]:
        return self.metavar.split("|") if "|" in self.metavar else []


def option(default: T, synopsis: str, help: str, **details: Any) -> T:
    """Declare an option as the help shows it, such as `-l --logfile FILE` or `--format csv|text`.

    With an empty `synopsis` only Python can give it. `details` are fields of `Declaration`. Unless they
    name a `kind`, the option is a flag if its default is a bool, an int if it has a `minimum`, or else text.
    """
    flags = synopsis.split()
    metavar = flags.pop() if flags and not flags[-1].startswith("-") else ""
    details.setdefault("kind", bool if isinstance(default, bool) else int if "minimum" in details else str)
    declaration = Declaration(tuple(flags), help, metavar, isinstance(default, tuple), **details)
    return field(default=default, repr=not declaration.secret, metadata={"option": declaration})


@dataclass(frozen=True)
class Group:
    """Options that belong together. A subclass's docstring is its heading in the help."""

    @classmethod
    def declared(cls) -> Iterator[tuple[Field[Any], Declaration]]:
        return ((member, member.metadata["option"]) for member in fields(cls))

    @classmethod
    def flag(cls, name: str) -> str:
        """An option's long flag, for use in a message."""
        flags = next(declaration.flags for member, declaration in cls.declared() if member.name == name)
        return next((flag for flag in flags if flag.startswith("--")), name)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build the group from those of `values` that are its own. None stands for the default."""
        checked = {
            member.name: _checked(cls.flag(member.name), declaration, values[member.name])
            for member, declaration in cls.declared()
            if values.get(member.name) is not None
        }
        return cls(**checked)

    def given(self) -> Mapping[str, Any]:
        """The values that are not the default, by flag."""
        return self._given

    @cached_property
    def _given(self) -> dict[str, Any]:
        """Kept, since a load asks for each of thousands of files."""
        values = ((member, getattr(self, member.name)) for member in fields(self))
        return {self.flag(member.name): value for member, value in values if value != member.default}


@dataclass(frozen=True)
class Groups:
    """All the options of a command. Each field of a subclass is a group."""

    @classmethod
    def groups(cls) -> dict[str, type[Group]]:
        return {member.name: cast(type[Group], member.type) for member in fields(cls)}

    @classmethod
    def declared(cls) -> dict[str, Declaration]:
        """Each option, by its Python name."""
        return {
            member.name: declared for group in cls.groups().values() for member, declared in group.declared()
        }

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Check and group options that are given by their Python names."""
        cls.check_names(values)
        return cls.pick(values)

    @classmethod
    def check_names(cls, names: Iterable[str], also: Iterable[str] = ()) -> None:
        known = [*cls.declared(), *also]
        if unknown := sorted(set(names) - set(known)):
            from difflib import get_close_matches

            likely = [match for name in unknown for match in get_close_matches(name, known, 1)]
            hint = f". Did you mean {', '.join(likely)}?" if likely else ""
            raise UsageError(f"Unknown option: {', '.join(unknown)}{hint}")

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: group.pick(values) for name, group in cls.groups().items()})


def refuse_first(mistakes: Mapping[str, object]) -> None:
    """Raise a UsageError with the first message whose condition is true."""
    for message, applies in mistakes.items():
        if applies:
            raise UsageError(message)


def check_text(what: str, text: str, *, any_bytes: bool) -> None:
    """Refuse lone surrogates, which no encoding can hold. The message omits the text, which may be secret."""
    try:
        fsencode(text) if any_bytes else text.encode()
    except UnicodeError:
        raise UsageError(f"{what} is not UTF-8 text") from None


def _checked(flag: str, declaration: Declaration, value: Any) -> Any:
    if declaration.form:
        value = declaration.form.to_text(flag, value)
    if not declaration.repeatable:
        return _checked_one(flag, declaration, value)
    values = value if is_collection(value) else [value]
    return tuple(_checked_one(flag, declaration, item) for item in values)


def _checked_one(flag: str, declaration: Declaration, value: Any) -> Any:
    if isinstance(value, PathLike):
        value = fspath(value)
    elif isinstance(value, Integral) and not isinstance(value, bool):
        value = int(value)
    kinds = (int, float) if declaration.kind is float else declaration.kind
    if not isinstance(value, kinds) or (isinstance(value, bool) and declaration.kind is not bool):
        raise UsageError(f"{flag} takes a value of type {declaration.kind.__name__}")
    if isinstance(value, str):
        check_text(flag, value, any_bytes=declaration.any_bytes or declaration.is_path)
    checked: Any = value
    if declaration.choices:
        for choice in declaration.choices:
            if choice.lower() == checked.lower():
                return choice
        raise UsageError(f"{flag} takes one of {', '.join(declaration.choices)}, not {value!r}")
    if declaration.minimum is not None and not checked >= declaration.minimum:
        raise UsageError(f"{flag} must be at least {declaration.minimum}, not {value}")
    if declaration.maximum is not None and not checked <= declaration.maximum:
        raise UsageError(f"{flag} must be at most {declaration.maximum}, not {value}")
    return value
