"""Results with ties, as formats 1 and 2 stored them."""

import json

import numpy as np
import pytest

from canopy_bench import score
from canopy_bench.results import load_result
from canopy_evaluators.recalibration import describe
from tests.conftest import ROOT
from tests.evaluators.test_ties import censored_table

SCHEME = {"target": "biomass", "unit": "Mg/ha", "edges": (1, 60)}
TABLE = censored_table(rows=6000)


def stored_as(format, table, out):
    """Format 1 summed plain counts alone. Format 2 summed the most that ties allow, and recorded the nearest."""
    view = score(table, name="model", scheme=SCHEME, out=out)
    record, arrays = {**view.record, "format": format}, dict(np.load(view.folder / "sums.npz"))
    names = arrays["statistics"].tolist()
    kept = [name for name in names if not name.startswith("excess_" if format == 2 else ("excess_", "slack_"))]
    for key in (key for key in arrays if key.startswith("sums_")):
        sums = dict(zip(names, np.moveaxis(arrays[key], -1, 0), strict=True))
        arrays[key] = np.stack([sums[name] - (format == 2) * sums.get(f"excess_{name}", 0) for name in kept], -1)
    for metrics in [record["metrics"], *(part["metrics"] for parts in record["bins"].values() for part in parts)]:
        for name in [name for name in metrics if f"least_{name}" in metrics]:
            least, most = (metrics.pop(f"{end}_{name}")["value"] for end in ("least", "most"))
            if format == 2:
                metrics[name]["value"] = min(max(float(name.partition("_")[2]), least), most)
    np.savez(view.folder / "sums.npz", **{**arrays, "statistics": np.array(kept)})
    (view.folder / "result.json").write_text(json.dumps(record))
    return view.results[0]


def test_when_format_2_had_ties_at_zero_then_it_opens_with_its_plain_counts_and_ranges(tmp_path):
    now = stored_as(2, TABLE, tmp_path)
    opened = load_result(tmp_path / "model")
    assert (
        opened.metrics["picp_0.8"].value == TABLE["label"].between(TABLE["quantile_0.1"], TABLE["quantile_0.9"]).mean()
    )
    assert opened.record.notes == now.record.notes
    in_bins = ([part.metrics for parts in one.record.bins.values() for part in parts] for one in (opened, now))
    for found, expected in [(opened.metrics, now.metrics), *zip(*in_bins, strict=True)]:
        for name in expected:
            assert found[name] == pytest.approx(expected[name], abs=1e-7)


def test_when_format_2_had_other_ties_then_it_opens_with_its_ranges_and_says_that_it_has_no_counts(tmp_path):
    rounded = TABLE.round(-1).assign(block=TABLE["block"])
    now = stored_as(2, rounded, tmp_path)
    opened = load_result(tmp_path / "model")
    assert opened.metrics["least_picp_0.8"] == pytest.approx(now.metrics["least_picp_0.8"])
    assert "not the plain count" in opened.record.notes[-1]


@pytest.mark.parametrize("format", [1, 2])
def test_when_an_older_baseline_had_ties_then_its_own_model_passes_and_a_narrow_one_fails(bench, format):
    stored_as(format, TABLE, "old")
    for sd, status in ((40, 0), (31, 1)):
        score(censored_table(rows=6000, sd=sd), name="model", scheme=SCHEME, out=f"sd{sd}")
        assert bench("check", f"sd{sd}", "--baseline", "old", "--score-tolerance", 0.5).status == status


def test_when_format_2_described_a_recalibration_then_it_opens_in_todays_words_with_the_same_numbers():
    record = load_result(ROOT / "tests/stored/format-2/results/blend+conformal").record
    assert record.notes == tuple(describe(record.recalibration))
