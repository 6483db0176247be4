import subprocess
import sys

import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.spec import RasterSpec, SceneSpec
from canopy_bench.tasks.file.reading import read_task_file
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_evaluators.scheme import Scheme

IMAGERY = '[imagery]\nrasters = ["a.tif"]\n'
LABELS = '[labels]\npath = "shots.csv"\n'
SMALLEST = IMAGERY + LABELS


@pytest.fixture
def read(tmp_path):
    def read(text, files=(), encoding="utf-8", **options):
        for name in ("a.tif", "b.tif", "shots.csv", *files):
            (tmp_path / name).touch()
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        return read_task_file(tmp_path / "site.toml", **options)

    return read


def test_when_the_task_is_the_smallest_then_defaults_apply(read, tmp_path):
    task = read(SMALLEST)
    assert (task.name, task.credit, task.npz_folder) == ("site", None, None)
    assert task.scenes == (SceneSpec("scene 1", rasters=(RasterSpec(tmp_path / "a.tif"),)),)
    assert task.label_paths == (tmp_path / "shots.csv",)
    assert task.label_options.quality_filter
    assert (task.scheme, task.split, task.training) == (Scheme(), SplitSettings(), TrainingSettings())


def test_when_saved_on_windows_with_a_byte_order_mark_then_the_task_is_the_same(read):
    assert read(SMALLEST.replace("\n", "\r\n"), encoding="utf-8-sig") == read(SMALLEST)


def test_when_every_table_is_given_then_each_value_reaches_its_field(read, tmp_path):
    task = read(
        """
        format = 1
        name = "biomass"
        credit = "ESA"
        [[imagery]]
        name = "north"
        series = [{paths = ["a.tif", ""], scale = 1e-4, offset = -0.1, nodata = 0}, ["", "b.tif"]]
        rasters = ["a.tif", {path = "b.tif", scale = 2}]
        dem = "b.tif"
        [[imagery]]
        rasters = "b.tif"
        [labels]
        path = ["g*.h5", "g2.h5", "shots.csv"]
        height = "agbd"
        crs = 3857
        night = true
        min_sensitivity = 0.9
        [target]
        name = "biomass"
        unit = "Mg/ha"
        levels = [0.9, 0.5, 0.1]
        bins = [50, 100]
        slope_bins = [5]
        border_step = 80
        suspect = [300, 50]
        [bins]
        Year = []
        sensitivity = [0.95]
        [split]
        block = 128
        train = 0.5
        validation = 0.2
        [training]
        epochs = 7
        learning_rate = 1e-4
        """,
        files=["g10.h5", "g2.h5"],
    )
    a, b = tmp_path / "a.tif", tmp_path / "b.tif"
    series = ((RasterSpec(a, 1e-4, -0.1, (0,)), None), (None, RasterSpec(b)))
    assert task.scenes == (
        SceneSpec("north", series, (RasterSpec(a), RasterSpec(b, scale=2)), RasterSpec(b)),
        SceneSpec("scene 2", rasters=(RasterSpec(b),)),
    )
    assert [path.name for path in task.label_paths] == ["g2.h5", "g10.h5", "shots.csv"]
    options = task.label_options
    assert (options.height, options.crs, options.min_sensitivity) == ("agbd", "EPSG:3857", 0.9)
    assert (options.night, options.keep) == (True, ("year", "sensitivity"))
    columns = {"year": (), "sensitivity": (0.95,)}
    assert task.scheme == Scheme("biomass", "Mg/ha", False, (0.1, 0.5, 0.9), (50, 100), (5,), 80, (300, 50), columns)
    assert task.split == SplitSettings(block=128, train=0.5, validation=0.2)
    assert task.training == TrainingSettings(epochs=7, learning_rate=1e-4)


@pytest.mark.parametrize(
    ("target", "suspect"),
    [
        ('unit = "metres"', (30, 10)),
        ("suspect = false", None),
        ('name = "building height"', None),
        ('unit = "ft"\nbins = [30]', None),
        ("signed = true\nbins = [0]", None),
    ],
)
def test_when_the_target_is_not_canopy_height_then_no_label_is_suspect(read, target, suspect):
    assert read(f"{SMALLEST}[target]\n{target}").scheme.suspect == suspect


