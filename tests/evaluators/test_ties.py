import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, poisson

from canopy_bench import score
from canopy_evaluators.levels import STANDARD_LEVELS, column_of
from canopy_evaluators.metrics import compute, nearest_to_nominal, nominal
from canopy_evaluators.statistics import Predictions, label_statistics

LEVELS = np.array(STANDARD_LEVELS)[:, None]


def metrics_of(label, quantiles, signed=False):
    rows = Predictions(label, STANDARD_LEVELS, np.broadcast_to(quantiles, (len(LEVELS), len(label))).astype(float))
    return compute({name: values.sum() for name, values in label_statistics(rows, 0, None, signed).items()})


def worst_gap(metrics):
    return max(abs(nearest_to_nominal(metrics, name) - nominal(name)) for name in metrics if nominal(name))


def censored_table(rows=12_000, sd=40):
    """Biomass that is a Gaussian cut off at 0, and its true quantiles if `sd` is 40."""
    random = np.random.default_rng(0)
    mean = random.uniform(-80, 170, rows)
    quantiles = {column_of(level): np.maximum(norm.ppf(level, mean, sd), 0) for level in STANDARD_LEVELS}
    return pd.DataFrame({"label": np.maximum(random.normal(mean, 40), 0), "block": np.arange(rows) % 60, **quantiles})


@given(st.floats(0, 1))
def test_when_any_share_of_labels_is_zero_then_their_own_quantiles_are_calibrated(share):
    label = np.maximum((np.arange(2000) + 0.5) / 2000 - share, 0)
    assert worst_gap(metrics_of(label, np.maximum(LEVELS - share, 0))) < 1e-3


def test_when_an_atom_is_in_the_middle_of_a_signed_target_then_a_perfect_model_is_calibrated():
    def change(level):
        return np.minimum(level - 0.12, 0) + np.maximum(level - 0.83, 0)

    assert worst_gap(metrics_of(change((np.arange(2000) + 0.5) / 2000), change(LEVELS), signed=True)) < 1e-3


@given(st.floats(0.1, 200))
def test_when_labels_are_counts_of_any_size_then_ties_allow_a_perfect_model_its_nominal_coverage(mean):
    label = poisson.ppf((np.arange(2000) + 0.5) / 2000, mean)
    assert worst_gap(metrics_of(label, poisson.ppf(LEVELS, mean))) < 1e-3


def test_when_zeros_are_likelier_in_some_places_then_a_perfect_model_is_calibrated_overall_and_by_bin():
    table = censored_table()
    result = score(table, scheme={"target": "biomass", "unit": "Mg/ha", "edges": (1, 60)})
    assert (table["label"] == 0).mean() > 0.28
    assert result.metrics["calibration_error"].value < 0.005
    assert result.metrics["calibration_error"].low == 0
    assert result.metrics["picp_0.8"].low < 0.8 < result.metrics["picp_0.8"].high
    lowest = result.results[0].sums.within("predicted_height", 0)
    assert worst_gap(compute(lowest.totals())) < 0.015


def test_when_zeros_tie_then_the_gate_passes_a_perfect_model_and_fails_a_narrow_one(bench):
    options = ("--target", "biomass", "--unit", "Mg/ha", "--bins", "1,60", "--name", "model")
    for folder, sd in (("perfect", 40), ("narrow", 28)):
        censored_table(sd=sd).to_parquet(f"{folder}.parquet")
        assert bench("score", f"{folder}.parquet", *options, "--out", folder).status == 0
    assert bench("baseline", "perfect", "--out", "baseline").status == 0
    assert bench("check", "perfect", "--baseline", "baseline", "--within", "picp_0.8=0.01").status == 0
    assert bench("check", "narrow", "--baseline", "baseline").status == 1


@pytest.mark.parametrize(("zeros", "picp"), [(0.28, 0.28 * 0.8 / 0.95), (0, 0)])
def test_when_a_model_predicts_zero_at_every_level_then_ties_do_not_make_it_calibrated(zeros, picp):
    found = metrics_of(np.maximum(np.arange(1, 101) - 100 * zeros, 0).round(), np.zeros_like(LEVELS))
    assert found["picp_0.8"] == pytest.approx(zeros)
    assert nearest_to_nominal(found, "picp_0.8") == pytest.approx(picp)
    assert found["calibration_error"] > 0.3


@pytest.mark.parametrize(("zeros", "ec"), [(0.1, 0.1 * 0.2 / 0.25), (0.7, 0.7 * 0.2 / 0.5)])
def test_when_low_quantiles_are_zero_everywhere_then_the_share_of_zeros_must_fit_them(zeros, ec):
    label = np.maximum((np.arange(1000) + 0.5) / 1000 - zeros, 0)
    found = metrics_of(label, np.where(LEVELS <= 0.25, 0, LEVELS))
    assert (found["ec_0.2"], nearest_to_nominal(found, "ec_0.2")) == pytest.approx((zeros, ec))


@given(st.lists(st.lists(st.integers(0, 3), min_size=12, max_size=12), min_size=1, max_size=8), st.booleans())
def test_when_ties_are_anywhere_even_among_crossed_quantiles_then_a_label_counts_between_0_and_1(rows, signed):
    label, *quantiles = np.array(rows, float).T
    statistics = label_statistics(Predictions(label, STANDARD_LEVELS, np.array(quantiles)), 0, None, signed)
    for name in filter(nominal, statistics):
        most = statistics[name] - statistics.get(f"excess_{name}", 0.0)
        least = most - statistics.get(f"slack_{name}", 0)
        assert ((least >= -1e-12) & (least <= most + 1e-12) & (most <= statistics[name] + 1e-12)).all()


def test_when_labels_are_finlands_biomass_then_their_climatology_is_calibrated(real_data):
    chips = []
    for path in sorted((real_data / "finland").rglob("*_agbm.tif")):
        with pytest.warns(rasterio.errors.NotGeoreferencedWarning), rasterio.open(path) as chip:
            chips.append(chip.read(1).ravel())
    label = np.concatenate(chips).astype(float)
    found = metrics_of(label[::2], np.quantile(label[1::2], LEVELS))
    assert found["calibration_error"] < 0.02
    assert nearest_to_nominal(found, "picp_0.8") == pytest.approx(0.8, abs=0.01)
