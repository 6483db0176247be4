"""Feeding a split to models: as images, or as a frozen backbone's features, cached within a budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.examples import Examples
from canopy_bench.methods.neural.model import Encoder, stored_copy
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks.patches import Patches


@dataclass
class FrozenBackbone:
    encoder: Encoder
    key: str
    """Stands for the weights and the precision."""
    cache: Cache
    budget: int
    """Bytes of features that may still be cached. The rest are computed again for each pass."""

    def reserve(self, examples: Examples, runtime: Runtime) -> dict[int, str]:
        """Cache keys for this process's groups that fit. The same ones fit on every pass, so none is evicted."""
        keys = {}
        for number in range(runtime.rank, len(examples.groups), runtime.size):
            group = examples.groups[number]
            size = len(group) * self.encoder.backbone.width * examples.patches.side**2
            size *= getattr(torch, runtime.precision).itemsize * runtime.size
            if size <= self.budget:
                self.budget -= size
                keys[number] = digest("features", self.key, examples.patches.digests[group])
        return keys


@dataclass
class _Reader(Dataset[dict[str, Tensor] | str]):
    """The part that runs in loader processes, where an error would come back wrapped in a traceback."""

    patches: Patches
    groups: list[list[int]]
    keys: dict[int, str]
    cache: Cache | None

    def __getitem__(self, number: int) -> dict[str, Tensor] | str:
        if self.cache and number in self.keys and (stored := self.cache.get(self.keys[number])):
            return safetensors.torch.load(stored)
        try:
            return {"images": torch.from_numpy(np.stack([self.patches.read(p) for p in self.groups[number]]))}
        except InputError as error:
            return str(error)


class Feed:
    def __init__(self, examples: Examples, runtime: Runtime, frozen: FrozenBackbone | None = None) -> None:
        self.examples, self.runtime, self.frozen = examples, runtime, frozen
        keys = frozen.reserve(examples, runtime) if frozen else {}
        self._reader = _Reader(examples.patches, examples.groups, keys, frozen.cache if frozen else None)

    @property
    def own_groups(self) -> list[int]:
        """This process's shard."""
        return list(range(self.runtime.rank, len(self.examples.groups), self.runtime.size))

    def inputs(self, groups: Sequence[int]) -> Iterator[Tensor]:
        """One batch a group, on the device."""
        loader = DataLoader(
            self._reader,
            batch_size=None,
            sampler=groups,
            num_workers=self.runtime.workers,
            pin_memory=self.runtime.device.type == "cuda",
            generator=torch.Generator(),
        )
        for number, read in zip(groups, loader, strict=True):
            if isinstance(read, str):
                raise InputError(read)
            if "features" in read:
                yield self.runtime.upload(read["features"]).movedim(-1, 1)
            else:
                yield self._encoded(number, self.runtime.upload(read["images"]))

    def _encoded(self, number: int, images: Tensor) -> Tensor:
        if self.frozen is None:
            return images
        with torch.no_grad(), self.runtime.autocast():
            features = self.frozen.encoder.eval()(images)
        pixels = features.to(getattr(torch, self.runtime.precision)).movedim(1, -1).contiguous()
        if key := self._reader.keys.get(number):
            self.frozen.cache.put(key, safetensors.torch.save({"features": stored_copy(pixels)}))
        return pixels.movedim(-1, 1)
