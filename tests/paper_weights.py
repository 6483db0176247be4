"""The seeded weights of cases/unet3d.json, under the authors' names."""

import json
from pathlib import Path

import numpy as np
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import find_backbone, find_head
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target

CASE = json.loads((Path(__file__).parent / "cases" / "unet3d.json").read_text())


def seeded_tensors():
    random, tensors = np.random.RandomState(0), {}
    for name, shape in CASE["tensors"]:
        z = random.standard_normal(shape)
        values = z * np.sqrt(2 / np.prod(shape[1:])) if len(shape) > 1 else name.endswith("weight") + 0.1 * z
        tensors[name] = torch.from_numpy(values).float()
    return tensors


def paper_factory(side):
    return ModelFactory(find_backbone("unet3d"), InputShape(16, 12, side, side), Target(STANDARD_LEVELS, 8.6, 9.2))


def loaded(given: GivenBackbone, side):
    factory = paper_factory(side)
    encoder, point = factory.encoder().eval(), factory.head(find_head("point"), 64)
    given.load_into(encoder, point)
    return encoder, point
