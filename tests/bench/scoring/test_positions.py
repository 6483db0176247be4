"""Positions, from a table's columns to its figures."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

import canopy_bench


def score(table, **options):
    return canopy_bench.score(table, **options).results[0]


def patchy_table(width=26, per_block=6):
    """Errors that spill over the edges of 640 m blocks, of which there are more than are kept one by one."""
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


@pytest.fixture(scope="module")
def placed():
    return score(patchy_table(), name="model")


def test_when_a_table_with_blocks_has_positions_or_some_or_none_then_its_scores_are_the_same(placed):
    table = patchy_table()
    partly = table.assign(
        x=table["x"].where(table["block"] % 10 > 0, -9999), y=table["y"].where(table["block"] % 10 > 0, -9999)
    )
    for other in map(score, (table.drop(columns=["x", "y"]), partly, table.sample(frac=1, random_state=0))):
        assert other.fingerprint == placed.fingerprint
        assert other.metrics["wis"] == pytest.approx(placed.metrics["wis"])


@pytest.mark.parametrize("west", [20, 179.9])
def test_when_positions_are_degrees_even_across_the_antimeridian_then_they_serve_as_metres_do(placed, west):
    places = score(in_degrees(patchy_table(), west)).figures["block_place"]
    assert np.ptp(places, axis=1) == pytest.approx(np.ptp(placed.figures["block_place"], axis=1), rel=0.05)


def test_when_labels_have_positions_then_the_figures_know_each_blocks_residual(placed):
    table, figures = patchy_table(), placed.figures
    east, north = (figures["block_place"] - [[5e5], [6e6]]) // 640
    expected = (table["mean"] - table["label"]).groupby(table["block"]).mean()
    np.testing.assert_allclose(figures["block_bias"], expected[(26 * east + north).astype(int)])


def test_when_the_widest_or_the_worst_labels_are_removed_then_the_curves_give_the_error_of_the_rest(placed):
    table = patchy_table()
    error = (table["mean"] - table["label"]).abs()
    removed, by_width, by_error = placed.figures["sparsification"][:, [0, 50, 80]]
    kept = np.round((1 - removed) * len(table)).astype(int)
    assert by_width == pytest.approx([error[table["sd"].argsort()][:count].mean() for count in kept], rel=0.02)
    assert by_error == pytest.approx([error.nsmallest(count).mean() for count in kept], rel=0.01)
