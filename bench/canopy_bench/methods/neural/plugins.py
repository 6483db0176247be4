"""Finding heads and backbones: built in, installed through an entry point, or in a user's file."""

import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from canopy_bench.backbones import Backbone
from canopy_bench.backbones.unet3d import PaperUNet, SmallUNet
from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.methods.neural.source_code import code_digest
from canopy_heads import Head, registered

DEFAULT_BACKBONE = "small"
_RESERVED = ("all", "oracle", "climatology")
_BUILT_IN_PACKAGES = ("canopy_heads", "canopy_bench")


class BrokenPlugin(InputError):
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

    def __reduce__(self) -> tuple[Callable[..., "Component"], tuple[object, ...]]:
        # A class from a user's file cannot be imported by name in another process, so it is found again.
        return _found_again, (find_head if issubclass(self.factory, Head) else find_backbone, self.spec, self.options)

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

    def with_options(self, texts: Mapping[str, str]) -> "Component":
        defaults = self.defaults()
        for key in texts.keys() - defaults.keys():
            known = f"Its options are: {', '.join(defaults)}." if defaults else "It takes none."
            raise InputError(f"{self.name} has no option '{key}'.{did_you_mean(key, defaults)} {known}")
        given = {key: _parse_option(f"{self.name}.{key}", text, defaults[key]) for key, text in texts.items()}
        return replace(self, options={**self.options, **given})

    def describe(self) -> dict[str, Any]:
        """All that decides what it computes, for records and cache keys."""
        code = None if self.built_in else code_digest(self.factory)
        options = {**self.defaults(), **self.options}
        paths = {key: value for key, value in options.items() if isinstance(value, str) and not self.built_in}
        files = {key: file_digest(Path(path)) for key, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113
        return {"name": self.name, "options": options, "code": code, "files": files}


def available_heads() -> dict[str, Callable[[], Component]]:
    """A loader for each name. A plugin is not imported until its loader is called."""
    return _available(_built_in_heads(), "canopy_bench.heads", Head)


def find_head(spec: str) -> Component:
    return _find(spec, available_heads(), Head, "./my_head.py:MyHead")


def find_backbone(spec: str) -> Component:
    if spec.startswith("timm:"):
        from canopy_bench.backbones.timm_unet import TimmUNet

        model = spec.removeprefix("timm:")
        return Component(f"timm-{model}", TimmUNet, {"model": model}, spec)
    built_in = {DEFAULT_BACKBONE: SmallUNet, "unet3d": PaperUNet}
    loaders = _available(built_in, "canopy_bench.backbones", Backbone)
    return _find(spec, loaders, Backbone, "timm:MODEL or ./my_backbone.py:MyBackbone")


def apply_head_options(heads: Sequence[Component], texts: Mapping[str, str]) -> list[Component]:
    """`HEAD.KEY` is for one head, and a bare `KEY` for each head that has it."""
    own: dict[str, dict[str, str]] = {head.name: {} for head in heads}
    for qualified, text in texts.items():
        name, _, key = qualified.rpartition(".")
        if name and name not in own:
            raise InputError(f"--head-option {qualified} is for a head that is not in this run.")
        takers = [name] if name else [head.name for head in heads if key in head.defaults()]
        for taker in takers or list(own)[:1]:
            own[taker][key] = text
    return [head.with_options(own[head.name]) for head in heads]


@cache
def _built_in_heads() -> dict[str, type]:
    return {name: head for name, head in registered().items() if Component(name, head).built_in}


def _available(built_in: Mapping[str, type], group: str, base: type) -> dict[str, Callable[[], Component]]:
    loaders: dict[str, Callable[[], Component]] = {
        name: partial(Component, name, factory) for name, factory in built_in.items()
    }
    for entry in entry_points(group=group):
        if entry.name in loaders or entry.name in _RESERVED:
            loaders[entry.value] = partial(_refuse_clash, entry.value, entry.name)
        else:
            loaders[entry.name] = partial(_load, entry.name, entry.load, base)
    return loaders


def _refuse_clash(plugin: str, name: str) -> Component:
    raise BrokenPlugin(plugin, f"the name '{name}' is taken. Give it another.")


def _find(spec: str, loaders: Mapping[str, Callable[[], Component]], base: type, other_forms: str) -> Component:
    if spec in loaders:
        return replace(loaders[spec](), spec=spec)
    file, _, name = spec.rpartition(":")
    kind = base.__name__.lower()
    if not file.endswith(".py"):
        raise InputError(
            f"There is no {kind} '{spec}'.{did_you_mean(spec, loaders)} "
            f"Choose from {', '.join(loaders)}, or give {other_forms}."
        )
    if not Path(file).is_file():
        raise InputError(f"{file} does not exist. Check the path in --{kind}.")
    loaded = _load(f"{Path(file).name}:{name}", lambda: getattr(_import_file(Path(file).resolve()), name), base)
    # Letter case alone does not tell two result folders apart everywhere.
    taken = name.lower() in (*loaders, *_RESERVED)
    return replace(loaded, name=f"{Path(file).stem}-{name}" if taken else name, spec=spec)


def _found_again(find: Callable[[str], Component], spec: str, options: Mapping[str, Any]) -> Component:
    return replace(find(spec), options=options)


def _load(name: str, load: Callable[[], object], base: type) -> Component:
    try:
        factory = load()
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(name, error) from error
    if not (isinstance(factory, type) and issubclass(factory, base)):
        raise BrokenPlugin(name, f"it is not a subclass of {base.__module__.rpartition('.')[0]}.{base.__name__}.")
    return Component(name, factory)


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
