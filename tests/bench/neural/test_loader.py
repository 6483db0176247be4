import multiprocessing
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from canopy_bench.core.cache import Cache
from canopy_bench.methods.neural.loader import Loader
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks import load_task

WITH_A_WORKER = Runtime(torch.device("cpu"), workers=1)
KEY = 32 * "0"


@pytest.fixture(scope="module")
def patches(site):
    return load_task(str(site)).patches


def children():
    return {process.pid for process in multiprocessing.active_children()}


@pytest.mark.parametrize("free", [2**40, 2**10])
def test_when_passes_follow_each_other_then_one_process_serves_them_whatever_the_shared_memory(
    patches, free, monkeypatch, tmp_path
):
    monkeypatch.setattr("canopy_bench.methods.neural.loader._SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    cache, features, before = Cache(), torch.rand(2, 4, 4, 3).bfloat16(), children()
    cache.put(KEY, safetensors.torch.save({"features": features}))
    loader = Loader(patches, cache, WITH_A_WORKER)
    next(loader.batches([([4], None), ([5], None), ([6], None)], 2**16))  # left unfinished
    started = children() - before
    shared, is_shared = [], torch.Tensor.is_shared
    monkeypatch.setattr(torch.Tensor, "is_shared", lambda x: shared.append(is_shared(x)) or shared[-1])
    images, cached = loader.batches([([2, 0], None), ([1, 3], KEY)], 2**16)
    np.testing.assert_array_equal(images["images"], [patches.read(2), patches.read(0)])
    assert torch.equal(cached["features"], features)
    assert shared == [free > 2**16] * 2
    assert not is_shared(images["images"])
    assert len(started) == 1
    assert children() - before == started
    loader.close()
    assert children() <= before


def test_when_the_scene_is_in_memory_then_no_process_is_sent_it(patches):
    before, loader = children(), Loader(replace(patches, files=None), None, WITH_A_WORKER)
    (batch,) = loader.batches([([1], None)], 2**16)
    np.testing.assert_array_equal(batch["images"][0], patches.read(1))
    assert children() <= before
