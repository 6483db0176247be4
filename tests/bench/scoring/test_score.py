import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench import InputError, score
from canopy_bench.results import load_result
from tests.sites import gaussian_table, values, with_quantiles


def scored(bench, table, *options):
    table.to_csv("table.csv", index=False)
    return bench("score", "table.csv", "--json", "--overwrite", *options)


@pytest.mark.parametrize("name", ["quantile+shift", "point", "point+conformal", "climatology"])
def test_when_a_runs_own_table_is_scored_then_it_gives_the_runs_metrics(bench, trained, name):
    own = load_result(trained[0] / name)
    again = bench("score", own.folder / "predictions.parquet", "--json").records[name]
    for key in ("task", "labels", "metrics", "bins", "suspects"):
        assert again[key] == json.loads(json.dumps(own.record.to_json()[key]))
    assert score(pd.read_parquet(own.folder / "predictions.parquet")).metrics == own.metrics


def test_when_rows_are_taken_from_a_runs_table_then_it_is_no_longer_that_task(trained):
    own = load_result(trained[0] / "quantile")
    assert score(pd.read_parquet(own.folder / "predictions.parquet")[1:]).fingerprint != own.fingerprint


@pytest.mark.parametrize("rows", [1, 7])
def test_when_read_in_other_batches_or_another_order_then_metrics_and_intervals_are_equal(monkeypatch, rows):
    table = gaussian_table(blocks=31, per_block=4)
    whole = score(table)
    monkeypatch.setattr("canopy_bench.io.tables.in_memory.BATCH_ROWS", rows)
    parts = score(table.sample(frac=1, random_state=0).astype({"block": str}))
    assert parts.fingerprint == whole.fingerprint
    assert parts.metrics == {name: pytest.approx(own) for name, own in whole.metrics.items()}


def test_when_given_as_quantiles_or_as_mean_and_sd_then_metrics_are_equal(bench):
    table = gaussian_table()
    assert values(scored(bench, with_quantiles(table)).records["table"]) == pytest.approx(values(score(table).record))


@pytest.mark.parametrize(("stored", "option"), [("quantile_", "prediction_scale"), ("label|true_value", "scale")])
def test_when_labels_or_predictions_are_in_centimetres_then_the_true_values_quantiles_are_predictions(stored, option):
    table = with_quantiles(gaussian_table(), (0.1, 0.5, 0.9))
    table = table.join(table.filter(like="quantile_").add_prefix("true_")).assign(true_value=table["label"])
    found = values(score(table.assign(**100 * table.filter(regex=stored)), **{option: 0.01}).record)
    assert (found["true_mpiw_0.8"], found["true_picp_0.8"]) == pytest.approx((found["mpiw_0.8"], found["picp_0.8"]))


def test_when_labels_are_missing_or_zero_then_the_missing_are_counted_and_zero_is_scored(bench):
    table = pd.DataFrame({"label": [0, np.nan, -9999, 4, 5], "prediction": [1, 1, 1, 1, np.nan]})
    record = scored(bench, table).records["table"]
    assert (record["labels"]["scored"], values(record)["mae"]) == (2, 2)
    assert record["labels"]["dropped"] == {"missing_label": 2, "missing_prediction": 1}
    assert [values(record)[name] for name in ("wis", "skill", "picp_0.8", "ec_0.05")] == [None] * 4


def test_when_only_three_quantiles_are_given_then_nothing_is_extrapolated_or_ranked(bench):
    table = gaussian_table()
    found = values(scored(bench, with_quantiles(table, (0.1, 0.5, 0.9)), "--name", "three").records["three"])
    assert (found["picp_0.9"], found["ec_0.25"]) == (None, None)
    assert found["picp_0.8"] == score(table).metrics["picp_0.8"].value
    scored(bench, table, "--name", "eleven")
    bench("leaderboard", "results/scores")
    ranking = pd.read_csv(next(Path("leaderboard").glob("*/tables/ranking.csv")))
    assert ranking.set_index("Result")["Rank"].fillna(0).to_dict() == {"eleven": 1, "three": 0}


def test_when_there_are_no_blocks_then_intervals_need_independence_declared(bench):
    table = gaussian_table(shared=0).drop(columns="block")
    assert scored(bench, table).records["table"]["metrics"]["mae"]["low"] is None
    assert "--independent" in bench("score", "table.csv").out
    mae = scored(bench, table, "--independent").records["table"]["metrics"]["mae"]
    assert mae["high"] - mae["low"] == pytest.approx(3.92 * (table["label"] - table["mean"]).abs().sem(), rel=0.15)


@pytest.mark.parametrize(("columns", "extent"), [(("lon", "lat"), 2), (("x", "y"), 50_000)])
def test_when_there_are_coordinates_then_blocks_are_as_large_as_leaves_a_hundred(columns, extent, tmp_path):
    table = gaussian_table().drop(columns="block")
    table[list(columns)] = np.random.default_rng(0).uniform(-extent, extent, (len(table), 2))
    result = score(table, out=tmp_path)
    assert 100 <= result.record["labels"]["blocks"] < 400
    assert score(result.folder / "predictions.parquet").metrics == result.metrics


@pytest.mark.parametrize("label", ["y", "label"])
def test_when_x_and_y_are_not_projected_coordinates_then_no_blocks_are_made_of_them(label):
    table = gaussian_table().drop(columns="block").assign(x=lambda t: t["mean"], y=lambda t: t["label"])
    assert score(table, label=label).metrics["mae"].low is None


