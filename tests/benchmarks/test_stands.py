"""Stand estimates against dense truths, and their cost against mapping."""

import resource

import numpy as np
import pandas as pd
import pytest
import shapely

import canopy_bench
from tests.benchmarks import dense_sites
from tests.benchmarks.measuring import cold_demo, whole_process
from tests.evaluators.stand_fields import Site, haze_trial, judged, site_trials, stand_trials
from tests.stands import on_grid, write_polygons

BENCH = ("-m", "canopy_bench")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out, _ = cold_demo(tmp_path_factory, "--no-shift")
    return out / "quantile"


def counted(result, site, areas):
    rows = canopy_bench.estimate(result, site.task, areas, threshold=site.threshold)
    return dense_sites.coverage(rows).assign(given=rows["low"].notna().groupby(rows["hectares"]).mean())


def judge(report, held):
    report(**{f"{name}_{hectares}_ha": value for (name, hectares), value in held.unstack().items()})
    assert held[["mean", "area"]].min(axis=None) >= 0.9


@pytest.mark.parametrize("folds", [3, None])
@pytest.mark.parametrize("make", [dense_sites.british_columbia, dense_sites.finland])
def test_sparse_lidar(benchmark, report, real_data, tmp_path, make, folds):
    site = make(real_data, tmp_path)
    result = canopy_bench.run(site.task, "forest", folds=folds, out=tmp_path / "run")["forest"]
    files = site.write_segments(tmp_path / "segments.gpkg"), site.write_stands(tmp_path / "rectangles.gpkg")
    judge(report, benchmark.pedantic(lambda: pd.concat(counted(result, site, each) for each in files), rounds=1))


@pytest.mark.parametrize("design", ["scattered", "blocks"])
def test_real_residuals(benchmark, report, real_data, design):
    """Each trial draws other labels from one survey. The first five also estimate its stands."""
    layers = dense_sites.bonanza_creek(real_data)
    stands, survey = dense_sites.segments(layers[2], 45), np.where(np.isfinite(layers[2]), 0, -1)

    def trials(polygons, seeds):
        sites = (Site.labelled(*layers, stands, design, np.random.default_rng(seed)) for seed in seeds)
        return pd.concat(site.estimated(polygons) for site in sites)

    judge_trials(report, "stands", trials(stands, TRIALS[:5]))
    judge_trials(report, "survey", benchmark.pedantic(trials, (survey, TRIALS), rounds=1))


def test_noisy_shots(benchmark, report, demo, tmp_path):
    site, height = dense_sites.demo()
    of_height = counted(demo, site, site._replace(truth=[height]).write_stands(tmp_path / "height.gpkg"))["mean"]
    report(**{f"height_{hectares}_ha": held for hectares, held in of_height.items()})
    judge(report, benchmark.pedantic(counted, (demo, site, site.write_stands(tmp_path / "stands.gpkg")), rounds=1))


TRIALS = range(2000, 2200)
"""The method was developed on lower seeds."""


def judge_trials(report, name, rows, most=0.98):
    found = judged(rows)
    report(**{f"{name}_{key}": value for key, value in found.items()})
    assert found["given"] == 0 or (0.9 <= found["holds"] <= most and found["width"] <= 1.5)


@pytest.mark.parametrize("design", ["west", "tracks", "clusters"])
def test_stands_of_a_known_law(benchmark, report, design):
    for place, rows in benchmark.pedantic(stand_trials, (TRIALS, design), rounds=1).items():
        if len(rows) >= len(TRIALS):
            # A label is never taken for its own pixel's truth, which shows where a third of the pixels have one.
            judge_trials(report, place, rows, most=0.995 if (design, place) == ("clusters", "near") else 0.98)


@pytest.mark.parametrize("design", ["scattered", "tracks", "blocks", "clusters"])
def test_site_of_a_known_law(benchmark, report, design):
    judge_trials(report, "site", benchmark.pedantic(site_trials, (TRIALS, design), rounds=1))


@pytest.mark.parametrize("sd", [0, 2])
def test_site_with_unnumbered_tracks(benchmark, report, sd):
    """`sd` is that of a further error of each track, in metres."""

    def trial(seed):
        site = Site.simulate(seed, "tracks").with_track_errors(np.random.default_rng([seed, 1]), sd)
        return site.without_tracks().estimated(np.zeros_like(site.stands))

    judge_trials(report, "site", benchmark.pedantic(lambda: pd.concat(map(trial, TRIALS)), rounds=1))


def test_stands_under_haze(benchmark, report):
    rows = benchmark.pedantic(lambda: pd.concat(haze_trial(seed, is_tested=False) for seed in TRIALS), rounds=1)
    judge_trials(report, "hazy", rows[rows["hazy"].between(0.05, 0.5)])


def test_when_the_task_is_simulated_then_its_labels_correct_a_polygon_too(tmp_path):
    result = canopy_bench.run("change", "climatology", forest=False, out=tmp_path / "run", quiet=True)["climatology"]
    (scene,) = dense_sites.load_scenes("change")
    whole = on_grid([shapely.box(0, 0, scene.grid.width, scene.grid.height)], scene.grid.transform)
    (row,) = result.estimate("change", write_polygons(tmp_path / "a.gpkg", whole, scene.grid.crs)).itertuples()
    assert (row.estimator, row.note) == ("model-assisted", "")
    assert row.mean == pytest.approx(result.predictions()["label"].mean(), abs=1e-3)


def cpu_seconds_and_mib(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    spent = whole_process(*BENCH, *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, spent.mib


def test_speed(benchmark, report, demo, tmp_path):
    """Round stands of 1 to 20 ha all over the demo, and one polygon that is the whole of it."""
    (scene,) = dense_sites.load_scenes("demo")
    random, side = np.random.default_rng(0), scene.grid.width
    stands = shapely.buffer(shapely.points(random.uniform(25, side - 25, (10_000, 2))), random.uniform(5.6, 25, 10_000))

    def estimating(count):
        shapes = on_grid([shapely.box(0, 0, side, side), *stands[1:count]], scene.grid.transform)
        areas = write_polygons(tmp_path / f"{count}.gpkg", shapes, scene.grid.crs, to="EPSG:4326")
        out = areas.with_suffix(".csv")
        spent = cpu_seconds_and_mib(
            "estimate", demo, "--task", "demo", "--areas", areas, "--threshold", 15, "--out", out
        )
        assert pd.read_csv(out).query("unfamiliar_share < 0.1")["low"].notna().all()
        assert pd.read_csv(out)["low"].count() >= 0.95 * count
        return spent

    map_s, _ = cpu_seconds_and_mib("predict", demo, "--task", "demo", "--out", tmp_path / "map.tif")
    few_s, _ = estimating(1000)
    many_s, mib = benchmark.pedantic(estimating, (10_000,), rounds=1)
    report(map_s=map_s, estimate_s=many_s, over_map=many_s / map_s, over_a_tenth=many_s / few_s, mib=mib)
    assert many_s <= 2 * map_s
    assert many_s <= 12 * few_s
    assert mib < 2048
