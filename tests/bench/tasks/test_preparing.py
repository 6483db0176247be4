"""The one pass over a task's files: what it finds does not depend on how it is divided, and it is not repeated."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
import rasterio

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.io.imagery.raster_scene import RasterPart
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.rasters import source
from canopy_bench.io.rasters.source import Source
from canopy_bench.tasks import Role, load_scenes, load_task
from canopy_bench.tasks.preparing import decoding, label_files
from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster
from tests.sites import code_blocks, landscape, write_npz_site, write_site

linux = pytest.mark.skipif(sys.platform != "linux", reason="the test forks")
ALONE = Executor(jobs=1)
SIDE, DATES = 100, 3
SERIES = """[imagery]
series = {paths = "date*.tif", scale = 0.0001}
rasters = ["coarse.tif"]
dem = "dem.tif"
[labels]
path = "shots*.csv"
height = "height"
[split]
block = 16
patch = 16
"""


def write_date(folder, date, seed=0):
    stored = (landscape(SIDE, seed + date)[1] * 3000 + 500).astype(np.uint16)
    stored[:, :, :7] = stored[:, 20 * date : 20 * date + 20] = 0
    write_raster(folder / f"date{date}.tif", stored, nodata=0, **({"blockysize": 1} if date else {}))


def write_shots(folder, number, offset=0.0):
    rows, cols = np.mgrid[number:SIDE:4, 0:SIDE:3].reshape(2, -1)
    lon, lat = centres(rows, cols)
    shots = pd.DataFrame({"lon": lon, "lat": lat, "height": (landscape(SIDE)[0][rows, cols] + offset).round(2)})
    shots.to_csv(folder / f"shots{number}.csv", index=False)


@pytest.fixture
def series(tmp_path, monkeypatch):
    """A job is then a strip of one file, as on a large site."""
    monkeypatch.setattr(decoding, "JOB_BYTES", 20_000)
    for date in range(DATES):
        write_date(tmp_path, date)
    write_raster(tmp_path / "coarse.tif", landscape(SIDE // 2)[1][:1], transform=north_up(20))
    write_raster(tmp_path / "dem.tif", (landscape(SIDE)[0] + np.arange(100, 100 + SIDE))[None].astype(np.float32))
    write_shots(tmp_path, 0)
    write_shots(tmp_path, 1)
    (tmp_path / "task.toml").write_text(SERIES)
    return str(tmp_path / "task.toml")


@pytest.fixture
def work(tmp_path, monkeypatch):
    """How often each patch of each file was decoded and each label file read, outside workers, since last asked."""
    log, decode, read = tmp_path / "work.log", RasterPart.stored, label_files.open_sources

    def note(*names):
        with log.open("a") as file:
            file.write("".join(f"{name}\n" for name in names))

    def noted_decode(part, window):
        lefts = range(window.col, window.col + window.width, window.height)
        note(*(f"{part.paths[0].name} {window.row} {left}" for left in lefts))
        return decode(part, window)

    def done():
        lines = log.read_text().splitlines()
        log.write_text("")
        return Counter(lines)

    log.touch()
    monkeypatch.setattr(RasterPart, "stored", noted_decode)
    monkeypatch.setattr(label_files, "open_sources", lambda paths, *more: note(paths[0].name) or read(paths, *more))
    return done


def files_of(work):
    return {line.split()[0] for line in work}


def divide_finely(monkeypatch):
    monkeypatch.setattr("canopy_bench.core.sorting.PART_ROWS", 150)
    monkeypatch.setattr("canopy_bench.core.sorting.ROWS_IN_MEMORY", 200)
    monkeypatch.setattr("canopy_bench.io.labels.source.PART_ROWS", 300)
    monkeypatch.setattr("canopy_bench.tasks.label_shards.GROUP_ROWS", 64)
    monkeypatch.setattr(decoding, "JOB_BYTES", 5000)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.labels.frame(), other.labels.frame())
    assert (one.fingerprint, one.dropped, one.tracks) == (other.fingerprint, other.dropped, other.tracks)
    assert one.patches.digests.tolist() == other.patches.digests.tolist()
    assert one.statistics(one.folds[0]).band_sd == pytest.approx(other.statistics(other.folds[0]).band_sd, rel=1e-12)


def overlapping_scenes(folder):
    def numbered(frame):
        frame = frame.assign(shot_number=10**16 * 2 + 10**11 * 5 + 7 + np.arange(len(frame))).drop(columns="track")
        return pd.concat([frame, frame.iloc[::9]]).sample(frac=1, random_state=0)

    path, bands = write_site(folder, side=96, labels=numbered), landscape(96)[1]
    write_raster(folder / "image.tif", np.where(np.arange(96)[:, None] % 16 < 6, np.nan, bands), nodata=np.nan)
    write_raster(folder / "moved.tif", bands[:, 5:, 5:], transform=north_up(west=WEST + 50, north=NORTH - 50))
    text = path.read_text().replace("[imagery]", "[[imagery]]")
    path.write_text(text.replace("[labels]", '[[imagery]]\nrasters = ["moved.tif"]\n[labels]'))
    return path


def overlapping_lidar(folder, labels='"lidar*.tif"'):
    height, bands = landscape(64)
    write_raster(folder / "image.tif", bands)
    for number, (start, stop) in enumerate([(0, 36), (30, 64)]):
        placed = {"transform": north_up(west=WEST + 10 * start)}
        write_raster(folder / f"lidar{number}.tif", height[None, :, start:stop].astype(np.float32), **placed)
        write_raster(folder / f"chip{number}.tif", bands[..., start:stop], **placed)
    imagery = '"chip{chip}.tif"' if "{chip}" in labels else '"image.tif"'
    (folder / "task.toml").write_text(
        f"[imagery]\nrasters = [{imagery}]\n[labels]\npath = {labels}\n[split]\npatch = 16"
    )
    return folder / "task.toml"


@pytest.mark.parametrize(
    ("write", "duplicates"),
    [
        (overlapping_scenes, 128),
        (overlapping_lidar, 6 * 64),
        (lambda folder: overlapping_lidar(folder, '"lidar{chip}.tif"'), 6 * 64),
        (lambda folder: write_npz_site(folder, 40, 16), 0),
    ],
)
def test_when_work_is_divided_finely_among_cores_then_the_task_is_the_same(tmp_path, monkeypatch, write, duplicates):
    path = str(write(tmp_path))
    whole = load_task(path, 3, ALONE)
    by_patch = [whole.labels.of_patch(patch).tolist() for patch in range(len(whole.patches.corners))]
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "another"))
    divide_finely(monkeypatch)
    divided = load_task(path, 3, Executor(jobs=2))
    assert (len(whole.labels.index.first_patch), len(divided.labels.index.first_patch) > 5) == (2, True)
    assert whole.dropped.get("duplicate", 0) == duplicates
    assert_same(whole, divided)
    assert [divided.labels.of_patch(patch).tolist() for patch in range(len(by_patch))] == by_patch


def test_when_labels_lie_in_many_shards_then_results_are_those_of_one(bench, site, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("canopy_bench.tasks.task.PART_LABELS", 500)
    options = ("run", "--task", site, "--head", "blend", "--no-shift", "--json", "--out")
    one = bench(*options, "one").records
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "another"))
    divide_finely(monkeypatch)
    many = bench(*options, "many").records
    for name, record in one.items():
        assert [many[name][key] for key in ("task", "metrics", "bins")] == [
            record[k] for k in ("task", "metrics", "bins")
        ]


def test_when_no_patch_is_kept_then_all_cores_give_the_same_forest_and_marks(bench, series, quick, monkeypatch):
    def predictions(out):
        assert bench("run", "--task", series, "--head", "forest", "--resamples", 200, "--out", out).status == 0
        return pd.read_parquet(f"{out}/forest/predictions.parquet")

    kept = predictions("kept")
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0")
    assert load_task(series).patches.rereading
    pd.testing.assert_frame_equal(predictions("streamed"), kept, atol=1e-4)


def test_when_labels_are_streamed_then_the_fingerprint_is_that_of_the_whole_arrays(site, monkeypatch):
    divide_finely(monkeypatch)
    monkeypatch.setattr("canopy_bench.tasks.task.PART_LABELS", 70)
    task = load_task(str(site), 3)
    labels = task.labels.frame()
    tested = pd.concat(labels[fold.roles_of(labels["block"]) == Role.TEST] for fold in task.folds)
    whole = digest(tested[["scene", "row", "col", "block"]].to_numpy(np.int64), tested["label"].to_numpy())
    assert task.fingerprint == digest(whole, task.describe()["split"], 3, task.scheme.to_json())


def test_when_a_split_is_sampled_then_every_label_has_the_same_chance(site, monkeypatch):
    monkeypatch.setattr("canopy_bench.tasks.task.PART_LABELS", 100)
    task = load_task(str(site))
    everything = task.sample(task.folds[0], Role.VALIDATION).index
    samples = [task.sample(task.folds[0], Role.VALIDATION, most=64, seed=seed, columns=[]).index for seed in range(100)]
    assert all(len(set(sample)) == 64 and sample.is_monotonic_increasing for sample in samples)
    shares = pd.Series(np.concatenate(samples)).value_counts().reindex(everything) / 100
    assert (len(everything), shares.std()) == (256, pytest.approx(np.sqrt(0.25 * 0.75 / 100), rel=0.2))


@pytest.mark.parametrize(("gib", "streamed"), [("1", range(1)), ("0.0005", range(5, 40)), ("0", range(49, 50))])
def test_when_some_patches_are_kept_then_any_window_reads_as_from_the_files(series, monkeypatch, gib, streamed):
    random = Random(0)
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", gib)
    task, (files,) = load_task(series), load_scenes(series)
    assert task.patches.scenes.streamed(task.patches.corners)[0] in streamed
    windows = [Window(*random.choices(range(-30, 110), k=2), *random.choices(range(1, 40), k=2)) for _ in range(40)]
    for window in windows + [Window(row, col, 16, 16) for _, row, col in task.patches.corners.tolist()]:
        np.testing.assert_array_equal(task.patches.scenes[0].read(window), files.read(window))
    image = files.read(Window(0, 0, SIDE, SIDE)).astype(float)
    mean, sd = task.patches.band_statistics(np.ones(49, bool))
    assert np.array([mean, sd]) == pytest.approx(np.array([np.nanmean(image, (1, 2, 3)), np.nanstd(image, (1, 2, 3))]))
    assert task.dropped == {"nodata": 50 * 3}


def test_when_a_task_is_prepared_then_later_runs_folds_and_dry_runs_read_no_file(
    bench, series, quick, work, monkeypatch
):
    about = json.loads(bench("prepare", "--task", series, "--jobs", 1, "--json").out)
    assert (about["labels"], about["patches"], about["streamed_patches"]) == (1550, 49, 0)
    assert Counter(work().values()) == {1: 2 + 49 * (DATES + 1)}
    read, reads = Source.read_declared, []
    monkeypatch.setattr(Source, "read_declared", lambda self, *a: reads.append(self.path.name) or read(self, *a))
    assert bench("run", "--task", series, "--dry-run", "--folds", 3).status == 0
    assert bench("run", "--task", series, "--seed", 4, "--epochs", 1, "--head-epochs", 1).status == 0
    assert not work()
    assert set(reads) <= {"dem.tif"}  # for the pictured patch


def test_when_one_file_changes_then_only_it_is_read_again(series, work, tmp_path, monkeypatch):
    load_task(series, executor=ALONE)
    work()
    write_date(tmp_path, 1, seed=7)
    load_task(series, executor=ALONE)
    assert files_of(work()) == {"date1.tif"}
    write_shots(tmp_path, 0, offset=1)
    load_task(series, executor=ALONE)
    assert files_of(work()) == {"shots0.csv"}
    (tmp_path / "coarse.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Scale>0.5</Scale></PAMRasterBand></PAMDataset>'
    )
    patched = load_task(series, executor=ALONE)
    assert files_of(work()) == {"coarse.tif"}
    Cache().trim(0)  # The three earlier versions go, and the one in use stays whole.
    assert len(Cache().entries()) == 1
    assert_same(patched, load_task(series, executor=ALONE))
    assert not work()
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "another"))
    assert_same(patched, load_task(series))


def test_when_a_series_is_jpeg_2000_then_it_is_the_same_task_and_no_file_is_decoded_twice(
    series, tmp_path, monkeypatch
):
    plain, lossless = load_task(series), {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    for date in range(DATES):
        with rasterio.open(tmp_path / f"date{date}.tif") as raster:
            write_raster(tmp_path / f"date{date}.jp2", raster.read(), **lossless)
    Path(series).write_text(SERIES.replace('"date*.tif"', '"date*.jp2", nodata = 0'))
    read, drivers = source.read_unscaled, Counter()
    monkeypatch.setattr(
        source, "read_unscaled", lambda file, *a, **k: drivers.update([file.driver]) or read(file, *a, **k)
    )
    assert_same(plain, load_task(series, executor=ALONE))
    assert set(drivers) == {"GTiff"}
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0")
    assert_same(plain, load_task(series, executor=ALONE))
    assert set(drivers) == {"GTiff", "JP2OpenJPEG"}


@pytest.mark.parametrize("kind", [np.int16, np.float32])
def test_when_npz_samples_are_kept_then_they_read_as_the_authors_scale_them(tmp_path, kind):
    path, sample = write_npz_site(tmp_path, 8, 16), tmp_path / "samples/T1/T1_0.npz"
    arrays = dict(np.load(sample))
    optical = (arrays["sentinel2_data"] * 1.7 - 300).astype(kind)
    optical[0, 0, 0] = -9999
    np.savez(sample, **arrays | {"sentinel2_data": optical})
    ceilings = np.float32([1000, *[1800] * 4, 4000, *[6000] * 4, 4000, 4000])[:, None, None]
    wanted = np.where(optical == -9999, np.nan, np.clip(optical, 0, ceilings) / ceilings)
    patches = load_task(str(path)).patches
    assert patches.scenes.streamed(patches.corners)[0] == 0
    np.testing.assert_array_equal(patches.read(0)[:12], wanted.swapaxes(0, 1))


def test_when_a_chip_is_added_then_most_others_are_not_decoded_again(tmp_path, private_cache, monkeypatch):
    def decoded():
        """A shard that was taken over is a hard link to the same file."""
        return {shard.stat().st_ino: len(np.load(shard)) for shard in private_cache.glob("*/pixels/*/0.npy")}

    monkeypatch.setattr(decoding, "JOB_BYTES", 4 * 150 * 2 * 16**2)
    path = write_npz_site(tmp_path, 40, 16)
    rows = (tmp_path / "metadata.csv").read_text().splitlines(keepends=True)
    (tmp_path / "metadata.csv").write_text("".join(rows[:3] + rows[4:]))
    load_task(str(path))
    assert sum(decoded().values()) == 39
    (tmp_path / "metadata.csv").write_text("".join(rows))
    assert len(load_task(str(path)).labels) == 800
    assert 1 <= sum(decoded().values()) - 39 <= 16


def forked(function, **environment):
    process = multiprocessing.get_context("fork").Process(target=lambda: (os.environ.update(environment), function()))
    process.start()
    return process


@linux
def test_when_preparing_is_killed_then_it_goes_on_from_the_jobs_that_had_ended(series, work, tmp_path, monkeypatch):
    decode = RasterPart.stored

    def killed_in_the_second_date(part, window):
        return os.kill(os.getpid(), signal.SIGKILL) if part.paths[0].name == "date1.tif" else decode(part, window)

    with monkeypatch.context() as patch:
        patch.setattr(RasterPart, "stored", killed_in_the_second_date)
        (process := forked(lambda: load_task(series, executor=ALONE))).join()
    before, resumed, after = work(), load_task(series, executor=ALONE), work()
    assert (process.exitcode, len(before) > 40, len(after) > 40) == (-signal.SIGKILL, True, True)
    assert Counter((before + after).values()) == {1: 2 + 49 * (DATES + 1)}
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "another"))
    assert_same(resumed, load_task(series))


@linux
@pytest.mark.parametrize("times", [1, 2])
def test_when_two_machines_prepare_then_with_one_cache_they_do_nothing_twice(series, work, tmp_path, times):
    def prepare():
        (tmp_path / os.environ["RANK"]).write_text(load_task(series, executor=ALONE).fingerprint)

    caches = [str(tmp_path / f"cache{rank % times}") for rank in (0, 1)]
    processes = [forked(prepare, RANK=str(rank), WORLD_SIZE="2", CANOPY_BENCH_CACHE=caches[rank]) for rank in (0, 1)]
    assert [process.join() or process.exitcode for process in processes] == [0, 0]
    assert Counter(work().values()) == {times: 2 + 49 * (DATES + 1)}
    assert (tmp_path / "0").read_text() == (tmp_path / "1").read_text() == load_task(series).fingerprint


def test_when_a_worker_meets_a_damaged_file_then_the_error_names_it(bench, series, tmp_path):
    (tmp_path / "shots1.csv").write_text("lon,lat,height\n1,2,tall")
    assert bench("prepare", "--task", series, "--jobs", 2).refused("shots1.csv")


def test_when_the_cache_is_cleared_then_a_folder_in_use_stays_until_it_is_let_go(bench, series, private_cache):
    task = load_task(series)
    labels = task.labels.frame()
    assert "1 entries" in bench("cache", "--clear").out
    pd.testing.assert_frame_equal(task.labels.frame(), labels)
    del task
    assert "0 entries" in bench("cache", "--clear").out
    assert not list(private_cache.iterdir())


@pytest.mark.parametrize(
    "pattern",
    ["manifest.json", "*.parquet", "blocks.parquet", "labels/*", "scenes/*/*", "pixels/*/*", "statistics/*/*"],
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_when_part_of_a_folder_is_damaged_then_it_costs_only_time(series, private_cache, pattern, is_deleted):
    task = load_task(series)
    labels, images = task.labels.frame(), [task.patches.read(patch) for patch in range(49)]
    statistics = task.fingerprint, task.statistics(task.folds[0]).band_sd.tolist()
    for path in (paths := list(private_cache.glob(f"*/{pattern}"))):
        stored = bytearray(path.read_bytes())
        stored[len(stored) * 2 // 3] ^= 1
        path.unlink() if is_deleted else path.write_bytes(stored)
    again = load_task(series)
    assert paths
    assert (again.fingerprint, again.statistics(again.folds[0]).band_sd.tolist()) == statistics
    pd.testing.assert_frame_equal(again.labels.frame(), labels)
    np.testing.assert_array_equal([again.patches.read(patch) for patch in range(49)], images)


def test_when_a_folder_is_deleted_while_in_use_then_pixels_come_from_the_files_and_labels_are_refused(
    series, private_cache
):
    task = load_task(series)
    image = task.patches.read(5)
    shutil.rmtree(private_cache)
    np.testing.assert_array_equal(task.patches.read(5), image)
    with pytest.raises(InputError, match="deleted or damaged while in use"):
        task.labels.frame()


def test_when_other_tools_read_the_folder_as_documented_then_they_find_the_task(bench, series):
    folder = json.loads(bench("prepare", "--task", series, "--json").out)["folder"]
    task, found = load_task(series), {"folder": Path(folder)}
    (example,) = [block for block in code_blocks("architecture.md", "python") if "pixels.parquet" in block]
    exec(example, found)
    pd.testing.assert_frame_equal(found["labels"], task.labels.frame())
    np.testing.assert_allclose(found["image"], task.patches.read(0), rtol=1e-6)
    assert np.isnan(found["image"]).any()


@pytest.mark.parametrize("used", [[1], [0, 1], [1, 255], [0, 1, 255]])
def test_when_bytes_have_gaps_then_no_value_is_taken_for_one(tmp_path, used):
    path, random = write_site(tmp_path, 40), np.random.default_rng(0)
    stored = random.integers(1, 200, (3, 40, 40)).astype(np.uint8)
    stored[0, ::5, : len(used)] = stored[0, ::5, -len(used) :] = used
    write_raster(tmp_path / "image.tif", stored)
    patches, (files,) = load_task(str(path)).patches, load_scenes(str(path))
    for patch, (_, row, col) in enumerate(patches.corners.tolist()):
        np.testing.assert_array_equal(patches.read(patch), files.read(Window(row, col, 16, 16)))


def test_when_patches_do_not_fit_then_prepare_names_a_limit_at_which_they_do(bench, series, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0.0005")
    assert "CANOPY_BENCH_CACHE_GIB of 1 or more" in bench("prepare", "--task", series).out
    assert sum(entry.size for entry in Cache().entries()) <= 0.0005 * 2**30
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "1")
    assert bench("prepare", "--task", series).out == "Prepared task: 1,550 labels in 49 patches.\n"
    assert bench("prepare", "--task", series, "--jobs", 0).refused("--jobs")


def test_when_only_a_late_part_of_a_table_shows_how_it_is_spelt_then_all_parts_are_read_so(tmp_path, monkeypatch):
    def spelt(frame):
        late = np.arange(len(frame)) > 1000
        dates, beams = np.where(late, "21/06/30", "21/06/19"), np.where(late, "101", "11")
        return frame.drop(columns="track").assign(date=dates, orbit=7, beam=beams)

    divide_finely(monkeypatch)
    labels = load_task(str(write_site(tmp_path, 96, "[bins]\nyear = []\nbeam = []", labels=spelt))).labels.frame()
    assert (set(labels["year"]), set(labels["beam"])) == ({2021}, {3, 5})


def test_when_a_folder_changes_after_loading_then_files_are_still_watched(series, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = load_task("task.toml")
    monkeypatch.chdir(Path(series).parent.parent)
    task.refuse_if_changed()
    write_shots(tmp_path, 0, offset=2)
    with pytest.raises(InputError, match=r"shots0\.csv changed"):
        task.refuse_if_changed()
