import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.labels.shots import BEAMS
from tests.bench.io.gedi_files import shot_numbers

COUNT = 20
SHOTS = shot_numbers(20659, [0, 11] * 10, np.arange(COUNT)).tolist()
TRACKS = ["O20659_BEAM0000", "O20659_BEAM1011"] * 10


def shots(**columns):
    steps = np.arange(COUNT)
    frame = pd.DataFrame({"lon": -92 + steps / 1000, "lat": 32.5, "rh98": steps * 1.5, "shot_number": SHOTS})
    return frame.assign(**columns)


def read(folder, frame, suffix="csv", **options):
    path = folder / f"shots.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    return read_labels([path], LabelOptions(**{"height": "rh98"} | options))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_when_numbers_are_text_and_a_shot_number_is_blank_then_the_rest_stay_exact(tmp_path, suffix):
    labels = read(tmp_path, shots(shot_number=["", f"{SHOTS[1]}.0", *SHOTS[2:]]).astype(str), suffix)
    assert labels.frame.shot_number.tolist() == [pd.NA, *SHOTS[1:]]
    assert labels.frame.track.tolist() == [pd.NA, *TRACKS[1:]]
    assert labels.frame.label.tolist() == shots().rh98.tolist()
    assert "no quality_flag or degrade_flag" in labels.notes[0]


ROUNDINGS = {
    "float64": (float, True),
    "float64 as an integer": (lambda shot: int(float(shot)), True),
    "float64 in full": (lambda shot: f"{float(shot):.1f}", True),
    "15 digits": (lambda shot: shot // 1000 * 1000, True),
    "6 digits": (lambda shot: f"{shot:.5E}", False),
    "6 digits and a comma": (lambda shot: f"{shot:.5E}".replace(".", ","), False),
    "6 digits as an integer": (lambda shot: int(float(f"{shot:.5E}")), False),
    "float32": (lambda shot: float(np.float32(shot)), False),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_when_shot_numbers_are_rounded_then_no_shot_is_lost_and_no_track_is_wrong(tmp_path, suffix, rounding):
    corrupt, tracks_survive = ROUNDINGS[rounding]
    labels = read(tmp_path, shots(shot_number=[corrupt(shot) for shot in SHOTS]), suffix)
    assert labels.dropped == {}
    assert labels.frame.shot_number.isna().all()
    assert labels.frame.track.tolist() == (TRACKS if tracks_survive else [pd.NA] * COUNT)
    assert "20 shot" in labels.notes[-1]
    assert "rounded" in labels.notes[-1]


def test_when_shots_are_counted_from_zero_then_the_first_is_not_taken_as_rounded(tmp_path):
    numbers = [20659 * 10**13 + index for index in range(COUNT)]
    assert read(tmp_path, shots(shot_number=numbers)).frame.shot_number.tolist() == numbers


def test_when_only_some_shot_numbers_collide_then_those_shots_are_kept(tmp_path):
    labels = read(tmp_path, shots(shot_number=[SHOTS[0], SHOTS[1], SHOTS[0], *SHOTS[3:]]))
    assert labels.frame.shot_number.tolist() == [pd.NA, SHOTS[1], pd.NA, *SHOTS[3:]]


def test_when_a_shot_is_there_with_and_without_its_number_then_the_numbered_one_stays(tmp_path):
    labels = read(tmp_path, pd.concat([shots(shot_number=""), shots()]))
    assert labels.frame.shot_number.tolist() == SHOTS
    assert labels.dropped == {"duplicate": COUNT}


def test_when_field_plots_repeat_a_position_and_height_then_they_are_kept(tmp_path):
    labels = read(tmp_path, pd.DataFrame({"lon": [10, 10], "lat": 60, "label": 20}), height=None)
    assert len(labels.frame) == 2
    assert "1 labels repeat" in labels.notes[-1]


@given(orbit=st.integers(1000, 99_999), beam=st.sampled_from(BEAMS), digits=st.integers(2, 18))
def test_when_rounded_to_any_digits_then_a_track_is_right_or_unknown(tmp_path_factory, orbit, beam, digits):
    numbers = shot_numbers(orbit, beam, np.arange(COUNT)).tolist()
    frame = shots(shot_number=[f"{number:.{digits}E}" for number in numbers])
    result = read(tmp_path_factory.mktemp("shots"), frame).frame
    assert len(result) == COUNT
    assert set(result.track.dropna()) <= {f"O{orbit:05d}_BEAM{beam:04b}"}


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=12))
def test_when_rows_repeat_or_fail_then_kept_and_dropped_add_up(tmp_path_factory, rows):
    rows = [*rows, (6, True)]
    frame = shots().iloc[[row for row, _ in rows]].assign(quality_flag=[int(good) for _, good in rows])
    labels = read(tmp_path_factory.mktemp("shots"), frame, "parquet")
    assert labels.frame.shot_number.tolist() == list(dict.fromkeys(SHOTS[row] for row, good in rows if good))
    assert len(labels.frame) + sum(labels.dropped.values()) == len(rows)


