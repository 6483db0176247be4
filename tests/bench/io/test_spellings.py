"""Names of quantile columns, as other programs write them."""

import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.spellings import quantile_levels, role_of


@pytest.mark.parametrize(
    "names",
    [
        "quantile_0.05|quantile_0.5|quantile_0.95",
        "quantile_0,05|quantile_0,5|quantile_0,95",
        "quantile= 0.05|quantile= 0.5|quantile= 0.95",
        "quantile..0.05|quantile..0.5|quantile..0.95",
        "quantile_5|quantile_50|quantile_95",
        "Q05|Q50|Q95",
        "q5|median|q95",
        "q0.05|q0.5|q0.95",
        "q.05|q.50|q.95",
        "q.5|q.50|q.95",
        "q_0_05|q_0_5|q_0_95",
        "q050|q500|q950",
        "p5|p50|p95",
        "5%|50%|95%",
        "X5.|X50.|X95.",
        "0.05|0.5|0.95",
        "X0.05|X0.5|X0.95",
        "pred_q05|pred_median|pred_q95",
        "pred_0.05|pred_0.5|pred_0.95",
        "5th percentile|50th percentile|95th percentile",
    ],
)
def test_when_levels_have_a_usual_spelling_then_they_are_read(names):
    names = names.split("|")
    others = ["label", "x", "x1", "2019", "pred_2", "rh98", "quality", "plot1", "ndvi_q50"]
    assert quantile_levels([*others, *names], "t") == dict(zip(names, (0.05, 0.5, 0.95), strict=True))


@pytest.mark.parametrize(
    ("names", "levels"),
    [
        (["q0.5", "q50", "q99.5"], [0.005, 0.5, 0.995]),
        (["q025", "q10", "q975"], [0.025, 0.1, 0.975]),
        (["q100", "q500", "q900"], [0.1, 0.5, 0.9]),
        (["p10", "p100"], [0.1, 1]),
        (["quantile_0.1", "quantile_0.9", "p95"], [0.1, 0.9]),
    ],
)
def test_when_a_name_has_two_readings_then_its_neighbours_decide(names, levels):
    assert list(quantile_levels(names, "t").values()) == levels


@pytest.mark.parametrize(
    "names", [["q1", "q2", "q3"], ["q01", "q05", "q09"], ["q.1", "q.9"], ["q25", "q5", "q75"], ["q025", "q05", "q075"]]
)
def test_when_levels_may_be_quartiles_or_deciles_then_they_are_not_guessed(names):
    with pytest.raises(InputError, match="percentiles, deciles or quartiles"):
        quantile_levels(names, "t")


def test_when_moments_have_a_usual_spelling_then_their_role_is_known():
    roles = {"Mu": "mean", "pred_mean": "mean", "std.dev": "sd", "y_pred_std": "sd", ".pred": "prediction"}
    assert {name: role_of(name) for name in roles} == roles
    assert [role_of(name) for name in ("se", "ndvi_mean", "aleatoric_sd", "predictor")] == [None] * 4
