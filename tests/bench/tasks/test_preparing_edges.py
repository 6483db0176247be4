"""What preparing must get right where parts meet, files hide behind others, or a process was killed."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine

from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.labels import LabelOptions, read_labels, shots
from canopy_bench.tasks import load_scenes, load_task
from canopy_bench.tasks.input_files import InputFiles
from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster
from tests.sites import landscape, write_site


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("canopy_bench.io.labels.source.PART_ROWS", 200)
    monkeypatch.setattr("canopy_bench.io.labels.readers.rasters.WINDOW_PIXELS", 128)


def test_when_resampled_patches_are_not_kept_then_they_are_not_taken_for_changed(tmp_path, monkeypatch):
    path, (lon, lat) = write_site(tmp_path, 192), centres(np.zeros(1), np.zeros(1))
    in_degrees = Affine(2e-4, 0, lon[0] - 0.003, 0, -2e-4, lat[0] + 0.003)
    write_raster(tmp_path / "degrees.tif", landscape(150)[1], crs="EPSG:4326", transform=in_degrees)
    write_raster(tmp_path / "coarse.tif", landscape(70)[1], transform=north_up(30, WEST - 7, NORTH + 7))
    path.write_text(path.read_text().replace('"image.tif"', '"image.tif", "degrees.tif", "coarse.tif"'))
    kept = load_task(str(path)).patches
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "another"))
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0")
    streamed = load_task(str(path)).patches
    for patch in range(len(kept.corners)):
        np.testing.assert_array_equal(streamed.read(patch), kept.read(patch))


@pytest.mark.parametrize("options", [{"power_beams": True}, {"track": "line"}])
def test_when_a_band_is_looked_over_first_then_a_label_raster_loses_no_label(tmp_path, small_parts, options):
    height = landscape(64)[0]
    height[5, :10] = -1
    bands = np.array([height, np.full_like(height, 11), np.indices(height.shape)[1]], np.float32)
    path = write_raster(tmp_path / "shots.tif", bands, descriptions=("rh98", "beam", "line"), blockysize=2)
    labels = read_labels([path], LabelOptions(height="rh98", nodata=(-1,), **options))
    assert (len(labels.frame), labels.dropped) == (64 * 64 - 10, {"fill_value": 10})


def test_when_a_column_is_looked_over_then_that_is_done_once_for_all_parts(tmp_path, small_parts, monkeypatch):
    write_site(tmp_path, 96, labels=lambda frame: frame.assign(beam=11), tracks=False)
    sign, rows = shots._has_shortened_beams, []
    monkeypatch.setattr(shots, "_has_shortened_beams", lambda cells, *a: rows.append(len(cells)) or sign(cells, *a))
    labels = read_labels([tmp_path / "labels.csv"], LabelOptions(height="height", power_beams=True))
    assert sum(rows) == len(labels.frame) == 1152


def test_when_parts_of_a_kept_column_differ_then_it_is_read_as_one(tmp_path, small_parts):
    def spelt(frame):
        row = np.arange(len(frame))
        return frame.assign(
            stand=np.where(row == 1000, "B12", "007"),
            beam=np.where(row == 1000, "", "BEAM0101"),
            date=np.where(row < 500, "", "2021-06-30"),
        )

    write_site(tmp_path, 96, labels=spelt)
    frame = read_labels([tmp_path / "labels.csv"], LabelOptions(height="height", keep=("stand", "beam", "year"))).frame
    assert [set(frame[name].dropna()) for name in ("stand", "beam", "year")] == [{"007", "B12"}, {5}, {2021}]


def test_when_the_surveys_of_one_year_disagree_then_another_years_do_not_outweigh_that(tmp_path):
    height, bands = landscape(64)
    write_raster(tmp_path / "image.tif", bands)
    write_raster(tmp_path / "a_2019.tif", height[:32].astype(np.float32))
    write_raster(tmp_path / "b_2019.tif", height[32:].astype(np.float32), transform=north_up(north=NORTH - 320))
    write_raster(tmp_path / "c_2021.tif", height[:20, :20].astype(np.float32))
    write_raster(tmp_path / "d_2021.tif", height[:20, :20].astype(np.float32) + 1)
    (tmp_path / "task.toml").write_text(
        '[imagery]\nrasters = ["image.tif"]\n[labels]\npath = "*_20*.tif"\nyear = "filename"'
    )
    with pytest.raises(InputError, match=r"c_2021\.tif and 1 more label rasters cover the same ground"):
        load_task(str(tmp_path / "task.toml"))


def zipped(image):
    with zipfile.ZipFile(image.with_suffix(".zip"), "w") as archive:
        archive.write(image, "scene/image.tif")
    return f"/vsizip/{image.with_suffix('.zip')}/scene/image.tif"


def in_netcdf(image):
    rasterio.shutil.copy(image, image.with_suffix(".nc"), driver="netCDF")
    return f'NETCDF:"{image.with_suffix(".nc")}":Band1'


@pytest.mark.parametrize("packed", [zipped, in_netcdf])
def test_when_the_file_behind_a_vrt_is_replaced_then_its_new_pixels_are_read(tmp_path, packed):
    path = write_site(tmp_path, 96)
    path.write_text(path.read_text().replace("image.tif", "image.vrt"))
    rasterio.shutil.copy(packed(tmp_path / "image.tif"), tmp_path / "image.vrt", driver="VRT")
    before = load_task(str(path)).patches.read(0)
    packed(write_raster(tmp_path / "image.tif", landscape(96, seed=5)[1], nodata=np.nan))
    after = load_task(str(path)).patches.read(0)
    assert not np.array_equal(before, after)
    np.testing.assert_array_equal(after, load_scenes(str(path))[0].read(Window(0, 0, 16, 16)))


@pytest.mark.parametrize("sidecar", ["chip.1.png.aux.xml", "chip.1.pgw", "CHIP.1.PRJ", "chip.1.aux"])
def test_when_a_sidecar_appears_then_its_file_alone_has_another_version(tmp_path, sidecar):
    mine, other = paths = [tmp_path / "chip.1.png", tmp_path / "chip.2.png"]
    before = InputFiles(paths)
    (tmp_path / sidecar).touch()
    after = InputFiles(paths)
    assert before.version([mine]) != after.version([mine])
    assert before.version([other]) == after.version([other])


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_when_a_process_without_a_cache_is_killed_then_the_next_deletes_its_folder_and_no_other(tmp_path, monkeypatch):
    path, temporary = str(write_site(tmp_path / "site", 48)), tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0")
    alive = load_task(path)
    program = f"import os, canopy_bench.tasks as t; task = t.load_task({path!r}); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(temporary)}, check=False)
    assert len(list(temporary.iterdir())) == 2
    later = load_task(path)
    assert set(temporary.iterdir()) == {alive.patches.scenes.folder, later.patches.scenes.folder}
    del alive, later
    assert not list(temporary.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_when_the_cache_and_the_temporary_disk_are_full_then_the_error_names_the_second(tmp_path):
    program = f"""
import resource, numpy as np
from canopy_bench.core.row_file import RowFile
from canopy_bench.tasks import load_task
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for write in (
    lambda: RowFile(200).write('a', np.arange(200), dict(a=np.zeros(200))),
    lambda: load_task({str(write_site(tmp_path / "site", 48))!r}),
):
    try:
        write()
    except Exception as error:
        print(repr(error))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-B", "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    assert ran.stdout.count(f"InputError('Temporary files cannot be written in {tmp_path} ") == 2
    assert [line.startswith("The cache in") for line in ran.stderr.splitlines()] == [True]


def test_when_the_cache_is_full_then_a_new_folder_pushes_out_old_entries_unless_it_cannot_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0.0005")
    cache, model = Cache(), bytes(400_000)
    cache.put("0" * 32, model)
    too_large = load_task(str(write_site(tmp_path / "large", 400)))
    assert sum(entry.size for entry in cache.entries()) > 2 * cache.limit
    del too_large
    assert ([entry.path.suffix for entry in cache.entries()], cache.get("0" * 32)) == ([".canopy"], model)
    load_task(str(write_site(tmp_path / "small", 96)))
    assert [entry.path.suffix for entry in cache.entries()] == [".task"]
