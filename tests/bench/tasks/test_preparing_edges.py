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
from canopy_bench.core.shelves import TemporaryShelf
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.labels import LabelOptions, read_labels, shots
from canopy_bench.tasks import load_scenes, load_task
from canopy_bench.tasks.input_files import InputFiles
from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster
from tests.sites import landscape, write_site


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("canopy_bench.io.labels.source.PART_ROWS", 200)
    monkeypatch.setattr("canopy_bench.io.labels.raster_file.WINDOW_PIXELS", 128)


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
def test_when_a_process_is_killed_then_the_next_deletes_its_shelf_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    alive = TemporaryShelf()
    program = "import os, canopy_bench.core.shelves as s; shelf = s.TemporaryShelf(); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
    assert len(list(tmp_path.glob("canopy-bench-*"))) == 2
    later = TemporaryShelf()
    assert set(tmp_path.glob("canopy-bench-*")) == {alive.folder, later.folder}
    del alive, later
    assert not list(tmp_path.glob("canopy-bench-*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize(
    "write",
    [
        "Spill().append(pd.DataFrame({'a': np.zeros(2**21)}))",
        "RowFile(200).write('a', np.arange(200), {'a': np.zeros(200)})",
        "TemporaryShelf().put('a' * 32, bytes(2000))",
    ],
)
def test_when_the_temporary_disk_is_full_then_the_error_names_it(tmp_path, write):
    program = f"""
import resource, numpy as np, pandas as pd
from canopy_bench.core.row_file import RowFile
from canopy_bench.core.shelves import TemporaryShelf
from canopy_bench.core.spill import Spill
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    {write}
except Exception as error:
    print(repr(error))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-B", "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    assert ran.stdout.startswith(f"InputError('Temporary files cannot be written in {tmp_path} ")
    assert not ran.stderr


def test_when_other_processes_wrote_meanwhile_then_preparing_leaves_the_cache_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0.01")
    path, put = write_site(tmp_path, 96), Cache.put_records

    def beside_another_process(cache, key, records):
        (cache.folder / f"{'0' * 32}.canopy").write_bytes(bytes(cache.limit))
        os.utime(cache.folder / f"{'0' * 32}.canopy", (0, 0))
        return put(cache, key, records)

    monkeypatch.setattr(Cache, "put_records", beside_another_process)
    load_task(str(path))
    assert 0 < sum(status.st_size for _, status in Cache().entries()) <= Cache().limit
