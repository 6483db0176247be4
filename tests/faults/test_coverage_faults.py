"""Coverage where labels tie with a quantile: the plain count is shown, and the range that ties allow is judged."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm


def mostly_zeros(upper):
    """70% of the labels are 0, and 14.3 is their 0.9 quantile."""
    random = np.random.default_rng(0)
    label = np.where(random.random(6000) < 0.7, 0, random.uniform(3, 20, 6000))
    return pd.DataFrame({"label": label, "quantile_0.1": 0.0, "quantile_0.5": 0.0, "quantile_0.9": upper})


def whole_metres(sd):
    """Labels and quantiles are both rounded, so a label ties with one quantile at most. The true SD is 2.5."""
    random = np.random.default_rng(0)
    mean = random.uniform(15, 30, 6000)
    quantiles = {f"quantile_{level}": norm.ppf(level, mean, sd).round() for level in (0.1, 0.5, 0.9)}
    return pd.DataFrame({"label": random.normal(mean, 2.5).round(), **quantiles})


def scored(bench, table, out):
    table.assign(block=table.index // 60).to_csv(f"{out}.csv", index=False)
    return bench("score", f"{out}.csv", "--name", "model", "--out", out, "--json").records["model"]["metrics"]


@pytest.mark.parametrize(
    ("perfect", "narrow"), [(mostly_zeros(14.3), mostly_zeros(8)), (whole_metres(2.5), whole_metres(1.5))]
)
def test_when_labels_tie_then_coverage_is_the_plain_count_and_only_a_wrong_model_fails(bench, perfect, narrow):
    metrics = scored(bench, perfect, "perfect")
    count = perfect["label"].between(perfect["quantile_0.1"], perfect["quantile_0.9"]).mean()
    least, most = (metrics[f"{end}_picp_0.8"]["value"] for end in ("least", "most"))
    assert metrics["picp_0.8"]["value"] == pytest.approx(count)
    assert metrics["ec_0.1"]["value"] == pytest.approx((perfect["label"] <= perfect["quantile_0.1"]).mean())
    assert count > 0.85
    assert least < 0.8 < most
    printed = " ".join(bench("score", "perfect.csv", "--name", "model", "--out", "perfect").out.split())
    assert f"{count:.3f} (ties {least:.3f} to {most:.3f})" in printed
    assert "too many" not in printed

    limits = [("--within", "picp_0.8=0.02"), ("--at-least", "picp_0.8=0.78"), ("--baseline", "perfect")]
    assert [bench("check", "perfect", *limit).status for limit in limits] == [0, 0, 0]
    assert bench("check", "perfect", "--at-most", "picp_0.8=0.82").status == 0
    scored(bench, narrow, "narrow")
    assert [bench("check", "narrow", *limit).status for limit in limits] == [1, 1, 1]
