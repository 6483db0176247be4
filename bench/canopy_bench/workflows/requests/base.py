"""A request holds the checked options of one command. `option` declares each of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from canopy_bench.core.errors import InputError


@dataclass
class Option:
    """An option takes its type from its annotation: a bool is a switch, a Sequence repeats, a Mapping takes pairs."""

    metavar: str
    help: str
    default: Any = None
    between: tuple[float, float] | None = None
    flags: tuple[str, ...] = ()
    """Its spellings on the command line, if they are not its name with hyphens."""
    positional: bool = False
    required: bool = False
    """The command line needs it. A Python call says so in its own signature."""
    nargs: int | str | None = None
    parse: Callable[[str], Any] = str
    """Splits a word of the command line into its parts, which the annotation then converts."""
    only_in: Literal["shell", "python"] | None = None

    def bind(self, name: str, annotation: Any, heading: str) -> None:
        self.annotation, self.heading = annotation, heading
        self.flags = (name,) if self.positional else self.flags or (f"--{name.replace('_', '-')}",)
        is_optional = get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)
        self.kind = get_args(annotation)[0] if is_optional else annotation
        self.container = get_origin(self.kind)
        if self.default is None and not is_optional:
            self.default = {bool: False, Sequence: (), Mapping: {}}.get(self.container or self.kind)

    @property
    def description(self) -> str:
        if not self.default or self.kind is bool:
            return self.help
        return f"{self.help}; default: {', '.join(self.default) if self.container is Sequence else self.default}"

    def checked(self, value: Any) -> Any:
        """Converts a word of the command line or a Python value to the option's type."""
        from pydantic import TypeAdapter, ValidationError

        if self.container is Sequence:
            value = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
        try:
            value = TypeAdapter(self.annotation, config={"coerce_numbers_to_str": True}).validate_python(value)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{self.flags[0]} cannot be {problem['input']!r}. {problem['msg']}.") from None
        if self.between and not self.between[0] <= value <= self.between[1]:
            low, high = self.between
            raise InputError(f"{self.flags[0]} must be between {low:,} and {high:,}, not {value}.")
        return value


option: Callable[..., Any] = Option  # A type checker then reads the attribute as its annotation says.


class Options:
    """A subclass declares options that belong together. They stand under its `heading` in `--help`."""

    options: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls, heading: str = "") -> None:
        annotations = get_type_hints(cls)
        cls.options = {name: value for name, value in vars(cls).items() if isinstance(value, Option)}
        for name, declared in cls.options.items():
            declared.bind(name, annotations[name], heading)
            setattr(cls, name, declared.default)
        for base in cls.__bases__:
            for name, inherited in vars(base)["options"].items():
                cls.options.setdefault(name, inherited)

    def given(self, *names: str) -> dict[str, Any]:
        """Returns those of these options that differ from their defaults."""
        return {name: getattr(self, name) for name in names if getattr(self, name) != self.options[name].default}

    def refuse(self, *names: str, because: str) -> None:
        """Refuses options that this mode of the command would ignore."""
        for name, value in self.given(*names).items():
            flag = self.options[name].flags[0]
            raise InputError(f"{flag.replace('--', '--no-') if value is False else flag} {because}. Leave it out.")


class Request(Options):
    """A subclass named NameRequest is the command `bench name`, and its docstring is that command's summary."""

    quiet: bool = option("", "show no progress or messages, except problems")
    command: str | None = None
    """The command line that made this request, as records keep it. A Python call has none."""

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            if value is not None or self.options[name].required:
                setattr(self, name, self.options[name].checked(value))
        self.check()

    def check(self) -> None:
        """Refuses values that are of the right type but do not go together."""


def commas(text: str) -> list[str]:
    return text.split(",")


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    return key if equals else "", value
