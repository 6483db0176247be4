"""Metrics are formulas on sums. The sums may have any shape: totals, bins or runs."""

from collections.abc import Sequence

import numpy as np

from canopy_evaluators.levels import central_intervals, crps_weights
from canopy_evaluators.statistics import EXCESS, SLACK, SPREAD_COLUMNS
from canopy_evaluators.sums import Sums

LEAST, MOST = "least_", "most_"
"""These prefixes name the ends of the range that ties allow a coverage. Without ties there are no such metrics."""

_MEAN_OF = {
    "bias": "error",
    "mse": "squared_error",
    "mae": "absolute_error",
    "crps": "crps",
    "crossing_rate": "crossed",
    "suspect_rate": "suspect",
}
_MEANS = ("ec_", "picp_", "mpiw_", "clean_picp_", "true_picp_", "true_mpiw_", *SPREAD_COLUMNS)


def metric_names(levels: Sequence[float]) -> list[str]:
    """List the metrics that every record of a task with these levels has, measured or not."""
    coverages = [interval.coverage for interval in central_intervals(levels)]
    return [
        *("mse", "rmse", "mae", "bias", "r2", "wis", "skill", "calibration_error", "crossing_rate", "suspect_rate"),
        *(["crps"] if crps_weights(levels) else []),
        *(f"ec_{level:g}" for level in levels),
        *(f"{kind}_{coverage:g}" for kind in ("picp", "mpiw") for coverage in coverages),
    ]


def nominal(metric: str) -> float | None:
    """Give what a coverage should be, such as 0.8 for `picp_0.8`, or None for any other metric."""
    kind, _, level = metric.partition("_")
    return float(level) if kind in ("ec", "picp") else None


def is_share(metric: str) -> bool:
    return metric.startswith(("ec_", "picp_", "clean_picp_", "true_picp_", LEAST, MOST)) or metric.endswith("_rate")


def compute(sums: Sums) -> dict[str, np.ndarray]:
    """Compute every metric that these statistics allow, with NaN where it is undefined."""
    metrics = smooth_metrics(sums)
    gaps = [nearest_to_nominal(metrics, name) - level for name, level in coverage_levels(metrics).items()]
    if gaps and "wis" in metrics:
        metrics["calibration_error"] = np.abs(gaps).mean(axis=0)
    return metrics


def smooth_metrics(sums: Sums) -> dict[str, np.ndarray]:
    """Compute the metrics that are smooth in the sums, so that their noise can be scaled."""
    count = sums["count"]
    with np.errstate(divide="ignore", invalid="ignore"):
        metrics = {name: sums[source] / count for name, source in _MEAN_OF.items() if source in sums}
        metrics |= {name: total / count for name, total in sums.items() if name.startswith(_MEANS)}
        for name in sums:
            if SLACK + name in sums:
                most = sums[name] - sums.get(EXCESS + name, 0)
                metrics[LEAST + name], metrics[MOST + name] = (most - sums[SLACK + name]) / count, most / count
        if "squared_error" in sums:
            metrics["rmse"] = np.sqrt(metrics["mse"])
        if "label_squared" in sums:
            metrics["r2"] = _r2(sums)
        if "pinball" in sums:
            # The weighted interval score of Bracher et al. (2021), in its form as pinball losses.
            metrics["wis"] = 2 * sums["pinball"] / count
        if "climatology_pinball" in sums:
            reference = sums["climatology_pinball"]
            metrics["skill"] = np.where(reference > 0, 1 - sums["pinball"] / reference, np.nan)
    return metrics


def nearest_to_nominal(metrics: Sums, name: str) -> np.ndarray:
    """Give a metric's value or, where labels tie, the point of their range nearest to nominal."""
    level = nominal(name)
    if level is None or LEAST + name not in metrics:
        return metrics[name]
    return np.asarray(np.clip(level, metrics[LEAST + name], metrics[MOST + name]))


def coverage_levels(metrics: Sums) -> dict[str, float]:
    """Give the level of each EC, by its name."""
    return {name: float(name.removeprefix("ec_")) for name in metrics if name.startswith("ec_")}


def _r2(sums: Sums) -> np.ndarray:
    """Constant labels leave only rounding error in their squared deviation, so their R2 is undefined."""
    deviation = sums["label_squared"] - sums["label"] ** 2 / sums["count"]
    return np.where(deviation > 1e-12 * sums["label_squared"], 1 - sums["squared_error"] / deviation, np.nan)
