"""A trained result, loaded to predict with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from canopy_bench.backbones import InputShape
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.methods.neural.model import Blueprint, Encoder, Model, state_of
from canopy_bench.methods.neural.plugins import Component, find_backbone, find_head
from canopy_bench.methods.neural.weights import load_exactly, part_of, read_weights
from canopy_bench.results import Record, Result, load_result
from canopy_bench.results.folder import BACKBONE_FILE, HEAD_FILE, RECORD_FILE, folder_name
from canopy_bench.results.result import CONFORMAL
from canopy_evaluators.recalibration import Recalibration
from canopy_heads import Target

_PIXEL_RATIO = 1.25
_FURTHEST_SDS = 10


class GivenPlugin(NamedTuple):
    spec: str | None
    paths: Mapping[str, str]
    """For options that name files, whose folders a record does not keep."""


@dataclass(frozen=True)
class StoredModel:
    result: Result
    model: Model
    recalibration: Recalibration | None
    seen_labels: list[int]

    @classmethod
    def load(
        cls, folder: Path, *, raw: bool, fold: int = 1, plugins: Mapping[str, GivenPlugin] | None = None
    ) -> "StoredModel":
        """`plugins` is by kind: head or backbone."""
        if not (folder / RECORD_FILE).is_file() or not (folder / HEAD_FILE).is_file():
            raise InputError(f"{folder} is not a trained result. Give a folder such as results/demo/quantile.")
        result = load_result(folder)
        if not raw and "recalibration" not in result.record:
            result = _recalibrated_sibling(result, folder)
        assert result.folder is not None
        record, head_file, backbone_file = result.record, result.folder / HEAD_FILE, result.folder / BACKBONE_FILE
        (head_tensors, about), (backbone_tensors, learnt) = read_weights(head_file), read_weights(backbone_file)
        if not (about and learnt):
            raise InputError(f"The weights in {folder} were not written by `bench run`. Train again.")
        targets = about["targets"]
        if not 1 <= fold <= len(targets):
            raise InputError(f"{folder} has {len(targets)} fold(s), so --fold {fold} is not one of them.")
        given, target, part = record["model"]["input"], targets[fold - 1], f"fold{fold - 1}"
        shape = InputShape(len(given["bands"]), given["dates"], given["patch"], given["patch"])
        chosen = _component(record, "backbone", plugins or {})
        if chosen.options.get("pretrained"):
            chosen = replace(chosen, options={**chosen.options, "pretrained": False})  # the stored ones replace them
        blueprint = Blueprint(chosen, shape, Target(**{**target, "levels": tuple(target["levels"])}))
        encoders = [blueprint.encoder() for _ in range(record["model"]["backbones"])]
        for index, encoder in enumerate(encoders):
            load_exactly(encoder, part_of(backbone_tensors, f"{part}.encoder{index}"), backbone_file)
        built = blueprint.head(_component(record, "head", plugins or {}), encoders[0].backbone.width)
        load_exactly(built, part_of(head_tensors, part), head_file)
        fitted = None if raw else Recalibration(**record["recalibration"][fold - 1])
        seen = [key for use in ("trained_on", "calibrated_on")[: 1 if raw else 2] for key in learnt[use][fold - 1]]
        return cls(result, Model(encoders, built).eval(), fitted, seen)

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(self.recalibration.levels if self.recalibration else self.model.head.levels)

    @property
    def patch(self) -> int:
        return int(self.result.record["model"]["input"]["patch"])

    def digest(self) -> str:
        weights = [value.float().numpy() for value in state_of(self.model).values()]
        return digest(*weights, self.result.record["settings"], self.recalibration and self.recalibration.to_json())

    def refuse_other_layout(self, scene: Scene) -> None:
        trained, layout = self.result.record["model"]["input"], scene.layout
        if (len(layout.bands), layout.dates) != (len(trained["bands"]), trained["dates"]):
            raise InputError(
                f"The imagery has {len(layout.bands)} band(s) and {layout.dates} date(s), and the model was trained "
                f"on {len(trained['bands'])} and {trained['dates']}. List the same rasters, in the same order."
            )
        for place, names in enumerate(zip(layout.bands, trained["bands"], strict=True), start=1):
            if names[0].lower() != names[1].lower() and f"band {place}" not in names:
                raise InputError(
                    f"Band {place} of the imagery is '{names[0]}', and the model was trained on '{names[1]}'. "
                    "List the same rasters, in the same order."
                )
        if not 1 / _PIXEL_RATIO < scene.grid.nominal_pixel_m / trained["pixel_m"] < _PIXEL_RATIO:
            raise InputError(
                f"The imagery has pixels of {scene.grid.nominal_pixel_m:.3g} m, and the model was trained on "
                f"{trained['pixel_m']:.3g} m. Resample its first raster."
            )

    def refuse_other_values(self, medians: np.ndarray, spreads: np.ndarray) -> None:
        """Bands in another order or unit, judged by each one's median and SD over a sample."""
        encoder = self.model.encoders[0]
        assert isinstance(encoder, Encoder)
        mean, sd = encoder.mean.cpu().numpy(), encoder.sd.cpu().numpy()
        far = np.abs(medians - mean) > _FURTHEST_SDS * sd
        shrunk = (np.abs(medians) + spreads < np.abs(mean) / 100) & (np.abs(mean) > sd) & (spreads > 0)
        for band in np.flatnonzero(far | shrunk):
            raise InputError(
                f"Band {band + 1} of the imagery is about {medians[band]:.4g}, and in training it was "
                f"{mean[band]:.4g} ± {sd[band]:.3g}. Check the order of the rasters, and their scale and offset."
            )


def _recalibrated_sibling(result: Result, folder: Path) -> Result:
    path = folder.resolve().parent / folder_name(result.name + CONFORMAL)
    sibling = load_result(path) if (path / RECORD_FILE).is_file() else None
    if sibling is None or any(sibling.record[key] != result.record[key] for key in ("task", "seed", "settings")):
        raise InputError(f"{path.name} of the same run is not beside {folder}. Put it there, or pass --raw.")
    return sibling


def _component(record: Record, kind: str, plugins: Mapping[str, GivenPlugin]) -> Component:
    """A result never chooses a file to run: the user names it again."""
    stored, (given, paths) = record["settings"][kind], plugins.get(kind, GivenPlugin(None, {}))
    if given is None and ".py:" in stored["spec"]:
        raise InputError(f"This result's {kind} is a plugin. Name its file: --{kind} ./{stored['spec']}")
    found = (find_head if kind == "head" else find_backbone)(given or stored["spec"])
    if (found.name, found.describe()["code"]) != (stored["name"], stored["code"]):
        raise InputError(
            f"The {kind} {found.name} is not the code that this result was trained with. Restore that, or train again."
        )
    found = replace(found, options={**stored["options"], **{key: paths[key] for key in paths.keys() & stored["files"]}})
    for key in stored["files"].keys() | paths.keys():
        if key not in stored["files"]:
            raise InputError(f"--{kind}-option {key} is fixed by the training. Only a file's path can be given again.")
        if found.describe()["files"].get(key) != stored["files"][key]:
            raise InputError(f"The {kind} was trained with another file as {key}. Give it: --{kind}-option {key}=PATH")
    return found
