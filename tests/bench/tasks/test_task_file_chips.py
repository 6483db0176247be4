import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.spec import RasterSpec
from canopy_bench.tasks.file.reading import read_task_file

CHIPS = '[imagery]\nrasters = ["rgb/{chip}.tif"]\n'
LABELS = '[labels]\npath = "chm/{chip}.tif"\n'


@pytest.fixture
def read(tmp_path):
    folder = tmp_path / "site (1) [a]"

    def read(text, files, **options):
        for name in files.split():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        (tmp_path / "site.toml").write_text(text)
        return read_task_file(tmp_path / "site.toml", folder=folder, **options)

    return read


def names(series):
    return [raster and raster.path.name for raster in series]


def test_when_folders_hold_chips_then_each_is_a_scene_with_its_own_files(read):
    files = " ".join(f"{folder}/{chip}.tif" for folder in ("rgb", "chm", "m") for chip in ("p_10", "p_2", "p.1"))
    task = read(CHIPS + 'dem = "dem.tif"\nmask = "m/{chip}.tif"\nyear = 2019\n' + LABELS, files + " dem.tif")
    assert [scene.chip for scene in task.scenes] == ["p.1", "p_2", "p_10"]
    assert task.label_paths == ()
    for scene in task.scenes:
        paths = [scene.rasters[0].path, scene.mask.path, *scene.labels]
        assert [(path.parent.name, path.stem) for path in paths] == [(f, scene.chip) for f in ("rgb", "m", "chm")]
        assert (scene.dem.path.name, scene.year) == ("dem.tif", 2019)


@pytest.mark.parametrize("paths", ['"{chip}_S2_*.tif"', '["{chip}_S2_00.tif", "{chip}_S2_01.tif", "{chip}_S2_02.tif"]'])
def test_when_a_chip_lacks_a_date_then_its_other_dates_keep_their_slots(read, paths):
    files = "a_S2_00.tif a_S2_01.tif b_S2_02.tif a_agbm.tif b_agbm.tif"
    a, b = read(f'[imagery]\npixel_m = 10\nseries = {paths}\n[labels]\npath = "{{chip}}_agbm.tif"', files).scenes
    assert names(a.series[0]) == ["a_S2_00.tif", "a_S2_01.tif", None]
    assert names(b.series[0]) == [None, None, "b_S2_02.tif"]


def test_when_chips_were_seen_on_different_days_then_each_is_ordered_by_month(read):
    files = "a/20200103.tif a/20200207.tif b/20200120.tif b/20200201.tif chm/a.tif chm/b.tif"
    a, b = read('[imagery]\nseries = "{chip}/2020*.tif"\n' + LABELS, files).scenes
    assert names(a.series[0] + b.series[0]) == [name[2:] for name in files.split()[:4]]


def test_when_one_pattern_also_matches_the_files_of_another_then_they_are_no_chips(read):
    task = read(
        '[imagery]\nrasters = "{chip}.tif"\n[labels]\npath = "{chip}_chm.tif"', "a.tif a_chm.tif b.tif b_chm.tif"
    )
    assert [scene.name for scene in task.scenes] == ["a", "b"]


def test_when_chips_are_mapped_then_they_need_no_labels(read):
    (scene,) = read(CHIPS + "pixel_m = 2\n" + LABELS, "rgb/a.tif", need_labels=False).scenes
    assert (scene.labels, scene.pixel_m) == ((), 2)


YEARS = "".join(f'[[imagery]]\nyear = {year}\nrasters = "{{year}}/{{chip}}.tif"\n' for year in (2019, 2023))


def test_when_chips_have_two_years_then_each_meets_the_labels_of_its_own(read):
    task = read(
        YEARS + '[labels]\npath = "chm/{chip}_{year}.tif"', "2019/a.tif 2023/a.tif chm/a_2019.tif chm/a_2023.tif"
    )
    found = [(scene.name, scene.chip, scene.labels[0].name) for scene in task.scenes]
    assert found == [("2019 a", "a", "a_2019.tif"), ("2023 a", "a", "a_2023.tif")]


def test_when_each_band_of_each_date_has_a_file_then_they_are_grouped_by_date(read):
    text = '[imagery]\nseries = {paths = "*_{band}.tif", bands = ["B2", "B11"], nodata = {B11 = [0, 1]}}'
    (scene,) = read(text, "1_B2.tif 2_B2.tif 1_B11.tif 2_B11.tif", need_labels=False).scenes
    for date, raster in enumerate(scene.series[0], 1):
        files = tuple(raster.path.with_name(f"{date}_{band}.tif") for band in ("B2", "B11"))
        assert raster == RasterSpec(files[0], band_nodata=(("B11", (0, 1)),), bands=("B2", "B11"), band_files=files)


@pytest.mark.parametrize(
    ("text", "files", "message"),
    [
        (CHIPS + LABELS, "rgb/a.tif rgb/b.tif chm/a.tif", "'chm/{chip}.tif' for the chip 'b'"),
        (CHIPS + LABELS, "rgb/a.tif chm/a.tif chm/b.tif", "no imagery for the chip 'b'"),
        (CHIPS + LABELS, "chm/a.tif", "no file matches 'rgb/{chip}.tif'"),
        (CHIPS + 'series = "{chip}_*.tif"\n' + LABELS, "rgb/a.tif rgb/b.tif a_1.tif a_2.tif", "chip 'b' is incomplete"),
        (CHIPS + 'mask = "m/{chip}.tif"\n' + LABELS, "rgb/a.tif chm/a.tif", "no file matches 'm/a.tif'"),
        ('[imagery]\nseries = "{chip}_*.tif"\n' + LABELS, "a_1.tif a_3.tif chm/a.tif", "wrong slot"),
        ('[imagery]\nrasters = "{chip}_*.tif"\n' + LABELS, "a_1.tif a_2.tif chm/a.tif", "matches both"),
        ('[imagery]\nrasters = "a.tif"\n' + LABELS, "a.tif chm/a.tif", "has no {chip}"),
        (CHIPS + '[labels]\npath = ["chm/{chip}.tif", "a.csv"]', "rgb/a.tif", "only some paths"),
        (CHIPS + 'pixel_m = 1\n[labels]\npath = "a.csv"', "rgb/a.tif a.csv", "pixel_m is for chips"),
        (YEARS + LABELS, "2019/a.tif 2023/a.tif chm/a.tif", "count twice"),
        ('[imagery]\nrasters = "{year}.tif"', "a", "has no year"),
        ('[imagery]\nrasters = "{band}.tif"', "a", "a name for each file"),
        ('[imagery]\nseries = {paths = "*_{band}.tif", bands = ["r", "g"]}', "1_r.tif 2_r.tif 1_g.tif", "with 2_r.tif"),
        ('[imagery]\nrasters = {path = "a", bands = [1, 1]}', "a", "a band twice"),
        ('[imagery]\nrasters = {path = "a", valid_range = [5, 1]}', "a", "valid_range: must be [lowest, highest]"),
        ('[imagery]\nrasters = {path = "a", nodata = "0"}', "a", "nodata: must be a finite number"),
        ('[imagery]\nrasters = "a"\nyear = 19', "a", "[imagery] year: "),
    ],
    ids=lambda value: value[-20:],
)
def test_when_files_do_not_pair_up_then_the_error_names_what_is_missing(read, text, files, message):
    with pytest.raises(InputError, match=r"site\.toml") as refusal:
        read(text, files)
    assert message in str(refusal.value)
