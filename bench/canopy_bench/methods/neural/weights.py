"""Weight files: those in a result folder, and a backbone given with `--backbone-weights`."""

import json
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from canopy_bench.backbones.local_unet import LocalUNet
from canopy_bench.core.digests import file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.model import Encoder, stored_copy
from canopy_bench.results.folder import BACKBONE_FILE
from canopy_bench.results.record import FORMAT, newer_format
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.footprint import Footprint
from canopy_heads.point import PointHead

_LAYERS = {"0": "first", "1": "first_norm", "3": "second", "4": "second_norm"}
_WRAPPERS = re.compile(r"^(?:(?:module|model|_orig_mod)\.)+")


def save_weights(path: Path, modules: Mapping[str, nn.Module], about: Mapping[str, Any]) -> None:
    tensors = joined_parts({part: module.state_dict() for part, module in modules.items()})
    path.write_bytes(safetensors.torch.save(tensors, {"canopy_bench": json.dumps(about)}))


def join_weights(paths: Sequence[Path], path: Path) -> None:
    """Writes the files of a result's folds as one. Each list in their metadata is joined in the folds' order."""
    tensors, about = dict[str, Tensor](), dict[str, Any]()
    for of_fold, said in map(read_weights, paths):
        tensors |= of_fold
        for key, value in (said or {}).items():
            about[key] = about.get(key, []) + value if isinstance(value, list) else value
    path.write_bytes(safetensors.torch.save(tensors, {"canopy_bench": json.dumps(about)}))


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """Gives the tensors of a safetensors file, and what `save_weights` said about them."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = (file.metadata() or {}).get("canopy_bench")
            return {name: file.get_tensor(name) for name in file.keys()}, about and json.loads(about)  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise InputError(f"{path} is missing, truncated or not a safetensors file. ({error})") from error


def joined_parts(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Copies the tensors for safetensors, each named after its part. `part_of` takes one part out again."""
    return {f"{part}.{name}": stored_copy(value) for part, named in parts.items() for name, value in named.items()}


def part_of(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    return {name.removeprefix(f"{part}."): v for name, v in tensors.items() if name.startswith(f"{part}.")}


def load_exactly(module: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    if isinstance(module, Encoder) and isinstance(local := module.backbone, LocalUNet):
        # Format 2 has no filters, and those of zeros change nothing.
        tensors = {"backbone.filters": torch.zeros_like(local.filters), **tensors}
    for name, needed in module.state_dict().items():
        if name not in tensors or tensors[name].shape != needed.shape:
            found = f"has shape {tuple(tensors[name].shape)}" if name in tensors else "is missing"
            raise InputError(
                f"{source} does not fit this model: {name} {found}, where {tuple(needed.shape)} is needed. "
                "Use the --backbone, bands and dates that it was trained with."
            )
    if extra := sorted(tensors.keys() - module.state_dict().keys()):
        raise InputError(f"{source} is of a larger model: it also has {extra[0]}. Use the one it was trained with.")
    module.load_state_dict(tensors)


def rename_authors_tensor(name: str) -> str | None:
    """Gives our name, within the backbone, for a tensor of the authors' UNet."""
    if match := re.fullmatch(r"(?:conv1|(down|up)(\d)\.conv)\.conv\.([0134])\.(\w+)", name):
        side, level = match[1], int(match[2] or 0)
        block = f"decoder.{level - 1}" if side == "up" else f"encoder.{level}"
        return f"{block}.{_LAYERS[match[3]]}.{match[4]}"
    if match := re.fullmatch(r"(?:up(\d)\.up\.up_scale|x(\d)_conv)\.(\w+)", name):
        return f"{'upsample' if match[1] else 'collapse'}.{int(match[1] or match[2]) - 1}.{match[3]}"
    return None


@dataclass(frozen=True)
class GivenBackbone:
    path: Path
    digest: str
    tensors: Mapping[str, Tensor]
    about: dict[str, Any] | None
    """None for the authors' checkpoints."""

    @classmethod
    def read(cls, path: Path) -> "GivenBackbone":
        path = path / BACKBONE_FILE if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{path} does not exist. Check --backbone-weights.")
        tensors, about = read_weights(path) if path.suffix == ".safetensors" else (_torch_tensors(path), None)
        if about and about["format"] > FORMAT:
            raise newer_format(path, about["format"])
        if about and "trained_on" not in about:
            raise InputError(f"{path} holds a head. Give the {BACKBONE_FILE} beside it.")
        if about and (len(about["targets"]) > 1 or about["train"] == "full"):
            raise InputError(
                f"{path} is not one shared backbone. Give that of a run with --folds 1 and no --train full."
            )
        return cls(path, file_digest(path), tensors, about)

    @property
    def default_backbone(self) -> str | None:
        """Names the default backbone of the release that wrote the file, where it is not today's."""
        return "small" if self.about and self.about["format"] == 1 else None

    @property
    def footprint(self) -> Footprint:
        return Footprint.read(self.about["trained_on"][0], self.path) if self.about else Footprint()

    def refuse_leak(self, task: Task) -> None:
        if self.footprint.reaches(task, Role.CALIBRATION, Role.TEST):
            raise InputError(
                f"{self.path} was trained on this site under another split, so it has seen test or calibration "
                "labels, or their blocks. Use the split that it was trained with, or leave out --backbone-weights."
            )

    def load_into(self, encoder: Encoder, point: PointHead) -> None:
        """`encoder` comes with this task's band statistics, and leaves with those the weights expect."""
        if self.about:
            load_exactly(encoder, part_of(self.tensors, "fold0.encoder0"), self.path)
            layer = part_of(self.tensors, "fold0.point")
            centre, scale = (self.about["targets"][0][key] for key in ("centre", "scale"))
        else:
            layer, centre, scale = self._load_authors(encoder), 0.0, 1.0
        if layer.keys() != {"weight", "bias"}:
            raise InputError(f"{self.path} has no point layer (last_conv). Give the whole checkpoint.")
        rescaled = {
            "weight": layer["weight"].reshape(1, -1, 1, 1) * scale / point.target.scale,
            "bias": (layer["bias"] * scale + centre - point.target.centre) / point.target.scale,
        }
        load_exactly(point.point, rescaled, self.path)

    def _load_authors(self, encoder: Encoder) -> dict[str, Tensor]:
        tensors = {_WRAPPERS.sub("", name): value for name, value in self.tensors.items()}
        renamed = {ours: value for name, value in tensors.items() if (ours := rename_authors_tensor(name))}
        load_exactly(encoder.backbone, renamed, self.path)
        if encoder.mean.abs().max() > 2:
            raise InputError(
                f"{self.path} expects bands scaled to between 0 and 1, but a band's mean is "
                f"{encoder.mean.abs().max():.4g}. Use npz patches, or set scale and offset in the task file."
            )
        encoder.mean.zero_()
        encoder.sd.fill_(1)
        return part_of(tensors, "last_conv")


def _torch_tensors(path: Path) -> dict[str, Tensor]:
    """`weights_only` builds tensors and plain containers, and runs no code from the file."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects besides tensors, which are never loaded. Save the "
            "weights alone: safetensors.torch.save_file(model.state_dict(), 'weights.safetensors')."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(key), dict):
            stored = stored[key]
    items = stored.items() if isinstance(stored, dict) else ()
    return {str(name): value for name, value in items if isinstance(value, Tensor)}
