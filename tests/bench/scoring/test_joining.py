"""`bench split`, and anybody's table as a row of that task."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench import split
from canopy_bench.tasks import Role, load_task
from tests.sites import code_blocks, landscape, values, write_site


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    def with_shots(frame):
        return frame.assign(shot_number=206590500300000001 + np.arange(len(frame)))

    return write_site(tmp_path_factory.mktemp("site"), side=96, labels=with_shots)


@pytest.fixture(scope="module")
def rows(task):
    """Three folds of a model whose errors have an SD of 2 m on held-out labels, and none on those it learnt."""
    rows = split(task, folds=3)
    error = np.random.default_rng(0).normal(0, 2, len(rows))
    return rows.assign(mean=rows["label"] + error * (rows["role"] != "train"), sd=1.0)


@pytest.fixture
def joined(bench, task):
    def score(table, *options, folds=("--folds", 3)):
        table.to_csv("model.csv", index=False)
        return bench(
            "score", "model.csv", "--task", task, *folds, "--json", "--overwrite", "--resamples", 200, *options
        )

    return score


def on_test(rows):
    return rows[rows["role"] == "test"]


@pytest.mark.parametrize(("name", "read"), [("s.parquet", pd.read_parquet), ("s.csv", pd.read_csv)])
def test_when_a_split_is_written_then_it_has_the_runs_roles(bench, task, name, read):
    assert bench("split", "--task", task, "--folds", 3, "--out", name).status == 0
    written, loaded = read(name), load_task(str(task), 3)
    assert " ".join(written) == "label_id label block scene row col lon lat shot_number fold role inner_fold"
    assert sorted(on_test(written)["label_id"]) == sorted(loaded.labels.frame()["label_id"])
    assert written.groupby(["fold", "block"])["role"].nunique().max() == 1
    trained = written.query("fold == 1 and role == 'train'")["label"]
    np.testing.assert_allclose(trained, loaded.sample(loaded.folds[1].by_shares, Role.TRAIN)["label"], rtol=1e-6)


def test_when_features_are_asked_for_then_each_row_has_those_of_its_own_pixel(bench, task):
    assert bench("split", "--task", task, "--folds", 2, "--features", "--out", "s.parquet").status == 0
    written, (_, bands) = pd.read_parquet("s.parquet"), landscape(96)
    np.testing.assert_array_equal(written["feature_band2_date1_value"], bands[1, written["row"], written["col"]])


def test_when_the_documented_model_is_trained_then_it_is_ranked_above_a_constant(bench, quick):
    write_site(Path(), side=96)
    exec(next(block for block in code_blocks("scoring.md", "python") if "sklearn" in block), {})
    split("task.toml", folds=3).assign(mean=16, sd=8).to_parquet("constant.parquet")
    assert bench("score", "constant.parquet", "--task", "task.toml", "--folds", 3).status == 0
    assert bench("leaderboard", "results/site").status == 0
    (ranking,) = map(pd.read_csv, Path("leaderboard").glob("*/tables/ranking.csv"))
    assert ranking.set_index("Result")["Rank"].to_dict() == {"boosting": 1, "constant": 2}


def test_when_out_holds_something_else_then_only_overwrite_replaces_it(bench, task):
    command = ("split", "--task", task, "--out", "s.csv")
    Path("s.csv").write_text("mine")
    assert bench(*command).refused("--overwrite")
    assert Path("s.csv").read_text() == "mine"
    assert (bench(*command, "--overwrite").status, bench(*command).status) == (0, 0)


def test_when_a_runs_predictions_come_back_bare_then_they_give_that_runs_row(bench, site, trained):
    path = trained[0] / "quantile" / "predictions.parquet"
    original = bench("score", path, "--json").records["quantile"]
    bare = pd.read_parquet(path).filter(regex="label_id|quantile|border").sample(frac=1, random_state=0)
    bare.to_csv("bare.csv", index=False)
    record = bench("score", "bare.csv", "--task", site, "--json").records["bare"]
    assert record["task"] == original["task"]
    assert values(record) == pytest.approx(values(original))
    assert values(record)["skill"] is not None
    assert record["bins"].keys() == original["bins"].keys() - {"familiarity"}  # which only a run works out
    assert Path("results/site/bare").is_dir()


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        lambda rows: on_test(rows)[["label_id", "mean", "sd"]][::-1],
        lambda rows: rows.astype({"label_id": float}),
        lambda rows: rows.assign(label_id=rows["label_id"].map("{:.18e}".format)),
        lambda rows: rows.assign(label_id=rows["shot_number"]),
        lambda rows: on_test(rows).assign(label=rows["label"].round(1)),
        lambda rows: rows.rename(columns={"mean": "value"}).drop(columns="sd").assign(quantile=0.5),
    ],
)
def test_when_a_table_holds_more_or_less_than_it_must_then_only_test_rows_count(joined, rows, form):
    record, tested = joined(form(rows)).records["model"], on_test(rows)
    assert record["labels"]["scored"] == len(tested)
    assert values(record)["mae"] == pytest.approx((tested["mean"] - tested["label"]).abs().mean(), rel=1e-5)


def test_when_predictions_have_a_scale_then_so_have_the_true_values_quantiles(joined, rows):
    tested = on_test(rows)
    metres = {"quantile_0.1": tested["mean"] - 2, "quantile_0.5": tested["mean"], "quantile_0.9": tested["mean"] + 2}
    metres |= {"true_quantile_0.1": tested["mean"] - 1, "true_quantile_0.9": tested["mean"] + 1}
    table = tested[["label_id"]].join(100 * pd.DataFrame(metres))
    found = values(joined(table, "--prediction-scale", 0.01).records["model"])
    assert (found["mpiw_0.8"], found["true_mpiw_0.8"]) == pytest.approx((4, 2))


def test_when_recalibrated_then_the_calibration_rows_alone_repair_coverage(joined, rows):
    records = joined(rows, "--recalibrate").records
    raw, repaired = records["model"], records["model+conformal"]
    assert (values(raw)["picp_0.8"], values(repaired)["picp_0.8"]) == pytest.approx((0.478, 0.8), abs=0.06)
    assert repaired["task"] == raw["task"]
    moved = joined(rows.assign(mean=rows["mean"] + 5 * (rows["role"] != "calibration")), "--recalibrate")
    assert moved.records["model+conformal"]["recalibration"] == repaired["recalibration"]


@pytest.mark.parametrize(
    ("spoil", "options", "words"),
    [
        (lambda rows: on_test(rows)[3:], (), ("lacks predictions for 3 of", "test labels")),
        (lambda rows: on_test(rows).assign(mean=rows["mean"].where(rows["label"] < 20)), (), ("lacks predictions",)),
        (lambda rows: rows.assign(label=np.roll(rows["label"], 1)), (), ("disagrees", "label_id")),
        (lambda rows: rows[rows["fold"] == 0], (), ("from fold 0, where it is a",)),
        (lambda rows: rows.drop(columns="fold"), (), ("repeats a label_id", "`fold` column")),
        (lambda rows: rows.assign(fold=rows["fold"] + 1), (), ("a fold 3", "--folds")),
        (lambda rows: rows.assign(fold=(rows["fold"] + 1) % 3), (), ("another split",)),
        (lambda rows: rows.astype({"label_id": "float32"}), (), ("label_id that site does not", "round")),
        (lambda rows: rows.drop(columns="label_id"), (), ("needs the label_id",)),
        (lambda rows: rows.assign(mean=100 * rows["mean"]).drop(columns="label"), (), ("--prediction-scale 0.01",)),
        (lambda rows: rows.rename(columns={"sd": "se"}), (), ("--column se=sd",)),
        (on_test, ("--recalibrate",), ("calibration rows",)),
        (on_test, ("--bins", "10,20"), ("cannot go with --task",)),
    ],
)
def test_when_a_table_does_not_fit_the_split_then_it_is_refused_and_nothing_stored(joined, rows, spoil, options, words):
    assert joined(spoil(rows), *options).refused("", *words)
    assert not list(Path().glob("results/*/model*"))


def test_when_folds_or_the_task_are_forgotten_then_training_rows_are_not_scored(bench, joined, rows):
    assert joined(rows, folds=()).refused("--folds")
    rows[rows["fold"] == 0].to_csv("one.csv")
    assert bench("score", "one.csv").refused("role is train", "--task")


def test_when_a_task_keeps_a_label_that_looks_like_a_fill_then_it_is_scored_and_so_is_its_stored_row(bench, tmp_path):
    def with_9999(frame):
        return frame.assign(height=np.where(frame.index % 20, frame["height"].abs() * 400 + 0.5, 9999))

    task = write_site(tmp_path / "site", 96, '[target]\nname = "biomass"\nunit = "kg"\nbins = [5000]', labels=with_9999)
    task.write_text(task.read_text().replace("[labels]", "[labels]\nnodata = [nan]"))
    tested = on_test(split(task))
    assert (tested["label"] == 9999).any()
    tested[["label_id"]].assign(prediction=tested["label"] + 10.5).to_parquet("model.parquet")
    record = bench("score", "model.parquet", "--task", task, "--out", "out", "--json").records["model"]
    assert (record["labels"]["scored"], values(record)["mae"]) == (len(tested), pytest.approx(10.5))
    again = bench("score", "out/model/predictions.parquet", "--json").records["model"]
    assert (again["task"], again["metrics"]) == (record["task"], record["metrics"])
