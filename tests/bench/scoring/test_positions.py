"""Positions, from a table's columns to its intervals, its stored sums and its figures."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

import canopy_bench
from canopy_bench.gate.baseline import baseline_of
from canopy_bench.results import load_result
from canopy_evaluators.compare import changes
from canopy_evaluators.sums import BlockSums
from tests.evaluators.confidence import shared_ranks


def score(table, **options):
    return canopy_bench.score(table, **options).results[0]


def patchy_table(width=26, per_block=6):
    """Errors that spill over the edges of 640 m blocks, of which there are more than are resampled one by one."""
    random = np.random.default_rng(0)
    block = np.arange(width**2).repeat(per_block)
    field = gaussian_filter(random.normal(size=(width, width)), 1).ravel()
    mean, sd = random.uniform(12, 28, len(block)), random.uniform(1, 3, len(block))
    label = mean + sd * (0.6 * field[block] / field.std() + 0.8 * random.normal(size=len(block)))
    x, y = 640 * (np.array(divmod(block, width)) + random.random((2, len(block))))
    return pd.DataFrame({"label": label, "mean": mean, "sd": sd, "block": block, "x": 5e5 + x, "y": 6e6 + y})


def in_degrees(table, west):
    lon = (west + (table["x"] - 5e5) / 55_800 + 180) % 360 - 180
    return table.assign(lon=lon, lat=60 + (table["y"] - 6e6) / 111_400).drop(columns=["x", "y"])


def width(result):
    return result.metrics["bias"].high - result.metrics["bias"].low


@pytest.fixture(scope="module")
def placed():
    return score(patchy_table(), name="model")


@pytest.fixture(scope="module")
def unplaced():
    return score(patchy_table().drop(columns=["x", "y"]), name="model")


def test_when_a_table_with_blocks_has_positions_then_only_its_intervals_change(placed, unplaced):
    assert placed.fingerprint == unplaced.fingerprint
    np.testing.assert_array_equal(placed.sums.overall(), unplaced.sums.overall())
    assert width(placed) > 2 * width(unplaced)


@pytest.mark.parametrize("west", [20, 179.9])
def test_when_positions_are_degrees_even_across_the_antimeridian_then_they_serve_as_metres_do(placed, west):
    assert width(score(in_degrees(patchy_table(), west))) == pytest.approx(width(placed), rel=0.3)


def test_when_rows_are_in_another_order_then_the_intervals_are_the_same(placed):
    assert width(score(patchy_table().sample(frac=1, random_state=0))) == pytest.approx(width(placed))


def test_when_some_labels_have_no_position_then_they_are_scored_and_the_rest_show_the_correlation(unplaced):
    table = patchy_table()
    table.loc[table["block"] % 10 == 0, ["x", "y"]] = -9999
    result = score(table)
    assert result.metrics["wis"].value == pytest.approx(unplaced.metrics["wis"].value)
    assert width(result) > 2 * width(unplaced)


@pytest.mark.parametrize("blocks_a_side", [12, 26])
def test_when_a_result_is_stored_then_its_sums_and_its_table_give_the_same_intervals(bench, tmp_path, blocks_a_side):
    patchy_table(blocks_a_side).to_parquet("model.parquet")
    assert bench("score", "model.parquet", "--recalibrate", "--out", "out").status == 0
    for name in ("model", "model+conformal"):
        stored = load_result(tmp_path / "out" / name)
        again = score(shutil.copy(stored.folder / "predictions.parquet", "again.parquet"))
        assert width(again) == pytest.approx(width(stored))
        assert stored.sums.calibration == again.sums.calibration
        np.testing.assert_allclose(stored.sums.by_region(again.sums), again.sums.by_region(again.sums))
    assert stored.sums.calibration.variance > 0


def test_when_a_baseline_is_cut_then_it_keeps_its_regions_and_no_position(placed):
    arrays = baseline_of([placed]).sums.to_arrays()
    assert np.abs(arrays["layout"]).max() == 1
    assert BlockSums.from_arrays(arrays).by_region(placed.sums)[:, 0].sum() == len(patchy_table())


def test_when_one_result_has_no_positions_then_it_still_pairs_with_one_that_has(placed, unplaced):
    for change in changes(unplaced.sums, placed.sums).values():
        assert (change.after - change.before, change.noise.variance) == (0, 0)
    table = patchy_table()
    wider = score(table.assign(sd=1.5 * table["sd"]), name="model")
    assert shared_ranks({"old": [unplaced.sums], "new": [placed.sums], "wider": [wider.sums]}) == {
        "old": 1,
        "new": 1,
        "wider": 3,
    }


def test_when_labels_have_positions_then_the_figures_know_each_blocks_residual(placed):
    table, figures = patchy_table(), placed.figures
    east, north = (figures["block_place"] - [[5e5], [6e6]]) // 640
    expected = (table["mean"] - table["label"]).groupby(table["block"]).mean()
    np.testing.assert_allclose(figures["block_bias"], expected[(26 * east + north).astype(int)])
    sampled = table.set_index("x").loc[figures["sample_place"][0]]
    np.testing.assert_allclose(figures["sample_label"], sampled["label"], rtol=1e-6)


def test_when_the_widest_or_the_worst_labels_are_removed_then_the_curves_give_the_error_of_the_rest(placed):
    table = patchy_table()
    error = (table["mean"] - table["label"]).abs()
    removed, by_width, by_error = placed.figures["sparsification"][:, [0, 50, 80]]
    kept = np.round((1 - removed) * len(table)).astype(int)
    assert by_width == pytest.approx([error[table["sd"].argsort()][:count].mean() for count in kept], rel=0.02)
    assert by_error == pytest.approx([error.nsmallest(count).mean() for count in kept], rel=0.01)
