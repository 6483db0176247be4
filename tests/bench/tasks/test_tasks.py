from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter, minimum_filter

from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.label_shards import LabelShards
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.simulators.demo import demo_task
from canopy_bench.tasks.splitting.folds import split_blocks
from tests.bench.io.raster_fixtures import NORTH, WEST, north_up, write_raster
from tests.sites import TASK, landscape, write_site


@pytest.fixture(scope="module")
def demo():
    return demo_task()


@given(st.integers(8, 200), st.sampled_from([None, 2, 3, 5]), st.integers(0, 1000))
def test_when_blocks_are_split_then_every_role_occurs_and_folds_test_each_once(blocks, folds, seed):
    split = split_blocks(np.arange(blocks) * 7, SplitSettings(seed=seed), folds)
    for fold in split:
        assert set(fold.roles) == set(Role)
    if folds:
        assert (sum(fold.roles == Role.TEST for fold in split) == 1).all()


def test_when_there_are_100_blocks_then_the_default_shares_are_60_10_15_15():
    assert np.bincount(split_blocks(np.arange(100), SplitSettings(), None)[0].roles).tolist() == [60, 10, 15, 15]


def test_when_labels_are_placed_then_pixels_and_blocks_are_those_they_were_made_at(tmp_path):
    task = load_task(str(write_site(tmp_path, extra="[bins]\npixel_row = [50]\npixel_col = [50]")))
    labels = task.labels.frame()
    assert (labels[["row", "col"]].to_numpy() == labels[["pixel_row", "pixel_col"]].to_numpy()).all()
    squares = pd.Series(task.folds[0].roles_of(labels["block"])).groupby(
        [labels["pixel_row"] // 16, labels["pixel_col"] // 16]
    )
    assert (len(squares), squares.nunique().max()) == (100, 1)


def test_when_labels_are_off_the_raster_or_on_nodata_then_they_are_dropped_by_reason(tmp_path):
    path, bands = write_site(tmp_path, side=96), landscape(96)[1][:, :, :85].copy()
    bands[:, :10] = -1
    write_raster(tmp_path / "image.tif", bands, nodata=-1)
    task = load_task(str(path))
    assert task.dropped == {"outside_raster": 48 * 3, "nodata": 5 * 21}
    # The last patches reach past the raster, and the first hold nodata.
    mean, sd = task.patches.band_statistics(np.ones(len(task.patches.corners), bool))
    assert mean == pytest.approx(bands[:, 10:].mean(axis=(1, 2), dtype=float))
    assert sd == pytest.approx(bands[:, 10:].std(axis=(1, 2), dtype=float))


def test_when_scenes_overlap_then_a_label_counts_once_and_a_place_has_one_block(tmp_path):
    path, bands = write_site(tmp_path, side=96, extra="[bins]\npixel_row = [5]\npixel_col = [5]"), landscape(96)[1]
    write_raster(tmp_path / "image.tif", np.where(np.arange(96)[:, None] % 16 < 6, np.nan, bands), nodata=np.nan)
    write_raster(tmp_path / "moved.tif", bands[:, 5:, 5:], transform=north_up(west=WEST + 50, north=NORTH - 50))
    text = path.read_text().replace("[imagery]", "[[imagery]]")
    path.write_text(text.replace("[labels]", '[[imagery]]\nrasters = ["moved.tif"]\n[labels]'))
    labels = load_task(str(path)).labels.frame()
    assert set(labels["scene"]) == {0, 1}
    assert not labels.duplicated(["pixel_row", "pixel_col"]).any()
    assert labels.groupby([labels["pixel_row"] // 16, labels["pixel_col"] // 16])["block"].nunique().max() == 1


def test_when_rows_are_shuffled_then_the_fingerprint_stays_and_any_test_label_or_setting_changes_it(site, tmp_path):
    task = load_task(str(site))
    shuffled = write_site(tmp_path, labels=lambda frame: frame.sample(frac=1, random_state=0))
    assert load_task(str(shuffled)).fingerprint == task.fingerprint
    changed = task.labels.frame()
    changed.loc[task.sample(task.folds[0], Role.TEST).index[-1], "label"] += 0.01
    others = [replace(task, labels=LabelShards.in_memory(changed)), load_task(str(site), 2)]
    for text in (TASK + "[target]\nbins = [10]", TASK.replace("[split]", "[split]\nseed = 1")):
        shuffled.write_text(text)
        others.append(load_task(str(shuffled)))
    assert len({own.fingerprint for own in [task, *others]}) == 5


def test_when_the_demo_is_simulated_then_it_resembles_the_papers_labels(demo):
    label, land = demo.labels.frame()["label"], demo.patches.scenes[0].landscape
    shares = np.histogram(label, [0, 5, 10, 15, 20, 25, 30, 200])[0] / len(label)
    assert shares == pytest.approx([0.576, 0.143, 0.079, 0.064, 0.061, 0.045, 0.033], abs=0.03)
    assert (label.median(), label.mean(), label.std()) == pytest.approx((3.7, 8.6, 9.2), rel=0.1)
    assert (np.median(land.slope), (land.slope > 10).mean()) == pytest.approx((2.9, 0.22), rel=0.2)
    assert (maximum_filter(land.height, 3) - minimum_filter(land.height, 3) > 10).mean() < 0.055


def test_when_the_oracle_predicts_the_demos_test_labels_then_it_is_calibrated(demo):
    test = demo.sample(demo.folds[0], Role.TEST)
    assert min(len(test), demo.count(demo.folds[0], Role.CALIBRATION)) >= 25_000
    assert test["block"].nunique() >= 200
    quantiles, label = demo.simulation.true_quantiles(test), test["label"].to_numpy()
    assert (label <= quantiles).mean(axis=1) == pytest.approx(demo.scheme.levels, abs=0.015)
    assert 0.75 < 1 - np.mean((label - quantiles[5]) ** 2) / label.var() < 0.90


def test_when_the_simulator_changes_then_its_version_must_too(demo):
    """The fingerprint stands for these values, so baselines would silently compare different labels."""
    found = (demo.fingerprint[:12], len(demo.labels), demo.labels.frame()["label"].mean())
    assert found == ("f2e632a34cc5", 259_629, pytest.approx(9.0437, rel=1e-4))