def test_when_one_date_has_its_own_offset_then_it_keeps_the_rest_of_the_series_settings(read, tmp_path):
    series = 'series = {paths = ["a.tif", {path = "b.tif", offset = -0.1}], scale = 1e-4, nodata = 0}'
    assert read(f"[imagery]\n{series}\n{LABELS}").scenes[0].series == (
        (RasterSpec(tmp_path / "a.tif", 1e-4, None, (0,)), RasterSpec(tmp_path / "b.tif", 1e-4, -0.1, (0,))),
    )


def test_when_the_source_is_patches_then_the_split_is_by_whole_samples(read, tmp_path):
    task = read('[patches]\npath = "."\n[split]\nseed = 3')
    assert (task.npz_folder, task.scenes, task.label_paths) == (tmp_path, (), ())
    assert task.split == SplitSettings(seed=3)


@pytest.mark.parametrize("labels", ["", '[labels]\npath = "gone.csv"'])
def test_when_labels_are_not_needed_then_they_may_be_absent(read, labels):
    assert read(IMAGERY + labels, need_labels=False).label_paths == ()


@pytest.mark.parametrize(
    "names",
    [
        [f"s2_{month}.tif" for month in range(1, 13)],
        [f"s2_{month:02}_2020.tif" for month in range(12)],
        ["s2_20200115.tif", "s2_20200211.tif", "s2_20200320.tif"],
        [f"s2_{year}-{month:02}.tif" for year in (2019, 2020) for month in range(1, 13)],
        ["s2_2019.tif", "s2_2020.tif"],
    ],
)
def test_when_a_glob_matches_a_whole_series_then_dates_are_in_order(read, names):
    (series,) = read('[imagery]\nseries = "s2_*.tif"\n' + LABELS, names).scenes[0].series
    assert [raster.path.name for raster in series] == names


@pytest.mark.parametrize(
    "stems",
    [
        ["1", "2", "4"],
        ["02", "03", "04"],
        ["202001", "202003"],
        ["jan", "feb", "mar"],
        ["01_2020", "02_2020", "01_2021"],
        ["15-01-2020", "10-02-2020"],
        ["1", "2", "2 copy"],
        ["1", "01"],
        ["7"],
    ],
)
def test_when_a_glob_could_misplace_a_date_then_a_list_is_asked_for(read, stems):
    with pytest.raises(InputError, match=r"\[imagery\] series: .*wrong slot. List the files"):
        read('[imagery]\nseries = "s2_*.tif"\n' + LABELS, [f"s2_{stem}.tif" for stem in stems])


