import numpy as np
import pandas as pd
import pytest

from canopy_bench import score
from canopy_bench.results import load_result
from tests.sites import gaussian_table


def test_when_a_table_has_slope_and_border_then_its_recalibration_holds_in_each_and_is_stored_whole(tmp_path):
    table, random = gaussian_table(blocks=600, shared=0.05), np.random.default_rng(1)
    table = table.assign(slope=random.uniform(0, 14, len(table)), border=random.random(len(table)) < 0.2)
    table["sd"] /= (1 + table["slope"] / 14) * np.where(table["border"], 1.5, 1)
    record = score(table, name="m", recalibrate=True, out=tmp_path).record
    coverages = [entry["metrics"]["picp_0.8"]["value"] for by in ("slope", "border") for entry in record["bins"][by]]
    assert coverages == pytest.approx([0.8] * 8, abs=0.035)
    assert "Recalibrated on 15,000 labels in 300 block(s)" in record["notes"][-1]
    stored = load_result(tmp_path / "m+conformal").record
    assert stored.to_json()["recalibration"] == record["recalibration"]
    assert stored.recalibration[0].uses("slope")


def test_when_labels_are_never_negative_then_only_the_raw_result_has_negative_quantiles(bench):
    table = gaussian_table(blocks=40)
    table.assign(label=(table["label"] - 1).clip(lower=0), mean=table["mean"] - 1).to_parquet("m.parquet")
    assert bench("score", "m.parquet", "--recalibrate", "--out", "out").status == 0
    lowest = {
        name: pd.read_parquet(f"out/{name}/predictions.parquet")["quantile_0.05"].min() for name in ("m", "m+conformal")
    }
    assert lowest["m"] < lowest["m+conformal"] == 0
