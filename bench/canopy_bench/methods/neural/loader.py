"""Loading a split's batches ahead of their use: as images, or as a frozen backbone's cached features."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.orientation import north_up, picture_sides
from canopy_bench.methods.neural.examples import Examples, PatchLabels
from canopy_bench.methods.neural.model import Encoder, stored_copy
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks.patches import Patches

_SHARED_MEMORY = Path("/dev/shm")
_AHEAD = 2
"""Batches that each process holds ready."""

Tensors = dict[str, Tensor]
"""It holds `features` from the cache, or else `images`."""


class _Request(NamedTuple):
    patches: list[int]
    key: str | None
    by_pipe: bool


@dataclass
class _Reader(Dataset[Tensors | bytes | str]):
    """Runs in loader processes. They hand over tensors in shared memory, and bytes through a pipe."""

    patches: Patches
    cache: Cache | None

    def __getitem__(self, request: _Request) -> Tensors | bytes | str:
        if self.cache and request.key and (stored := self.cache.get(request.key)):
            return stored if request.by_pipe else safetensors.torch.load(stored)
        try:
            images = np.stack([north_up(self.patches.read(each), self.patches.grid(each)) for each in request.patches])
        except InputError as error:
            return str(error)  # Raised, it would come back wrapped in a traceback.
        batch = {"images": torch.from_numpy(np.ascontiguousarray(images) if request.by_pipe else images)}
        return safetensors.torch.save(batch) if request.by_pipe else batch


class Loader:
    """It makes one pass at a time. Its processes start with the first, and last until it is closed."""

    def __init__(self, patches: Patches, cache: Cache | None, runtime: Runtime) -> None:
        self._reader = _Reader(patches, cache)
        # A scene in memory has nothing to decode, and each process might be sent a copy of it.
        self.workers = runtime.workers if patches.files else 0
        self._pinned = runtime.device.type == "cuda"
        self._requests: list[_Request] = []
        self._passes = 0

    def batches(self, groups: Sequence[tuple[list[int], str | None]], batch_bytes: int) -> Iterator[Tensors]:
        """Reads each group, which is a list of patches and the cache's key of their features."""
        by_pipe = self.workers > 0 and not _fits_shared_memory((_AHEAD * self.workers + 1) * batch_bytes)
        self._requests[:] = [_Request(patches, key, by_pipe) for patches, key in groups]
        self._passes += 1
        this_pass, loaded = self._passes, iter(self._loader)
        for _ in groups:
            assert self._passes == this_pass, "Another pass began before this one had ended."
            read = next(loaded)
            if isinstance(read, str):
                raise InputError(read)
            batch = safetensors.torch.load(read) if isinstance(read, bytes) else read
            # Training holds many batches at once, which must not fill the shared memory.
            yield {name: tensor.clone() if tensor.is_shared() else tensor for name, tensor in batch.items()}

    def close(self) -> None:
        vars(self).pop("_loader", None)  # A DataLoader stops its processes when it is dropped.

    @cached_property
    def _loader(self) -> DataLoader[Tensors | bytes | str]:
        return DataLoader(
            self._reader,
            batch_size=None,
            sampler=self._requests,
            num_workers=self.workers,
            prefetch_factor=_AHEAD if self.workers else None,
            persistent_workers=self.workers > 0,
            pin_memory=self._pinned,
            generator=torch.Generator(),
        )


def _fits_shared_memory(size: int) -> bool:
    """Docker gives 64 MiB by default. Half is left for others, such as NCCL."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return not _SHARED_MEMORY.is_dir() or 2 * processes * size <= shutil.disk_usage(_SHARED_MEMORY).free


@dataclass
class FrozenBackbone:
    encoder: Encoder
    key: str
    """Stands for the weights and the precision."""
    cache: Cache
    budget: int
    """Bytes of features that may still be cached. The rest are computed again for each pass."""

    def reserve(self, examples: Examples, runtime: Runtime) -> dict[int, str]:
        """Gives cache keys to this process's groups that fit. The same ones fit on every pass, so none is evicted."""
        keys = {}
        for number in range(runtime.rank, examples.groups, runtime.size):
            group = examples.group(number)
            size = len(group) * self.encoder.backbone.width * examples.patches.side**2
            size *= getattr(torch, runtime.precision).itemsize * runtime.size
            if size > self.budget:
                break
            self.budget -= size
            sides = [picture_sides(examples.patches.grid(patch)) for patch in group]
            keys[number] = digest("features", self.key, examples.patches.digests[group], repr(sides))
        return keys


class SplitLoader:
    """It gives this process's shard of a split, a group of patches at a time."""

    def __init__(
        self, examples: Examples, runtime: Runtime, frozen: FrozenBackbone | None = None, loader: Loader | None = None
    ) -> None:
        self.examples, self.runtime, self.frozen = examples, runtime, frozen
        self._keys = frozen.reserve(examples, runtime) if frozen else {}
        self._loader = loader or Loader(examples.patches, frozen.cache if frozen else None, runtime)
        self.own_groups = range(runtime.rank, examples.groups, runtime.size)
        self.groups_an_epoch = math.ceil(examples.groups / runtime.size)
        layout, pixels = examples.task.layout, examples.patches.side**2
        image_bytes = 4 * len(layout.bands) * layout.dates * pixels
        self.patch_bytes = 4 * frozen.encoder.backbone.width * pixels if frozen else image_bytes
        self._batch_bytes = max(image_bytes, self.patch_bytes) * examples.batch_size

    def read(self, groups: Sequence[int]) -> Iterator[tuple[Tensor, list[PatchLabels]]]:
        """Yields each group's images or features, on the device, and the labels of each of its patches."""
        wanted = [(self.examples.group(number), self._keys.get(number)) for number in groups]
        for (patches, key), read in zip(wanted, self._loader.batches(wanted, self._batch_bytes), strict=True):
            if "features" in read:
                inputs = self.runtime.upload(read["features"]).movedim(-1, 1)
            else:
                inputs = self._encoded(self.runtime.upload(read["images"]), key)
            yield inputs, [self.examples.labels(patch) for patch in patches]

    def _encoded(self, images: Tensor, key: str | None) -> Tensor:
        if self.frozen is None:
            return images
        with torch.no_grad(), self.runtime.autocast():
            features = self.frozen.encoder.eval()(images)
        pixels = features.to(getattr(torch, self.runtime.precision)).movedim(1, -1).contiguous()
        if key:
            self.frozen.cache.put(key, safetensors.torch.save({"features": stored_copy(pixels)}))
        return pixels.movedim(-1, 1)