def test_when_the_folder_has_brackets_in_its_name_then_globs_still_match(tmp_path):
    folder = tmp_path / "site [2020]"
    folder.mkdir()
    (folder / "a.tif").touch()
    (folder / "t.toml").write_text(IMAGERY + '[labels]\npath = "*.tif"')
    assert read_task_file(folder / "t.toml").label_paths == (folder / "a.tif",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nnovel = 1\n" + SMALLEST, "not format 2. Upgrade"),
        (SMALLEST + "hieght = 'rh95'", "[labels] hieght: unknown key. Did you mean 'height'?"),
        (SMALLEST + "[trainig]", "Did you mean 'training'?"),
        (SMALLEST + "[split]\nepochs = 3", "'epochs' belongs in [training]"),
        (SMALLEST + "[split]\nepocs = 3", "Did you mean 'epochs'? 'epochs' belongs in [training]"),
        (SMALLEST + "credit = 'ESA'", "belongs at the top of the file"),
        (IMAGERY + "scale = 0.1\n" + LABELS, "'scale' belongs with a raster"),
        ("[imagery]\nrasters = [{path = 'a.tif', ofset = 1}]", "Did you mean 'offset'?"),
        ("[imagery]\nrasters = [{scale = 1}]", "rasters path: is missing"),
        ("[imagery]\nrasters = [{path = 'a.tif', scale = 0}]", "scale: must not be 0"),
        ("[imagery]\nrasters = [3]", "rasters: must be text"),
        ("[imagery]\nrasters = ['c.tif']", "c.tif does not exist"),
        ("[imagery]\nrasters = ['" + "x" * 5000 + "']", "does not exist"),
        ('[imagery]\nrasters = ["C:\\Users\\a.tif"]', "Windows paths"),
        ('[imagery]\nrasters = ["data\\new.tif"]', "Windows paths"),
        ("name = \u201csite\u201d\n", "curly quotes"),
        ("name = site", "not valid TOML"),
        ("name =\xa0'site'", "non-breaking space"),
        ("[imagery]\nseries = ['', '']", "series: names no raster"),
        ("[imagery]\nseries = [['a.tif'], ['a.tif', 'b.tif']]", "[1, 2] dates"),
        ("[imagery]\nseries = ['a.tif', {paths = 'b.tif'}]", "mixes single dates"),
        ("[imagery]\ndem = 'a.tif'", "has no imagery"),
        ("[[imagery]]\nname = 'x'\nrasters = 'a.tif'\n" * 2, "number 2 name: two scenes"),
        ("", "needs an [imagery] table"),
        ("imagery = 'a.tif'", "imagery: must be one table"),
        ("labels = 'shots.csv'\n" + IMAGERY, "labels: must be one table"),
        (IMAGERY, "[labels] path: is missing"),
        (IMAGERY + "[labels]\npath = '*.h5'", "no file matches '*.h5'"),
        (SMALLEST + "night = 'true'", "night: must be true or false"),
        (SMALLEST + "[patches]\npath = '.'", "Remove one"),
        ("[patches]\npath = 'a.tif'", "not a folder"),
        (SMALLEST + "[split]\nseed = true", "seed: must be a whole number"),
        (SMALLEST + "[split]\ntrain = 0.9", "[split]: The train"),
        (SMALLEST + "[training]\nlearning_rate = nan", "learning_rate: must be a finite number"),
        (SMALLEST + "[target]\nlevels = [5, 50]", "[target] levels: The quantile level 5"),
        (SMALLEST + "[target]\nbins = [10, 5]", "[target] bins: The bin edges"),
        (SMALLEST + "[target]\nunit = 'Mg/ha'", "bins: is needed for a target in Mg/ha"),
        (SMALLEST + "[target]\nsigned = true", "bins: is needed for a signed target"),
        (SMALLEST + "[target]\nsuspect = [10, 30]", "suspect: must be"),
        (SMALLEST + "[target]\nborder_step = 0", "border_step: must be above 0"),
        (SMALLEST + "[bins]\nSlope = [1]", "[bins] Slope: the prediction table"),
        (SMALLEST + "[bins]\nquantile_x = []", "the prediction table"),
        (SMALLEST + "[bins]\nyear = []\nYEAR = []", "given twice"),
        (SMALLEST + "[bins]\nyear = 2020", "year: must be a list"),
        (SMALLEST + "[bins]\nyear = [2, 1]", "[bins]: The bin edges of year"),
    ],
    ids=lambda value: value[-30:],
)
def test_when_the_task_is_wrong_then_the_error_names_file_and_cause(read, text, message):
    with pytest.raises(InputError, match=r"site\.toml") as refusal:
        read(text)
    assert message in str(refusal.value)


def test_when_the_file_is_absent_or_not_utf8_then_it_is_refused(read, tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_task_file(tmp_path / "gone.toml")
    with pytest.raises(InputError, match="not UTF-8"):
        read(SMALLEST, encoding="utf-16")


def test_when_task_files_or_patches_are_read_then_no_geospatial_library_is_imported():
    code = (
        "import sys, canopy_bench.tasks.file.reading, canopy_bench.io.rasters.terrain;"
        "import canopy_bench.io.imagery.npz_patches;"
        "assert not {'rasterio', 'pyproj', 'pyogrio', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_when_the_real_task_is_read_then_it_names_its_files(real_data):
    task = read_task_file(real_data / "nicaragua" / "task.toml")
    assert (task.name, task.label_options.height) == ("nicaragua", "rh95")
    assert [raster.path.name for raster in task.scenes[0].rasters] == ["s2.tif", "s1.tif"]