@pytest.mark.parametrize("beams", [[5, 11], ["BEAM0101", "BEAM1011"], ["0101", "1011"], [101, 1011], [5.0, 11.0]])
def test_when_earth_engine_exports_shots_then_points_and_tracks_are_read(tmp_path, beams):
    points = [json.dumps({"geodesic": False, "type": "Point", "coordinates": [lon, 32.5]}) for lon in shots().lon]
    points[0] = json.dumps({"type": "MultiPoint", "coordinates": []})
    frame = shots(shot_number="2.0659E+17", orbit_number="20659", beam=beams * 10, **{".geo": points})
    labels = read(tmp_path, frame.drop(columns=["lon", "lat"]))
    assert labels.dropped == {"no_position": 1}
    assert labels.frame.lon.tolist() == shots().lon[1:].tolist()
    assert labels.frame.track[:2].tolist() == ["O20659_BEAM1011", "O20659_BEAM0101"]


def test_when_heights_or_positions_are_missing_then_they_are_counted_and_zero_stays(tmp_path):
    frame = shots()
    frame.loc[1:5, "rh98"] = [np.nan, -9999, -3.4028235e38, np.inf, -1]
    frame.loc[6, "lat"] = np.nan
    frame.loc[7, ["lon", "lat"]] = -9999
    labels = read(tmp_path, frame, nodata=(-1,))
    assert labels.dropped == {"no_position": 2, "no_height": 1, "fill_value": 4}
    assert labels.frame.label[:2].tolist() == [0, 12]


def test_when_a_table_is_projected_then_the_given_crs_places_it(tmp_path):
    frame = pd.DataFrame({"X": [500_000], "Y": [0], "rh98": [3]})
    result = read(tmp_path, frame, crs="EPSG:32616").frame
    assert [result.lon[0], result.lat[0]] == pytest.approx([-87, 0])


def test_when_the_user_confirms_the_crs_then_far_north_and_east_of_180_are_read(tmp_path):
    assert read(tmp_path, shots(lon=25, lat=62), crs="EPSG:4326").frame.lat[0] == 62
    assert read(tmp_path, shots(lon=268), crs="EPSG:4326").frame.lon[0] == -92


def test_when_a_track_column_stands_beside_shot_numbers_then_it_is_used_only_if_named(tmp_path):
    assert read(tmp_path, shots(track="T05337")).frame.track.tolist() == TRACKS
    assert read(tmp_path, shots(track="T05337"), track="Track").frame.track[0] == "T05337"


def test_when_files_differ_in_a_kept_column_then_it_takes_the_wider_type(tmp_path):
    shots(site=1, sd=1, date="2020-05-01")[:1].to_csv(tmp_path / "a.csv")
    shots(site="b", sd=0.5, date="2022-01-31")[1:2].to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    options = LabelOptions(height="rh98", keep=("site", "sd", "year"))
    frame = read_labels([tmp_path / "a.csv", tmp_path / "b.csv"], options).frame
    assert frame.iloc[:, 5:].to_dict("list") == {"site": ["1", "b"], "sd": [1, 0.5], "year": [2020, 2022]}


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (shots(lon=32.5, lat=-92.0), {}, "swapped.*--lon"),
        (shots(lon=13.5, lat=-86.2), {}, "swapped.*reach of GEDI"),
        (shots(lon=582_710.0, lat=1_497_690.0), {}, "projected.*--crs"),
        (shots().rename(columns={"lon": "x", "lat": "y"}), {}, "no CRS.*--crs"),
        (shots(), {"crs": "EPSG:32616"}, "do not fit the CRS"),
        (shots(), {"crs": "UTM"}, "'UTM' is not a CRS"),
        (shots(longitude=1, latitude=2), {}, "several positions.*--lon"),
        (shots().drop(columns="lon"), {}, "no columns for longitude.*--lon"),
        (shots(), {"height": None}, "--height"),
        (shots(), {"keep": ("slope",)}, "no column 'slope'.*--keep"),
        (shots(shot_number="first"), {}, "'first'.*not a shot number"),
        (shots().drop(columns="shot_number"), {"power_beams": True}, "no beam.*--power-beams"),
        (shots(rh98=-9999), {}, "No label is left.*fill_value 20"),
        (shots()[:0], {}, "no labels"),
    ],
)
def test_when_a_table_is_unusable_then_the_error_names_file_cause_and_option(tmp_path, frame, options, message):
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path, frame, **options)
    assert "shots.csv" in str(error.value)


