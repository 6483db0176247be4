"""A published timm encoder that stays as it is, under a small decoder."""

import copy
from functools import cache
from typing import Any

import safetensors.torch
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from canopy_bench.backbones.base import Backbone, InputShape
from canopy_bench.backbones.local_unet import LocalUNet, upsampled_at
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_heads import SparseLabels

_SIDE = 224
"""Each patch is resized to this, the side that most encoders learnt from."""


class FrozenTimm(Backbone):
    """The default UNet on the last feature map of a frozen timm encoder. Dates are stacked as channels."""

    learning_rate = LocalUNet.learning_rate
    caches = True
    published: Tensor
    """A digest of the encoder's weights. It is stored in their place, since they would be most of every result."""

    def __init__(self, shape: InputShape, model: str) -> None:
        if not timm.is_model(model):
            raise InputError(f"timm has no model '{model}'.{did_you_mean(model, timm.list_models())}")
        encoder, key = _published_encoder(model, shape.bands * shape.dates)
        decoder = LocalUNet(InputShape(encoder.feature_info.channels()[-1], 1, _SIDE, _SIDE))
        decoder.filters.requires_grad_(False)  # The encoder has already looked around.
        super().__init__(decoder.width)
        self.encoder, self.decoder, self.key = copy.deepcopy(encoder), decoder, key
        self.crop = max(shape.height, shape.width)  # The encoder always sees a whole patch.
        self.register_buffer("published", torch.tensor(list(bytes.fromhex(key)), dtype=torch.uint8))
        self.register_state_dict_post_hook(_leave_encoder_out)
        self.register_load_state_dict_pre_hook(_put_encoder_back)

    def forward(self, images: Tensor) -> Tensor:
        return functional.interpolate(self._cell_features(images), images.shape[-2:], mode="bilinear")

    def at_labels(self, images: Tensor, labels: SparseLabels) -> Tensor:
        cells = self._cell_features(images)
        return upsampled_at(cells, images.shape[-2] / cells.shape[-2], images.shape[-1] / cells.shape[-1], labels)

    def _cell_features(self, images: Tensor) -> Tensor:
        stacked = images.flatten(1, 2)
        # A GPU encodes a patch sooner than the host could find it in the cache.
        is_cached = self.cache and stacked.is_cpu
        tokens = torch.cat([self._cached(patch) for patch in stacked.split(1)]) if is_cached else self._encoded(stacked)
        return self.decoder(tokens.movedim(-1, 1)[:, :, None])

    @torch.compiler.disable
    def _cached(self, patch: Tensor) -> Tensor:
        assert self.cache
        key = digest("encoded", self.key, torch.is_autocast_enabled("cpu"), patch.movedim(1, -1).numpy())
        if stored := self.cache.get(key):
            return safetensors.torch.load(stored)["tokens"]
        tokens = self._encoded(patch)
        self.cache.put(key, safetensors.torch.save({"tokens": tokens}))
        return tokens

    @torch.no_grad()
    def _encoded(self, patches: Tensor) -> Tensor:
        """Gives (patches, rows, columns, width), normalised in each cell, in the precision of the next layer."""
        resized = functional.interpolate(patches, (_SIDE, _SIDE), mode="bilinear", antialias=True)
        last = self.encoder.eval()(resized.contiguous(memory_format=torch.channels_last))[-1]
        tokens = last if getattr(self.encoder, "output_fmt", None) == "NHWC" else last.movedim(1, -1)
        device = patches.device.type
        precision = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tokens.dtype
        return functional.layer_norm(tokens, tokens.shape[-1:]).to(precision).contiguous()


@cache
def _published_encoder(model: str, channels: int) -> tuple[Any, str]:
    size: dict[str, Any] = {"img_size": _SIDE} if getattr(timm.get_pretrained_cfg(model), "fixed_input_size", 0) else {}
    with torch.random.fork_rng(devices=[]):  # Or the first decoder of a process would start otherwise than the next.
        encoder: nn.Module = timm.create_model(model, pretrained=True, in_chans=channels, features_only=True, **size)
    with torch.no_grad():
        encoder.eval().requires_grad_(False)(torch.zeros(1, channels, _SIDE, _SIDE))  # Some take no other side.
    return encoder, digest(model, *(value.numpy() for value in encoder.state_dict().values()))


def _leave_encoder_out(backbone: FrozenTimm, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in backbone.encoder.state_dict(prefix=f"{prefix}encoder."):
        del state[name]


def _put_encoder_back(backbone: FrozenTimm, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if not torch.equal(state[f"{prefix}published"].cpu(), backbone.published.cpu()):
        raise InputError(
            "timm now gives other weights for this encoder than its decoder was trained on. "
            "Install the timm that the result names under `versions`, or clear the cache and train again."
        )
    state |= backbone.encoder.state_dict(prefix=f"{prefix}encoder.")