def test_when_a_result_would_replace_its_own_input_then_it_is_refused(tmp_path):
    path = score(gaussian_table(), out=tmp_path).folder / "predictions.parquet"
    with pytest.raises(InputError, match="holds"):
        score(path, out=tmp_path, overwrite=True)


def test_when_slope_is_given_edges_or_the_target_another_unit_then_the_defaults_give_way(bench):
    table = gaussian_table().assign(slope=7)
    assert scored(bench, table, "--unit", "Mg/ha").refused("--bins in Mg/ha")
    record = scored(bench, table, "--unit", "Mg/ha", "--bins", "20", "--by", "slope=5,10").records["table"]
    assert ([own["labels"] for own in record["bins"]["slope"]], record["suspects"]["count"]) == ([0, 3000, 0], None)


def test_when_binned_by_other_columns_then_each_bin_has_its_own_labels(bench):
    table = gaussian_table().assign(Beam=lambda t: np.where(t.index % 3, "power", "coverage"), year=lambda t: t.index)
    bins = scored(bench, table, "--by", "beam", "--by", "year=1000").records["table"]["bins"]
    assert [(own["bin"], own["labels"]) for own in bins["beam"]] == [("coverage", 1000), ("power", 2000)]
    assert values(bins["year"][0])["mae"] == pytest.approx((table["label"] - table["mean"])[:1000].abs().mean())


def test_when_recalibrated_then_other_blocks_are_scored_and_coverage_returns(bench):
    table = gaussian_table(blocks=400, shared=0.1)
    records = scored(bench, table.assign(sd=table["sd"] / 2), "--recalibrate").records
    raw, repaired = records["table"], records["table+conformal"]
    assert (values(raw)["picp_0.8"], values(repaired)["picp_0.8"]) == pytest.approx((0.478, 0.8), abs=0.02)
    assert repaired["labels"]["dropped"] == {"used_for_calibration": 10_000}
    assert repaired["task"]["fingerprint"] != raw["task"]["fingerprint"]
    stored = pd.read_parquet("results/scores/table+conformal/predictions.parquet")
    held_out = stored["quantile_0.5"].notna()
    assert held_out.groupby(stored["block"]).nunique().max() == 1
    # The scored labels have no say in the correction.
    moved = score(table.assign(sd=table["sd"] / 2, label=table["label"] + 9 * held_out), recalibrate=True)
    assert np.allclose(moved.record["recalibration"][0]["common"], repaired["recalibration"][0]["common"])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        lambda text: "Predictions for 2020\n\n" + text.replace(",", " , ").replace("\n", "\n\n"),
    ],
)
def test_when_saved_as_a_spreadsheet_would_then_the_result_is_the_clean_files(bench, tmp_path, cases, resave):
    (tmp_path / "scores.csv").write_bytes(resave((cases / "scores.csv").read_text()).encode())
    found = values(bench("score", "scores.csv", "--json").records["scores"])
    assert found == pytest.approx(values(score(cases / "scores.csv").record))


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"height": 1, "prediction": 1}, (), ("no column 'label'", "--label")),
        ({"label": 1, "fit": 1}, (), ("quantile_0.05", "fit", "--column NAME=prediction")),
        ({"label": 1, "prediction": 1, "se": 1}, ("--column", "se=wide"), ("not understood", "lower,upper=80%")),
        ({"label": 1, "quantile_5": 1}, (), ("percentiles, deciles", "quantile_0.25")),
        ({"label": 1, "q50": 1, "q100": 1}, (), ("not between 0 and 1", "=ignore")),
        ({"label": 1, "mean": 1, "sd": -1}, (), ("negative",)),
        ({"label": 1, "mean": 1, "sd": 1}, ("--family", "normalish"), ("gaussian",)),
        ({"label": 1, "prediction": np.nan}, (), ("nothing to score",)),
        ({"label": 1, "prediction": 1, "lon": 5e5, "lat": 1e6}, (), ("not degrees",)),
        ({"label": 1, "prediction": 1}, ("--recalibrate",), ("two or more",)),
        ({"label": 1, "prediction": 1}, ("--resamples", 10**9), ("20,000",)),
        ({"label": 1, **{f"quantile_{n / 1000}": 1 for n in range(1, 101)}}, (), ("limit of 99",)),
        ({"label": 1, "prediction": 1, "id": range(60)}, ("--by", "id"), ("limit of 50",)),
    ],
)
def test_when_a_table_is_unusable_then_one_message_names_the_cause(bench, columns, options, words):
    assert scored(bench, pd.DataFrame(columns, index=range(60)), *options).refused(*words)


def test_when_blocks_are_past_the_limit_then_the_table_is_refused(monkeypatch):
    monkeypatch.setattr("canopy_bench.scoring.blocks.MAX_BLOCKS", 59)
    with pytest.raises(InputError, match="limit of 59 blocks"):
        score(gaussian_table(blocks=60))


@pytest.mark.parametrize(("arguments", "absent"), [(["--help"], {"numpy"}), (["score", "scores.csv"], {"rasterio"})])
def test_when_asking_for_help_or_scoring_then_torch_is_not_imported(tmp_path, cases, arguments, absent):
    shutil.copy(cases / "scores.csv", tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "canopy_bench", *arguments]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "canopy_bench.cli" in imported
    assert not imported & {"torch", *absent}
