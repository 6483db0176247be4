"""What the README's fetch costs, on stand-ins of the real size."""

import re
import time

import h5py
import numpy as np
import pandas as pd
import pytest

import canopy_bench
from canopy_bench.io.catalogues import gedi, remote_file
from canopy_bench.io.catalogues.earthdata import Login
from canopy_bench.io.catalogues.remote_file import RemoteFile
from canopy_bench.io.catalogues.web import open_web
from canopy_bench.workflows.fetching.place import place_of_box
from tests.bench.fetching import archive as made
from tests.bench.fetching import full_size
from tests.bench.fetching.conftest import pointed_at
from tests.bench.fetching.services import serving
from tests.benchmarks.test_fetch import BLOCK, again

BOX = (11.97, 47.62, 12.03, 47.66)
# The box lies where tiles of two UTM zones overlap.
TILES = {"west": made.Tile(32632, 699_960, 5_300_040, 30_720), "east": made.Tile(32633, 261_420, 5_300_040, 30_720)}
GRANULES, OPTICAL_PASSES, RADAR_PASSES = 16, 146, 120


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "archive").mkdir()
    yield tmp_path / "archive"
    for path in (tmp_path / "archive").glob("*.*"):
        path.unlink()


def granules(folder, count=GRANULES):
    return [full_size.granule(folder, 19_000 + number, made.L2A) for number in range(count)]


def plain_shots(file, bounds):
    """h5py on a file that fetches as it is read, 64 KiB or more at a time."""
    west, south, east, north = bounds
    with h5py.File(file.open()) as granule:
        for beam in (granule[name] for name in sorted(granule) if name.startswith("BEAM")):
            lon = beam[gedi.LON][:]
            rows = np.flatnonzero((lon >= west) & (lon <= east))
            lat = beam[gedi.LAT][rows[0] : rows[-1] + 1][rows - rows[0]]
            rows = rows[(lat >= south) & (lat <= north)]
            if len(rows):
                fields = ("shot_number", "delta_time", "degrade_flag", "sensitivity", "solar_elevation", "rh")
                read = {name: beam[name][rows[0] : rows[-1] + 1] for name in (*fields, "l2a_quality_flag_rel3")}
                yield from read["shot_number"][rows - rows[0]]


def test_gedi_against_one_read_after_another(benchmark, report, folder, tmp_path, monkeypatch):
    bounds = place_of_box(BOX).degrees

    def measured(read, store):
        services.reset()
        services.delay_s, start = 0.1, time.perf_counter()
        with open_web() as web:
            login, addresses = Login(web), [f"{services.front}/protected/{each.name}.h5" for each in services.granules]
            login.log_in(addresses)
            shots = read(web, [RemoteFile(web, login, address, store) for address in addresses])
        return shots, time.perf_counter() - start, len(services.asked), services.sent_bytes(r"\.h5") / 1e6

    def ours(web, files):
        return pd.concat(gedi.read_shots(web, files, gedi.L2A, bounds, 2022))["shot_number"].tolist()

    def plain(_, files):
        return [shot for file in files for shot in plain_shots(file, bounds)]

    items = [made.terrain(folder, "dem", 12, 48)]
    with serving(folder, items, granules(folder, 4)) as services, pointed_at(services, tmp_path):
        shots, seconds, requests, mb = benchmark.pedantic(measured, (ours, tmp_path / "ours"), rounds=1)
        monkeypatch.setattr(remote_file, "LEAST_BYTES", 2**16)
        monkeypatch.setattr(remote_file, "HEADER", remote_file.Span(0, 2**16))
        expected, plain_seconds, plain_requests, plain_mb = measured(plain, tmp_path / "plain")
    report(
        shots=len(shots),
        seconds=seconds,
        requests=requests,
        mb=mb,
        time_ratio=seconds / plain_seconds,
        requests_ratio=requests / plain_requests,
        bytes_ratio=mb / plain_mb,
    )
    assert shots == expected
    assert seconds <= plain_seconds / 4
    assert mb <= plain_mb / 3


def test_readme_example_against_its_dry_run(benchmark, report, folder, tmp_path):
    """A cloudless year, in which two orbits of Sentinel-2 and four of Sentinel-1 see the box."""
    optical = [made.optical(folder, side, tile, "", "04.00", block=BLOCK) for side, tile in TILES.items()]
    radar = [made.radar(folder, orbit, TILES["east"], "", orbit, block=BLOCK) for orbit in ("ascending", "descending")]
    items = [made.terrain(folder, f"dem{west}", west, 48, side=3600, block=1024) for west in (11, 12)]
    for day in pd.date_range("2022-01-01", "2022-12-31", OPTICAL_PASSES):
        items += [again(folder, tile, f"{day:%F}T10:00:00Z") for tile in optical]
    for number, day in enumerate(pd.date_range("2022-01-01", "2022-12-31", RADAR_PASSES)):
        items.append(again(folder, radar[number % 2], f"{day:%F}T17:00:00Z"))
    with serving(folder, items, granules(folder)) as services, pointed_at(services, tmp_path):
        request = {"bbox": BOX, "year": 2022, "catalog": services.front, "out": tmp_path / "site"}
        said_gb = float(re.search(r"about ([\d.]+) GB", canopy_bench.fetch(**request, dry_run=True))[1])
        services.reset()
        services.delay_s, start, cpu_start = 0.1, time.perf_counter(), time.process_time()
        benchmark.pedantic(canopy_bench.fetch, kwargs=request, rounds=1)
        sent_gb = services.sent_bytes("") / 1e9
    report(
        minutes=(time.perf_counter() - start) / 60,
        cpu_minutes=(time.process_time() - cpu_start) / 60,
        requests=len(services.asked),
        sent_gb=sent_gb,
        said_gb=said_gb,
        optical_gb=services.sent_bytes("_B|_SCL") / 1e9,
        radar_gb=services.sent_bytes("_v[vh]") / 1e9,
        gedi_gb=services.sent_bytes(r"\.h5") / 1e9,
    )
    assert 0.6 * said_gb <= sent_gb <= 1.1 * said_gb
