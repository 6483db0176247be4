"""Prediction tables that invite a wrong score: fills, units, repeats, long form and uncertainty by another name."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from canopy_bench import InputError, score
from canopy_bench.scoring.user_tables import repeats
from tests.sites import gaussian_table, values, with_quantiles

FOUR_LABELS = {"mae": 2.0, "picp_0.8": 0.75, "wis": 1.5333}


def scored(bench, table, *options):
    if not isinstance(table, str):
        table.to_csv("table.csv", index=False)
        table = "table.csv"
    return bench("score", table, "--name", "it", "--json", "--overwrite", "--resamples", 200, *options)


def metrics(ran, names=None):
    found = values(ran.records["it"])
    return {name: found[name] for name in names or found}


@pytest.fixture
def clean():
    return gaussian_table(blocks=20, per_block=20)


def test_when_labels_hold_minus_999_then_they_are_dropped_and_counted(bench, case):
    case("tables")
    record = scored(bench, "label-999.csv").records["it"]
    assert (record["labels"]["scored"], record["labels"]["dropped"]) == (1980, {"missing_label": 20})
    assert values(record)["mae"] == pytest.approx(1.616, abs=5e-4)


@pytest.mark.parametrize(("column", "fill"), [("mean", 65535), ("sd", -999), ("label", 9999), ("mean", -3.4e38)])
def test_when_any_column_holds_a_known_fill_then_the_rest_are_scored(bench, clean, column, fill):
    filled = clean.assign(**{column: clean[column].mask(clean.index < 9, fill)})
    assert metrics(scored(bench, filled)) == pytest.approx(metrics(scored(bench, clean[9:])))


@pytest.mark.parametrize(
    ("column", "code", "setting"),
    [
        ("label", 255, "--nodata 255"),
        ("mean", 255, "--prediction-nodata 255"),
        ("mean", -1, "--prediction-nodata=-1"),
        ("sd", 255, "--sd-nodata 255"),
        ("sd", -1, "--sd-nodata=-1"),
        ("quantile_0.95", 255, "--prediction-nodata 255"),
        ("quantile_0.05", -99, "--prediction-nodata=-99"),
    ],
)
def test_when_a_column_holds_a_code_then_the_named_setting_gives_the_clean_score(bench, clean, column, code, setting):
    clean = with_quantiles(clean) if column.startswith("quantile") else clean
    coded = clean.assign(**{column: clean[column].mask(clean.index < 30, code)})
    assert scored(bench, coded).refused("table.csv", column, setting)
    assert metrics(scored(bench, coded, *setting.split())) == pytest.approx(metrics(scored(bench, clean[30:])))


@pytest.mark.parametrize(
    ("columns", "setting"), [(["label"], "--scale"), (["mean", "sd"], "--prediction-scale"), (["sd"], "--sd-scale")]
)
def test_when_columns_are_in_centimetres_then_the_named_scale_gives_the_clean_score(bench, clean, columns, setting):
    wrong = clean.assign(**{name: 100 * clean[name] for name in columns})
    assert scored(bench, wrong).refused(f"{setting} 0.01")
    assert metrics(scored(bench, wrong, setting, 0.01)) == pytest.approx(metrics(scored(bench, clean)))


def test_when_python_is_given_the_settings_then_they_act_as_the_options_do(clean):
    table = clean.assign(label=(100 * clean["label"]).mask(clean.index < 9, -1), se=10 * clean["sd"]).drop(columns="sd")
    settled = {"columns": {"se": "sd"}, "scale": 0.01, "nodata": -1}
    with pytest.raises(InputError, match=r"--sd-scale 0\.1\."):
        score(table, **settled)
    assert score(table, **settled, sd_scale=0.1).metrics["wis"] == pytest.approx(score(clean[9:]).metrics["wis"])


def test_when_a_valid_range_is_given_then_it_drops_labels_and_medians_but_not_wide_intervals(bench, clean):
    table = with_quantiles(clean.assign(sd=5))
    ran = scored(bench, table, "--valid-range", "0,30", "--prediction-valid-range", "0,100")
    assert (table["quantile_0.05"] < 0).any()
    assert ran.records["it"]["labels"]["dropped"] == {"out_of_range": (~clean["label"].between(0, 30)).sum()}


def test_when_an_easting_equals_a_fill_then_its_label_stays(clean):
    x, y = np.arange(400) * 100.0 - 9999, np.full(400, 6e6)
    x[5] = y[5] = -9999
    assert score(clean.drop(columns="block").assign(x=x, y=y)).metrics["mae"].value == pytest.approx(
        (clean["label"] - clean["mean"]).drop(5).abs().mean()
    )


@settings(max_examples=20)
@given(
    seed=st.integers(0, 99),
    columns=st.sampled_from([["label"], ["mean"], ["sd"], ["mean", "sd"], ["label", "mean", "sd"]]),
    damage=st.sampled_from([-999, -9999, 65535, 255, 999, -99, "cm", "mm"]),
    share=st.sampled_from([0.01, 0.1, 0.6]),
)
def test_when_a_table_is_damaged_then_its_score_is_right_or_refused(seed, columns, damage, share):
    clean = gaussian_table(seed, blocks=10, per_block=30)
    damaged, hit = clean.copy(), np.zeros(len(clean), bool)
    if isinstance(damage, str):
        damaged[columns] *= {"cm": 100, "mm": 1000}[damage]
    else:
        hit = np.random.default_rng(seed).random(len(clean)) < share
        damaged.loc[hit, columns] = damage
    try:
        found = score(damaged).metrics
    except InputError:
        assert damage not in (-999, -9999, 65535)
    else:
        assert found["wis"].value == pytest.approx(score(clean[~hit]).metrics["wis"].value)


@settings(max_examples=20)
@given(seed=st.integers(0, 99), kind=st.sampled_from(["tall", "bare", "whole", "constant", "wide"]))
def test_when_a_table_is_clean_but_unusual_then_it_is_scored(seed, kind):
    table = gaussian_table(seed, blocks=10, per_block=30)
    unusual = {
        "tall": table.assign(label=2.2 * table["label"], mean=2.2 * table["mean"]),
        "bare": table.assign(label=table["label"] * (table.index < 40), mean=table["mean"] * (table.index < 50)),
        "whole": table.round().clip(lower=0),
        "constant": table.assign(mean=18, sd=12),
        "wide": table.assign(sd=4 * table["sd"]),
    }[kind]
    error = (unusual["label"] - unusual["mean"]).abs().mean()
    answer = {"scale": 1} if kind == "tall" else {}  # It reads like feet.
    found = score(with_quantiles(unusual) if seed % 2 else unusual, **answer)
    assert found.metrics["mae"].value == pytest.approx(error)


def test_when_every_label_is_there_twice_then_a_repeated_id_is_named(bench, case):
    case("tables")
    ran = scored(bench, "twice.csv")
    assert ran.refused("twice.csv", "label_id", "2 times")
    assert int(re.search(r"label_id: (\d+)", ran.err)[1]) in range(2000)


@pytest.mark.parametrize("ids", [np.arange(400) + 2**62, np.arange(400.0), [f"plot {n}" for n in range(400)]])
def test_when_one_id_recurs_in_a_far_batch_then_it_is_found_on_disk(monkeypatch, clean, ids):
    monkeypatch.setattr("canopy_bench.io.tables.in_memory.BATCH_ROWS", 150)
    monkeypatch.setattr(repeats, "PART_BYTES_IN_MEMORY", 8)
    table = clean.assign(label_id=ids)
    score(table)
    table.loc[399, "label_id"] = ids[7]
    with pytest.raises(InputError, match=f"{str(ids[7]).removesuffix('.0')} occurs 2 times"):
        score(table)


def test_when_ids_are_missing_or_only_share_a_hash_then_they_are_no_repeats(monkeypatch, clean):
    monkeypatch.setattr(repeats, "hash", lambda text: 0 if text in ("1", "2") else int(text), raising=False)
    table = clean.assign(label_id=["NA", None] * 2 + [str(number) for number in range(1, 397)])
    assert score(table).fingerprint == score(clean).fingerprint


def test_when_a_table_has_a_row_for_each_level_then_it_is_scored_by_label(bench, case):
    case("long-format")
    ran = scored(bench, "long.csv", "--label", "true_value")
    assert ran.records["it"]["labels"]["scored"] == 4
    assert metrics(ran, FOUR_LABELS) == pytest.approx(FOUR_LABELS, abs=1e-4)


def melted(wide):
    return wide.melt([name for name in wide if not name.startswith("quantile_")])


def with_levels(long, column, factor=1):
    levels = long["variable"].str.removeprefix("quantile_").astype(float) * factor
    return long.drop(columns="variable").assign(**{column: levels.round(2)})


@pytest.mark.parametrize(
    "lengthen",
    [
        melted,
        lambda wide: with_levels(melted(wide), "tau").rename(columns={"value": "prediction"}).reset_index(),
        lambda wide: with_levels(melted(wide.assign(label_id=wide.index)), "Level", 100).sample(frac=1, random_state=0),
        lambda wide: with_levels(melted(wide.reset_index()), "quantile").sample(frac=1, random_state=0),
        lambda wide: with_levels(melted(wide.assign(prediction=7)), "quantile_level"),
    ],
)
def test_when_a_table_is_long_in_another_way_then_it_scores_as_the_wide_one(bench, clean, lengthen):
    wide = with_quantiles(clean.assign(label=clean["label"].round().abs()))  # so that labels are tied
    assert metrics(scored(bench, lengthen(wide))) == pytest.approx(metrics(scored(bench, wide)))


def test_when_rows_of_a_long_table_cannot_be_matched_then_an_id_is_asked_for(bench, clean):
    long = with_levels(melted(with_quantiles(clean).assign(site=clean.index)), "quantile")
    assert scored(bench, long[1:]).refused("--column NAME=label_id")
    record = scored(bench, long[1:], "--column", "site=label_id").records["it"]
    assert (record["labels"]["scored"], record["labels"]["dropped"]) == (399, {"missing_prediction": 1})
    assert scored(bench, pd.concat([long, long[7:8]]), "--column", "site=label_id").refused("label_id 7 is repeated")
    assert scored(bench, long.assign(quantile=long["quantile"].mask(long.index == 0))).refused("'quantile'", "level")


def test_when_quantiles_have_rangers_names_then_they_are_scored(bench, case):
    case("ignored-intervals")
    assert metrics(scored(bench, "ranger.csv"), FOUR_LABELS) == pytest.approx(FOUR_LABELS, abs=1e-4)


def test_when_a_table_has_se_or_bounds_then_the_offered_meaning_scores_them(bench, case):
    case("ignored-intervals")
    assert scored(bench, "bounds.csv").refused("bounds.csv", "--column lower,upper=80%", "lower,upper=ignore")
    said = scored(bench, "bounds.csv", "--column", "lower,upper=80%")
    assert metrics(said, FOUR_LABELS) == pytest.approx(FOUR_LABELS, abs=1e-4)
    assert scored(bench, "se.csv").refused("se.csv", "--column se=sd", "--column se=variance")
    width = metrics(scored(bench, "se.csv", "--column", "se=sd"))["mpiw_0.8"]
    assert width == pytest.approx(2 * 3 * norm.ppf(0.9))
    assert metrics(scored(bench, "se.csv", "--column", "se=ignore"), ["mae", "wis"]) == {"mae": 2, "wis": None}


@pytest.mark.parametrize(
    ("name", "meaning", "of_sd"),
    [
        ("Std. Error", "sd", lambda sd: sd),
        ("rf_sd", "sd", lambda sd: sd),
        ("var1.var", "variance", np.square),
        ("ci95", "half-95%", lambda sd: sd * norm.ppf(0.975)),
    ],
)
def test_when_uncertainty_has_another_name_then_the_offered_option_scores_it(bench, clean, name, meaning, of_sd):
    table = clean.drop(columns="sd").assign(**{name: of_sd(clean["sd"])})
    option = f"{name.lower()}={meaning}"
    assert scored(bench, table).refused(f"--column {shlex.quote(option)}")
    level = 0.975 if "%" in meaning else 0.9
    covered = (clean["label"] <= norm.ppf(level, clean["mean"], clean["sd"])).mean()
    assert metrics(scored(bench, table, "--column", option))[f"ec_{level}"] == pytest.approx(covered)


@pytest.mark.parametrize(
    "name", ["lwr", ".pred_upper", "PI_low", "uncertainty", "lowerBound", "hi80", "error", "height_q95", "p95", "sd"]
)
def test_when_a_column_looks_like_uncertainty_and_is_unused_then_it_is_asked_about(bench, clean, name):
    assert scored(bench, with_quantiles(clean).assign(**{name: 1.5})).refused(name.lower(), "=ignore")


def test_when_columns_describe_the_labels_then_nothing_is_asked(bench, clean):
    names = "ndvi_std slope_sd geolocation_error elev_lowestmode rh98 species season var1 pixel plot abs_error p95 prob"
    attributes = dict.fromkeys(names.split(), np.linspace(0.01, 0.99, 400))
    table = clean.assign(**attributes, confidence="high", level=clean.index % 3, name="north")
    assert metrics(scored(bench, table, "--by", "p95=0.5")) == metrics(scored(bench, clean))


@pytest.mark.parametrize("names", [{"mean": "Mu", "sd": "sigma"}, {"mean": "y_pred", "sd": "y_pred_std"}])
def test_when_mean_and_sd_are_spelt_otherwise_then_they_are_scored(bench, clean, names):
    assert metrics(scored(bench, clean.rename(columns=names))) == metrics(scored(bench, clean))