@pytest.mark.parametrize("options", [{"lon": "x"}, {"lon": "x", "lat": "X"}, {"min_sensitivity": 95}])
def test_when_options_make_no_sense_then_they_are_refused(options):
    with pytest.raises(InputError, match="task file"):
        LabelOptions(**options)


def test_when_a_table_is_read_then_no_geospatial_library_is_imported(tmp_path):
    shots(label=1).to_csv(tmp_path / "a.csv")
    code = (
        "import sys, pathlib; from canopy_bench.io.labels import *;"
        "read_labels([pathlib.Path(sys.argv[1])], LabelOptions());"
        "print({'h5py', 'rasterio', 'pyogrio', 'pyproj', 'shapely'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.csv"], text=True) == "set()\n"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("Year", 2021),
        ("year", 2021.5),
        ("delta_time", 1.1e8),
        ("delta_time", pd.Timestamp("2021-06-30 20:19", tz="UTC")),
        ("date", "30/06/2021"),
        ("date", "6/30/2021 20:19"),
        ("date", "June 30, 2021"),
        ("date", "6/30/21 20:19"),
        ("date", "30-Jun-21"),
        ("date", 20210630),
        ("date", 44377),
        ("Acquisition Date", "30.06.2021"),
        ("time", "20210630T201900"),
        ("system:time_start", 1625011200000),
    ],
)
def test_when_a_table_has_a_date_in_a_usual_spelling_then_each_label_has_its_year(tmp_path, suffix, column, value):
    labels = read(tmp_path, shots(**{column: value}), suffix)
    assert labels.years.tolist() == [2021] * COUNT
    assert list(labels.frame.columns) == ["lon", "lat", "label", "track", "shot_number"]


@pytest.mark.parametrize(
    "kind",
    [
        pa.decimal128(4),
        pytest.param(
            pa.string_view(),
            marks=pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="Parquet cannot hold it yet"),
        ),
    ],
)
def test_when_parquet_has_years_of_a_less_usual_type_then_they_are_read(tmp_path, kind):
    table = pa.table(shots()).append_column("year", pa.array(["2019", "2021"] * 10).cast(kind))
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_labels([tmp_path / "a.parquet"], LabelOptions(height="rh98")).years.tolist() == [2019, 2021] * 10


@pytest.mark.parametrize("columns", [{}, {"time": "20:19:00"}, {"date": "31/07/45"}, {"year": "unknown"}])
def test_when_nothing_tells_the_year_then_it_is_unknown_until_the_user_gives_it(tmp_path, columns):
    frame = shots(flown=[2018, 2020] * 10, **columns)
    assert np.isnan(read(tmp_path, frame).years).all()
    assert read(tmp_path, frame, year=2019).years.tolist() == [2019] * COUNT
    assert read(tmp_path, frame, year="Flown").years.tolist() == [2018, 2020] * 10


def test_when_labels_have_a_scale_several_nodata_values_and_a_range_then_each_drop_is_counted(tmp_path):
    frame = shots(rh98=[-1, -2, -9999, 9000, *range(500, 2100, 100)])
    labels = read(tmp_path, frame, scale=0.01, nodata=(-1, -2), valid_range=(0, 60))
    assert labels.dropped == {"fill_value": 3, "out_of_range": 1}
    assert labels.frame.label.tolist() == pytest.approx(range(5, 21))
