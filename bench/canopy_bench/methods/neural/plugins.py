"""Finding heads and backbones: built in, installed through an entry point, or in a user's file."""

import importlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from canopy_bench.backbones import Backbone
from canopy_bench.backbones.local_unet import LocalUNet
from canopy_bench.backbones.mlp import RowMLP
from canopy_bench.backbones.unet3d import PaperUNet, SmallUNet
from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.methods import registry
from canopy_bench.methods.base import MethodFailed
from canopy_bench.methods.neural.source_code import code_digest
from canopy_heads import Head, registered

DEFAULT_BACKBONE, TABLE_BACKBONE = "local", "mlp"
ALL = "all"
_BUILT_IN_PACKAGES = ("canopy_heads", "canopy_bench")


class UnfitHead(InputError):
    """A sound head that cannot model this target, or take these options."""


class BrokenPlugin(MethodFailed):
    """A plugin's own code failed. The other heads go on."""

    def __init__(self, name: str, error: BaseException | str) -> None:
        cause = error if isinstance(error, str | InputError) else f"{type(error).__name__}: {error}"
        super().__init__(f"The plugin {name} is broken: {cause}")


@dataclass(frozen=True)
class Component:
    """A head or a backbone, with its options."""

    name: str
    factory: type
    options: Mapping[str, Any] = field(default_factory=dict)
    spec: str = ""
    """What the user typed to choose it."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A class from a user's file cannot be imported by name in another process, so it is found again.
        return find_head if issubclass(self.factory, Head) else find_backbone, (self.spec,), {"options": self.options}

    @property
    def built_in(self) -> bool:
        return self.factory.__module__.partition(".")[0] in _BUILT_IN_PACKAGES

    @property
    def summary(self) -> str:
        return (self.factory.__doc__ or "").strip().partition("\n")[0]

    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.factory).parameters.values()
        plain = (bool, int, float, str, type(None))
        return {p.name: p.default for p in parameters if p.default is not p.empty and isinstance(p.default, plain)}

    def with_options(self, texts: Mapping[str, object]) -> "Component":
        defaults = self.defaults()
        if key := min(texts.keys() - defaults.keys(), default=None):
            known = f"Its options are: {', '.join(defaults)}." if defaults else "It takes none."
            raise InputError(f"{self.name} has no option '{key}'.{did_you_mean(key, defaults)} {known}")
        given = {key: _parse_option(f"{self.name}.{key}", str(text), defaults[key]) for key, text in texts.items()}
        return replace(self, options={**self.options, **given})

    def for_pixels(self, pixel_m: float) -> "Component":
        """Gives the size of the task's pixels to a backbone that asks for it."""
        if "pixel_m" not in self.defaults():
            return self
        return replace(self, options={"pixel_m": float(f"{pixel_m:.3g}"), **self.options})

    def describe(self) -> dict[str, Any]:
        """Gives all that decides what it computes, for records and cache keys."""
        code = None if self.built_in else code_digest(self.factory)
        options = {**self.defaults(), **self.options}
        paths = {key: value for key, value in options.items() if isinstance(value, str) and not self.built_in}
        files = {key: file_digest(Path(path)) for key, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113
        return {"name": self.name, "options": options, "code": code, "files": files}


def available_heads() -> dict[str, type | EntryPoint]:
    """Lists the heads that have a name, and imports no plugin."""
    built_in = {name: head for name, head in registered().items() if Component(name, head).built_in}
    return _with_installed(built_in, "canopy_bench.heads")


def find_head(spec: str) -> Component:
    return _find(spec, available_heads(), Head, "./my_head.py:MyHead")


def find_backbone(spec: str) -> Component:
    if spec.startswith("timm:"):
        from canopy_bench.backbones.timm_unet import TimmUNet

        model = spec.removeprefix("timm:")
        return Component(f"timm-{model}", TimmUNet, {"model": model}, spec)
    if spec.startswith("frozen:"):
        from canopy_bench.backbones.frozen_timm import FrozenTimm

        model = spec.removeprefix("frozen:")
        return Component(f"frozen-{model}", FrozenTimm, {"model": model}, spec)
    built_in = {DEFAULT_BACKBONE: LocalUNet, TABLE_BACKBONE: RowMLP, "small": SmallUNet, "unet3d": PaperUNet}
    known = _with_installed(built_in, "canopy_bench.backbones")
    return _find(spec, known, Backbone, "timm:MODEL, frozen:MODEL or ./my_backbone.py:MyBackbone")


def chosen_heads(specs: Sequence[str], options: Mapping[str, object]) -> tuple[list[Component], list[InputError]]:
    """Gives the heads that load, and an error for each plugin that does not."""
    heads: dict[str, Component] = {}
    broken: list[InputError] = []
    for spec in dict.fromkeys(name for given in specs for name in (available_heads() if given == ALL else [given])):
        try:
            head = find_head(spec)
        except BrokenPlugin as error:
            broken.append(error)
            continue
        if heads.setdefault(head.name.lower(), head).factory is not head.factory:
            raise InputError(f"Two heads are named {head.name}. Rename one of the classes.")
    if broken and not heads:
        raise broken[0]
    return _with_options(list(heads.values()), options), broken


def chosen_backbone(spec: str | None, options: Mapping[str, object], pretrained: bool) -> Component:
    backbone = find_backbone(spec or DEFAULT_BACKBONE)
    if pretrained and "pretrained" not in backbone.defaults():
        raise InputError(
            f"{backbone.name} has no published weights to switch on. Use --pretrained with --backbone timm:MODEL."
        )
    return backbone.with_options({**options, "pretrained": True} if pretrained else options)


@contextmanager
def blaming(head: Component) -> Iterator[None]:
    """An error in a plugin's code is that plugin's failure, and not the run's."""
    try:
        yield
    except Exception as error:
        if head.built_in or isinstance(error, UnfitHead | BrokenPlugin):
            raise
        raise BrokenPlugin(head.name, error) from error


def _with_options(heads: Sequence[Component], options: Mapping[str, object]) -> list[Component]:
    """`HEAD.KEY` is for one head, and a bare `KEY` for each head that has it."""
    by_head: dict[str, dict[str, object]] = {head.name: {} for head in heads}
    for qualified, value in options.items():
        name, _, key = qualified.rpartition(".")
        if not heads or (name and name not in by_head):
            raise InputError(f"--head-option {qualified} is for a head that is not in this run.")
        takers = [name] if name else [head.name for head in heads if key in head.defaults()]
        for taker in takers or [heads[0].name]:
            by_head[taker][key] = value
    return [head.with_options(by_head[head.name]) for head in heads]


def _with_installed(built_in: Mapping[str, type], group: str) -> dict[str, type | EntryPoint]:
    """A plugin whose name is taken is listed under its class, so that it can be refused by itself."""
    known: dict[str, type | EntryPoint] = dict(built_in)
    for entry in entry_points(group=group):
        known[entry.value if entry.name in (*known, ALL, *registry.registered()) else entry.name] = entry
    return known


def _find(spec: str, known: Mapping[str, type | EntryPoint], base: type, other_forms: str) -> Component:
    found = known.get(spec)
    if isinstance(found, type):
        return Component(spec, found, spec=spec)
    if found is not None:
        if found.name != spec:
            raise BrokenPlugin(spec, f"the name '{found.name}' is taken. Give it another.")
        return Component(spec, _load(spec, found.load, base), spec=spec)
    file, _, name = spec.rpartition(":")
    kind = base.__name__.lower()
    if not file.endswith(".py"):
        names = [*known, *registry.registered()] if base is Head else list(known)
        raise InputError(
            f"There is no {kind} '{spec}'.{did_you_mean(spec, names)} "
            f"Choose from {', '.join(names)}, or give {other_forms}."
        )
    if not Path(file).is_file():
        raise InputError(f"{file} does not exist. Check the path in --{kind}.")
    factory = _load(f"{Path(file).name}:{name}", lambda: getattr(_import_file(Path(file).resolve()), name), base)
    # Letter case alone does not tell two result folders apart everywhere.
    taken = name.lower() in (*known, ALL, *registry.registered())
    return Component(f"{Path(file).stem}-{name}" if taken else name, factory, spec=spec)


def _load(name: str, load: Callable[[], object], base: type) -> type:
    try:
        factory = load()
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(name, error) from error
    if not (isinstance(factory, type) and issubclass(factory, base)):
        raise BrokenPlugin(name, f"it is not a subclass of {base.__module__.rpartition('.')[0]}.{base.__name__}.")
    return factory


@cache
def _import_file(path: Path) -> ModuleType:
    # A name of its own, so that a user's heads.py or torch.py shadows nothing.
    module = ModuleType(f"canopy_plugin_{digest(str(path))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    # Compiled afresh: Python's bytecode cache misses an edit of equal length within one second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def _parse_option(name: str, text: str, default: object) -> Any:
    if isinstance(default, str):
        return text
    try:
        value = json.loads(text.lower(), parse_constant=str)
    except ValueError:
        value = text
    kinds: dict[type, tuple[type, ...]] = {bool: (bool,), int: (int,), float: (int, float)}
    if default is not None and type(value) not in kinds[type(default)]:
        raise InputError(f"The option {name} takes a value like {json.dumps(default)}, not '{text}'.")
    return value
