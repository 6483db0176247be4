"""Feeding a split to models: as images, or as a frozen backbone's features, cached within a budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.methods.neural.examples import Examples
from canopy_bench.methods.neural.loader import Loader
from canopy_bench.methods.neural.model import Encoder, stored_copy
from canopy_bench.methods.neural.runtime import Runtime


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
        for number in range(runtime.rank, examples.groups, runtime.size):
            group = examples.group(number)
            size = len(group) * self.encoder.backbone.width * examples.patches.side**2
            size *= getattr(torch, runtime.precision).itemsize * runtime.size
            if size > self.budget:
                break
            self.budget -= size
            keys[number] = digest("features", self.key, examples.patches.digests[group])
        return keys


class Feed:
    def __init__(
        self, examples: Examples, runtime: Runtime, frozen: FrozenBackbone | None = None, loader: Loader | None = None
    ) -> None:
        self.examples, self.runtime, self.frozen = examples, runtime, frozen
        self._keys = frozen.reserve(examples, runtime) if frozen else {}
        self._loader = loader or Loader(examples.patches, frozen.cache if frozen else None, runtime)

    @property
    def own_groups(self) -> list[int]:
        """This process's shard."""
        return list(range(self.runtime.rank, self.examples.groups, self.runtime.size))

    def inputs(self, groups: Sequence[int]) -> Iterator[Tensor]:
        """One batch a group, on the device."""
        wanted = [(self.examples.group(number), self._keys.get(number)) for number in groups]
        for number, read in zip(groups, self._loader.batches(wanted, self._batch_bytes), strict=True):
            if "features" in read:
                yield self.runtime.upload(read["features"]).movedim(-1, 1)
            else:
                yield self._encoded(number, self.runtime.upload(read["images"]))

    @property
    def _batch_bytes(self) -> int:
        """At most, of images or of features."""
        patches, layout = self.examples.patches, self.examples.task.layout
        depth = max(len(layout.bands) * layout.dates, self.frozen.encoder.backbone.width if self.frozen else 0)
        return 4 * depth * patches.side**2 * self.examples.batch_size

    def _encoded(self, number: int, images: Tensor) -> Tensor:
        if self.frozen is None:
            return images
        with torch.no_grad(), self.runtime.autocast():
            features = self.frozen.encoder.eval()(images)
        pixels = features.to(getattr(torch, self.runtime.precision)).movedim(1, -1).contiguous()
        if key := self._keys.get(number):
            self.frozen.cache.put(key, safetensors.torch.save({"features": stored_copy(pixels)}))
        return pixels.movedim(-1, 1)
