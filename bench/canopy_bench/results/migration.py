"""From what earlier formats stored to what this one does."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from canopy_evaluators.recalibration import from_format_1

_GAP_REASONS = ("missing_prediction", "not_on_map", "nodata", "outside_raster")


def record_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 told some of what a result is by its name alone."""
    name, model, labels = old["name"], old["model"], old["labels"]
    reference = name in ("oracle", "climatology") and "predictions" not in old["settings"]
    base = name.removesuffix("+conformal") if model.get("conformal") else name
    added = {
        "base": base.replace("+shift", "", 1) if model.get("shift") else base,
        "method": name if reference else "network" if "head" in model else None,
        "reference": reference,
        "automatic": reference,
    }
    unpredicted = sum(labels["dropped"].get(reason, 0) for reason in _GAP_REASONS) if labels["gaps"] else 0
    return {
        **old,
        "format": 2,
        "model": model | added,
        "labels": {**labels, "unpredicted": unpredicted},
        "recalibration": [from_format_1(fold) for fold in old.get("recalibration", ())],
    }


def domain_from_format_1(backbone_file: Path, fold: int) -> dict[str, np.ndarray]:
    """Format 1 kept it with the backbone's weights."""
    with safe_open(backbone_file, "np") as file:
        about = json.loads(file.metadata()["canopy_bench"])
        moments = {name: file.get_tensor(f"fold{fold}.encoder0.{name}") for name in ("mean", "sd")}
    return moments | {use: np.array(about[use][fold], np.uint64) for use in ("trained_on", "calibrated_on")}
