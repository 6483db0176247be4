"""CUDA tensors without a GPU. They have shapes, types and strides, and reading a value of one is an error."""

from contextlib import contextmanager

import torch
from torch._subclasses import FakeTensorMode

from canopy_bench.methods.neural.model import Model, ModelFactory
from canopy_bench.methods.neural.plugins import find_backbone, find_head
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target


@contextmanager
def on_fake_cuda(backbone, shape, precision, head="quantile"):
    """A model with autocast as on a GPU, which `torch.autocast` itself would switch off here."""
    with torch.device("meta"):
        factory = ModelFactory(find_backbone(backbone), shape, Target(STANDARD_LEVELS, 10, 5)).for_backbone()
        encoder = factory.encoder()
        model = Model([encoder], factory.head(find_head(head), encoder.backbone.width))
    with FakeTensorMode():
        for module in model.modules():
            for name, old in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                new = torch.empty_strided(old.shape, old.stride(), device="cuda:0")
                setattr(module, name, torch.nn.Parameter(new) if old.requires_grad else new)
        before = torch.get_autocast_dtype("cuda")
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled("cuda", precision == "bfloat16")
        try:
            yield model
        finally:
            torch.set_autocast_enabled("cuda", False)
            torch.set_autocast_dtype("cuda", before)
            torch.clear_autocast_cache()
