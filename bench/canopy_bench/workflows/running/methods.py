"""The methods of a run: which there are, what they are named, and how each reaches those that it builds on."""

from collections.abc import Sequence
from dataclasses import replace

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import derived_seed
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.methods.base import Fitted, Method, Split, training_digest
from canopy_bench.methods.neural.loader import Loader
from canopy_bench.methods.neural.method import HeadGroup, HeadOnBackbone
from canopy_bench.methods.neural.plugins import ALL, TABLE_BACKBONE, chosen_backbone, chosen_heads
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import FoldTrainer, Variant
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_bench.methods.registry import registered
from canopy_bench.results.record import CONFORMAL
from canopy_bench.tasks import Fold, Task
from canopy_bench.workflows.requests.models import RunRequest

_SHIFT = "+shift"


def refuse_unknown_models(request: RunRequest) -> None:
    """Refuses what no task could take, so that a slip of the hand is told once and before any task is prepared."""
    chosen_heads([name for name in _asked(request) if name not in registered()], request.head_options)
    if request.backbone:
        chosen_backbone(request.backbone, request.backbone_options, request.pretrained)
    if (name := request.name) and (name.lower() in registered() or name.lower().endswith((CONFORMAL, _SHIFT))):
        raise InputError(f"--name {printable(name)} would pass for a result that a run adds. Choose another.")


class Run:
    """A run holds the methods that a request asks for, on some folds of one deal of a task.

    Building one checks the heads, so that bad input is refused before any training. A job passes the `variants`
    that were checked already.
    """

    def __init__(
        self,
        request: RunRequest,
        runtime: Runtime,
        task: Task,
        folds: Sequence[Fold],
        variants: Sequence[Variant] | None = None,
    ) -> None:
        self.request, self.task, self.cache = request, task, Cache()
        self.seed = derived_seed(request.seed, "deal", task.deal) if task.deal else request.seed
        self.splits = [Split.of(task, fold) for fold in folds]
        self._loader = Loader(task.patches, self.cache, runtime)
        self._group = group = HeadGroup(self._trainers(runtime), request.train, list(variants or ()))
        others, asked = registered(), _asked(request)
        self.failures: list[InputError] = []
        if variants is None:
            heads, self.failures = chosen_heads([name for name in asked if name not in others], request.head_options)
            self.failures += group.check(heads, self._shifts(), skip_unfit=ALL in asked)
        self.variants, data = group.variants, training_digest(task)
        self.methods: list[Method] = [HeadOnBackbone(variant, group, self.seed, data) for variant in self.variants]
        if not self.methods and not others.keys() & asked:
            raise self.failures[0] if self.failures else InputError("Name a head that can model this target.")
        self.parts: dict[Method, Fitted | None] = {}
        """The methods that others build on, each with its fit once there is one."""
        for name, kind in sorted(others.items(), key=lambda pair: bool(pair[1].builds_on)):
            if name in asked or self._joins(name, kind):
                method = kind(self)
                model = method.identity.model.replaced(automatic=name not in asked)
                method.identity = method.identity.replaced(model=model)
                self.methods.append(method)
        if request.name:
            self._rename(request.name)

    def close(self) -> None:
        """Ends the processes that it started."""
        self._loader.close()
        self._group.profiler.process.close()

    def method(self, name: str) -> Method:
        for method in self.methods:
            if name in (method.identity.model.head, method.identity.model.method):
                self.parts[method] = None
                return method
        raise InputError(f"A method of this run builds on {name}, which cannot model this target. Leave it out.")

    def fitted(self, method: Method, split: Split) -> Fitted:
        """Fits a method on the one fold of a job. Only those that others build on are kept."""
        fitted = self.parts.get(method) or method.fit(split)
        if method in self.parts:
            self.parts[method] = fitted
        return fitted

    def _trainers(self, runtime: Runtime) -> list[list[FoldTrainer]]:
        request, task = self.request, self.task
        given = GivenBackbone.read(request.backbone_weights) if request.backbone_weights else None
        if given:
            given.refuse_leak(task)
        spec = request.backbone or (given.default_backbone if given else None)
        spec = spec or (TABLE_BACKBONE if task.is_table else None)
        backbone = chosen_backbone(spec, request.backbone_options, request.pretrained)
        backbone = backbone.for_pixels(task.patches.scenes[0].grid.ground_pixel_m)
        shared = (backbone, replace(task.training, **request.training), self.seed, runtime, self.cache, given)
        return [FoldTrainer(split.task, split.fold, *shared, self._loader).members() for split in self.splits]

    def _joins(self, name: str, kind: type[Method]) -> bool:
        if not self.request.forest and "forest" in (name, *kind.builds_on):
            return False
        return kind.joins(self.task, everything=ALL in self.request.heads)

    def _shifts(self) -> list[bool]:
        if self.request.shift and not self.task.tracks:
            raise InputError(
                f"--shift needs tracks, and the labels of {self.task.name} have none. Give them shot numbers, "
                "name a column with `track` under [labels], or leave out --shift."
            )
        if self.request.shift is None:
            return [False, True] if self.task.tracks else [False]
        return [self.request.shift]

    def _rename(self, name: str) -> None:
        """A lone head takes the name. Any other method that holds a network adds it to its own."""
        asked = set(self.request.heads)
        lone = asked.pop() if len(asked) == 1 and ALL not in asked else None
        for method in self.methods:
            model = method.identity.model
            is_lone = model.method == lone if lone in registered() else bool(lone and model.head)
            if is_lone or model.backbone:
                base = name if is_lone else f"{model.base}+{name}"
                full_name = base + _SHIFT if model.shift else base
                method.identity = method.identity.replaced(name=full_name, model=model.replaced(base=base))


def _asked(request: RunRequest) -> list[str]:
    """Lists the heads and methods that were named, with those that they build on."""
    others = registered()
    return [*request.heads, *(part for name in request.heads if name in others for part in others[name].builds_on)]
