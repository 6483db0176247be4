import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels import LabelOptions, read_labels
from tests.bench.io.gedi_files import write_granule

LON, LAT = -92 + 0.001 * np.arange(6), 32 + 0.001 * np.arange(6)
HEIGHT = np.array([0, -1.5, 12.25, 101.5, 20, 30])


def granule(folder, name="a.h5", **settings):
    write_granule(folder / name, LON, LAT, HEIGHT, **settings)
    return folder / name


def read(*paths, **options):
    return read_labels(paths, LabelOptions(**{"height": "rh98"} | options))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_when_a_granule_has_absent_and_empty_beams_then_its_shots_are_exact(tmp_path, version):
    path = tmp_path / "a.h5"
    shots = write_granule(path, LON, LAT, HEIGHT, beam=[0, 0, 5, 5, 11, 11], version=version, empty_beams=[2])
    with h5py.File(path, "a") as file:
        file.create_group("BEAM0001")
    labels = read(path)
    assert labels.frame.dtypes.astype(str).tolist() == ["float64"] * 3 + ["string", "UInt64"]
    assert labels.frame.shot_number.tolist() == shots.tolist()
    assert labels.frame.track[::2].tolist() == ["O20659_BEAM0000", "O20659_BEAM0101", "O20659_BEAM1011"]
    np.testing.assert_array_equal(labels.frame[["lon", "lat", "label"]].T, [LON, LAT, HEIGHT])
    assert (labels.dropped, labels.notes) == ({}, [])


def test_when_shots_fail_several_filters_then_each_is_counted_once(tmp_path):
    path = granule(
        tmp_path,
        quality_flag=[0, 1, 1, 1, 1, 1],
        degrade_flag=[3, 3, 0, 0, 0, 0],
        sensitivity=[0.5, 0.5, 0.94, 0.95, 0.95, 0.95],
        beam=[0, 0, 0, 0, 5, 5],
        solar_elevation=[9, 9, 9, 9, 9, -9],
    )
    assert read(path).dropped == {"low_quality": 1, "degraded": 1}
    assert read(path, quality_filter=False).dropped == {}
    strict = read(path, min_sensitivity=0.95, power_beams=True, night=True)
    reasons = ["low_quality", "degraded", "low_sensitivity", "coverage_beam", "daytime"]
    assert strict.dropped == dict.fromkeys(reasons, 1)
    assert strict.frame.label.tolist() == [30]


def test_when_granules_are_zipped_and_overlap_then_duplicates_are_dropped(tmp_path):
    first, second = granule(tmp_path), granule(tmp_path, "b.h5", orbit=3000)
    write_granule(tmp_path / "later_release.h5", LON + 1e-4, LAT, HEIGHT + 1, version=3)
    write_granule(tmp_path / "empty.h5", [], [], [], empty_beams=[0])
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(first, "order/a.h5")
        archive.write(second, "order/b.h5")
        archive.writestr("__MACOSX/order/._a.h5", "finder")
    labels = read(tmp_path / "all.zip", tmp_path / "later_release.h5", tmp_path / "empty.h5")
    assert labels.frame.label.tolist() == [*HEIGHT, *HEIGHT]
    assert labels.dropped == {"duplicate": 6}
    assert "empty.h5 holds no labels" in labels.notes[0]


def test_when_columns_are_kept_then_stored_and_derived_ones_follow(tmp_path):
    path = granule(tmp_path, beam=[3, 3, 3, 8, 8, 8], **{"land_cover_data/pft_class": np.arange(6)})
    keep = ("Beam_Type", "beam", "orbit", "year", "rh49", "land_cover_data/pft_class")
    frame = read(path, keep=keep).frame
    assert list(frame.columns[5:]) == [name.lower() for name in keep]
    assert frame.iloc[2, 5:].tolist() == ["coverage", 3, 20659, 2021, 6.125, 2]
    assert frame.beam_type[3] == "power"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("track", [None, "orbit_name"])
def test_when_labels_are_saved_then_they_read_back_with_no_options(tmp_path, suffix, track):
    keep = ("beam_type", "year", "lon_lowestmode", "lat_lowestmode")
    frame = read(granule(tmp_path, orbit_name=np.arange(6)), keep=keep, track=track).frame
    frame.loc[1, ["shot_number", "track"]] = pd.NA
    getattr(frame, f"to_{suffix}")(tmp_path / f"labels.{suffix}")
    again = read_labels([tmp_path / f"labels.{suffix}"], LabelOptions(keep=keep))
    pd.testing.assert_frame_equal(again.frame, frame, check_exact=True)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"omit": ["quality_flag"]}, {}, "no quality_flag.*--no-quality-filter"),
        ({"omit": ["sensitivity"]}, {"min_sensitivity": 0.9}, "no sensitivity.*--min-sensitivity"),
        ({"omit": ["solar_elevation"]}, {"night": True}, "no solar_elevation.*--night"),
        ({"omit": ["lat_lowestmode"]}, {}, "no lat_lowestmode"),
        ({"omit": ["delta_time"]}, {"keep": ("year",)}, "no column 'year'.*--keep"),
        ({"quality_flag": 0}, {}, "No label is left.*low_quality 6.*--no-quality-filter"),
        ({}, {"height": None}, "--height.*rh98"),
        ({}, {"height": "rh98m"}, "Did you mean 'rh98'"),
        ({}, {"crs": "EPSG:32616"}, "declares the CRS WGS 84"),
    ],
)
def test_when_a_granule_lacks_what_is_asked_then_the_error_names_it(tmp_path, settings, options, message):
    with pytest.raises(InputError, match=message) as error:
        read(granule(tmp_path, **settings), **options)
    assert "a.h5" in str(error.value)


@pytest.mark.parametrize("name", ["a.h5", "a.zip"])
def test_when_a_download_is_cut_short_then_the_error_says_truncated(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(granule(tmp_path), "a.h5")
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=f"{name} is.* truncated"):
        read(path)


def test_when_an_hdf5_file_is_not_gedi_then_it_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["gt1l/heights"] = HEIGHT
    with pytest.raises(InputError, match="not a GEDI granule"):
        read(tmp_path / "a.h5")
