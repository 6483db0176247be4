"""Under folds, every method learns from every label outside the test fold, and from no other."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import canopy_bench
from canopy_bench.methods.neural.plugins import find_head
from canopy_bench.tasks import Role, load_for_run, load_task
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.folds import split_blocks
from tests.sites import write_site

SHORT = {"epochs": 1, "head_epochs": 1}


@given(st.integers(12, 200), st.integers(2, 4), st.integers(0, 9))
def test_when_blocks_are_dealt_then_each_outside_the_test_fold_is_left_out_by_one_member(count, folds, deal):
    dealt = split_blocks(np.arange(count) * 7, SplitSettings(), folds, deal)
    assert (sum(fold.holds(Role.TEST).astype(int) for fold in dealt) == 1).all()
    for fold in dealt:
        rest = ~fold.holds(Role.TEST)
        assert (fold.holds(Role.TRAIN) == rest).all()
        assert (sum(member.holds(Role.VALIDATION).astype(int) for member in fold.members) == rest).all()
        assert (sum(member.holds(Role.TRAIN).astype(int) for member in fold.members) == 2 * rest).all()


def test_when_a_task_is_dealt_anew_then_its_folds_differ_and_its_fingerprint_does_not(site):
    task = load_task(str(site), 3)
    tests = {task.dealt(deal).folds[0].holds(Role.TEST).tobytes() for deal in range(4)}
    assert len(tests) == 4
    assert task.dealt(2).fingerprint == task.fingerprint
    assert task.dealt(2).dealt(0) is task


@pytest.mark.parametrize("folds", [1, 3])
def test_when_a_task_validates_then_no_deal_gives_a_test_block_any_role(site, folds):
    task = load_task(str(site), folds)
    tuning = task.validating()
    assert tuning.fingerprint != task.fingerprint
    for fold in (*tuning.folds, *tuning.dealt(1).folds):
        assert (fold.holds(*Role) == ~task.folds[0].holds(Role.TEST)).all()
        assert len(tuning.sample(fold, *Role)) == len(task.labels) - task.count(task.folds[0], Role.TEST)


def test_when_a_task_is_small_then_a_run_takes_folds_unless_it_asks_for_one_split(bench, site, tmp_path, monkeypatch):
    monkeypatch.setattr("canopy_bench.tasks.loading.FEWEST_TEST_BLOCKS", 30)
    plain = write_site(tmp_path)
    plain.write_text(plain.read_text().partition("train = ")[0])
    assert [len(load_for_run(str(plain), folds).folds) for folds in (None, 1, 4)] == [3, 1, 4]
    assert len(load_for_run(str(site)).folds) == 1  # It gives its own shares.
    assert "give --folds 3" in bench("split", "--task", plain, "--out", "split.csv").err
    assert set(pd.read_csv("split.csv")["fold"]) == {0}


def test_when_a_folds_test_labels_change_then_its_predictions_do_not(bench, quick, tmp_path):
    def predicted(task):
        results = canopy_bench.run(task, "blend", folds=2, out=task.parent / "out", **SHORT)
        return {name: results[name].predictions().query("fold == 0").filter(like="quantile_") for name in results}

    task = write_site(tmp_path / "first", 64, tracks=False)
    tested = canopy_bench.split(task, folds=2).query("fold == 0 and role == 'test'")
    pixels = set(zip(tested["row"], tested["col"], strict=True))

    def changed(frame):
        is_tested = [pixel in pixels for pixel in zip(frame["pixel_row"], frame["pixel_col"], strict=True)]
        return frame.assign(height=frame["height"] + 7 * np.array(is_tested))

    before, after = predicted(task), predicted(write_site(tmp_path / "second", 64, tracks=False, labels=changed))
    assert {"blend+conformal", "forest+conformal", "quantile"} <= before.keys()
    for name, table in before.items():
        pd.testing.assert_frame_equal(table, after[name])


def test_when_a_head_has_inner_folds_then_it_learns_all_other_labels_and_is_charged_for_three_networks(
    bench, tmp_path, monkeypatch
):
    learnt, loss = set(), find_head("gaussian").factory.loss

    def watched(self, parameters, labels, label_sd=None):
        learnt.update(labels.flatten().tolist() if self.training else ())
        return loss(self, parameters, labels, label_sd)

    task = write_site(tmp_path, 64, labels=lambda frame: frame.assign(height=5 + frame.index / 128))
    options = {"backbone": "small", "shift": False, "forest": False, **SHORT}
    one = canopy_bench.run(task, "gaussian", folds=1, out="one", **options)["gaussian+small"]
    monkeypatch.setattr(find_head("gaussian").factory, "loss", watched)
    three = canopy_bench.run(task, "gaussian", folds=2, out="three", **options)["gaussian+small"]
    assert learnt >= set(three.predictions()["label"].astype(np.float32))
    assert [three.record["cost"][key] / one.record["cost"][key] for key in ("params", "macs")] == [3, 3]


def test_when_outside_predictions_are_out_of_fold_then_they_calibrate_only_if_that_is_said(site):
    rows = canopy_bench.split(site, folds=3)
    assert (rows["inner_fold"].eq(-1) == rows["role"].eq("test")).all()
    table = rows.assign(mean=rows["label"].mean(), sd=1)

    def calibrated_on(**options):
        result = canopy_bench.score(table, task=site, folds=3, recalibrate=True, **options)
        return sum(fold["labels"] for fold in result.record["recalibration"])

    assert calibrated_on() == rows["role"].eq("calibration").sum()
    assert calibrated_on(out_of_fold=True) == rows["role"].ne("test").sum()


def test_when_averaged_networks_are_stored_then_a_folds_map_gives_its_test_predictions(bench, quick, tmp_path):
    task = write_site(tmp_path, 64, tracks=False)
    result = canopy_bench.run(task, "quantile", folds=2, forest=False, precision="float32", **SHORT)["quantile"]
    with rasterio.open(result.map(task, "map.tif", raw=True, fold=1, precision="float32")[0]) as mapped:
        median = mapped.read(mapped.descriptions.index("quantile_0.5") + 1)
    rows = canopy_bench.split(task, folds=2).merge(result.predictions().query("fold == 1"), on=["label_id", "fold"])
    # A map blends overlapping tiles, and only the one tile of a corner is a training patch.
    corner = rows[(rows["row"] % 56 < 8) & (rows["col"] % 56 < 8)]
    assert len(corner)
    np.testing.assert_allclose(median[corner["row"], corner["col"]], corner["quantile_0.5"], atol=1e-3)
