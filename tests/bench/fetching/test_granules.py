"""Which GEDI granules are read, and how."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canopy_bench.io.catalogues import gedi
from canopy_bench.io.catalogues.remote_file import RemoteFile
from canopy_bench.io.catalogues.remote_hdf5 import read_hdf5
from canopy_bench.io.catalogues.signing import Signer
from canopy_bench.io.catalogues.web import CONNECTIONS, open_web
from canopy_bench.workflows.fetching.place import place_of_box
from tests.bench.fetching import archive as made
from tests.bench.fetching import full_size
from tests.bench.fetching.conftest import SMALL, pointed_at

OPTICAL_ONLY = ("--without", "sentinel-1", "--without", "dem")


def pinned(folder="site"):
    granules = json.loads(Path(folder, "manifest.json").read_text())["granules"]
    return [granule["id"] for of_year in granules.values() for granule in of_year]


def inside(shots, bounds):
    west, south, east, north = bounds
    return shots[shots["lon_lowestmode"].between(west, east) & shots["lat_lowestmode"].between(south, north)]


def opened(web, services, name, store):
    return RemoteFile(web, Signer(web, None, []), f"{services.store}/files/{name}", Path(store))


def test_when_nothing_is_pinned_then_version_3_is_fetched(undisturbed):
    assert {name[-4:] for name in pinned(undisturbed)} == {"V003"}


@pytest.mark.parametrize(("height", "collection"), [("rh98", made.L2A_V2), ("agbd", made.L4A_V2)])
def test_when_a_manifest_pins_version_2_then_it_rebuilds_with_that_versions_flags(
    fetch, services, undisturbed, height, collection
):
    old = next(each for each in services.granules if each.collection == collection and each.start > "2022")
    manifest = json.loads((undisturbed / "manifest.json").read_text())
    name = f"2022/gedi_{'l4a' if height == 'agbd' else 'l2a'}.parquet"
    manifest["granules"] = {name: [{"id": old.name, "address": f"{services.front}/protected/{old.name}.h5"}]}
    manifest["order"]["label_keys"]["height"] = height
    Path("theirs.json").write_text(json.dumps(manifest))
    assert fetch("--manifest", "theirs.json").status == 0
    assert not services.requests("/cmr/|V003")
    shots, expected = pd.read_parquet(f"site/{name}"), inside(old.shots, place_of_box(SMALL[1:]).degrees)
    flags = list(made.PRODUCTS[collection][1:])
    assert shots[["shot_number", *flags]].to_numpy().tolist() == expected[["shot_number", *flags]].to_numpy().tolist()
    if height == "rh98":
        assert "keeps to GEDI version 2" in fetch("--year", 2021, 2022).err
        assert {name[-4:] for name in pinned()} == {"V002"}


def test_when_granules_are_full_size_then_slivers_are_read_side_by_side(fetch, services, monkeypatch):
    granules = [full_size.granule(services.folder, orbit, made.L2A) for orbit in (22222, 22223)]
    monkeypatch.setattr(services, "granules", granules)
    services.delay_s = 0.05
    services.fail(r"\.tif", lambda _: None, times=float("inf"))  # Only the shots are wanted here.
    fetch(*OPTICAL_ONLY)
    expected = inside(pd.concat(each.shots for each in granules), place_of_box(SMALL[1:]).degrees)
    assert len(expected) > 20
    found = pd.read_parquet("site/2022/gedi_l2a.parquet")
    pd.testing.assert_frame_equal(found[expected.columns], expected.reset_index(drop=True))
    # All the longitudes of one granule are 10.7 MB.
    assert services.sent_bytes(r"\.h5") < 2 * 4e6
    assert len(services.requests("/protected/")) == 2
    assert 2 < max(asked.in_flight for asked in services.requests(r"\.h5")) <= CONNECTIONS
    for each in granules:
        (services.folder / f"{each.name}.h5").unlink()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    west=st.sampled_from([-179.99, -60.0, 0.05, 12.0, 179.4]),
    width=st.sampled_from([0.001, 0.05, 0.5]),
    crossings=st.lists(st.integers(-200, 12_000), min_size=3, max_size=3),
    fill=st.sampled_from([np.nan, -9999.0]),
    filled=st.sampled_from([0, 0.02, 0.6]),
)
def test_when_beams_start_anywhere_and_have_gaps_then_the_shots_are_those_of_a_whole_read(
    archive, west, width, crossings, fill, filled
):
    random, tables = np.random.default_rng(0), []
    with h5py.File(archive.folder / "beams.hdf", "w") as file:
        for number, crossing in enumerate(crossings):
            rows = np.arange(12_000)
            lon = (west + 0.00075 * (rows - crossing) + random.normal(0, 0.002, len(rows)) + 180) % 360 - 180
            lon[random.random(len(rows)) < filled] = fill
            fields = {gedi.LON: lon, gedi.LAT: random.uniform(0, 2, len(rows)), "shot_number": 10**5 * number + rows}
            for field in ("delta_time", "degrade_flag", "sensitivity", "solar_elevation"):
                fields[field] = np.zeros(len(rows), "u1")
            file.create_group(f"BEAM{number:04b}").update(fields)
            tables.append(pd.DataFrame(fields))
    bounds = (west, 0, west + width, 1)
    with tempfile.TemporaryDirectory() as store, pointed_at(archive, Path(store)), open_web() as web:
        file = opened(web, archive, "beams.hdf", store)
        found = gedi.read_shots(web, [file], gedi.Product("plain", {}, ()), bounds, 2018)
    expected = inside(pd.concat(tables), bounds)["shot_number"].tolist()
    assert [shot for table in found for shot in table["shot_number"]] == expected


def test_when_a_dataset_has_many_small_chunks_then_few_requests_read_it(services, tmp_path):
    values = np.random.default_rng(0).random((4000, 101))
    with h5py.File(services.folder / "chunks.hdf", "w") as file:
        file.create_dataset("rh", data=values, chunks=(32, 32), compression=1)  # As in version 1.
    with open_web() as web:
        found = read_hdf5(opened(web, services, "chunks.hdf", tmp_path), lambda file: file["rh"][:])
    np.testing.assert_array_equal(found, values)
    # It has 500 chunks. With HDF5 1.14, reading ahead spares fewer of their requests.
    assert len(services.requests("chunks")) <= (15 if h5py.version.hdf5_version_tuple >= (2,) else 125)
