"""Services that page, refuse, fail or hang up, and a fetch that is killed."""

import logging
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
import rasterio

import canopy_bench
from canopy_bench.io.catalogues.remote_rasters import Centres, remote_rasters
from canopy_bench.io.catalogues.signing import Signer
from canopy_bench.io.catalogues.web import open_web
from tests.bench.fetching.conftest import SMALL, files_of, with_json
from tests.bench.fetching.services import KEY, TOKEN, Reply, json_reply

ENDPOINTS = ("^/$", "/search", "/cmr/", "/login/", "/protected/", "/token/", "jan10-east_B04", "up2")
FAILURES = {
    "429": lambda _: Reply(429, headers={"Retry-After": "0"}),
    "503": lambda _: Reply(503),
    "cut": lambda reply: reply._replace(is_cut=True) if reply.body else None,
    "silent": lambda _: None,
}


def same_as(undisturbed):
    return files_of(Path("site")) == files_of(undisturbed)


def has_only_whole_files(undisturbed):
    """And no task that could be run on them."""
    left, right = files_of(Path("site")), files_of(undisturbed)
    return "task.toml" not in left and all(left[name] == right[name] for name in left.keys() - {"manifest.json"})


def test_when_replies_come_in_small_pages_then_the_files_are_the_same(fetch, services, undisturbed, monkeypatch):
    monkeypatch.setattr("canopy_bench.io.catalogues.stac.PAGE_SIZE", 2)
    monkeypatch.setattr("canopy_bench.io.catalogues.earthdata.PAGE_SIZE", 1)

    def emptied(page):
        page["features"] = []
        next(link for link in page["links"] if link["rel"] == "next")["body"]["skip"] -= 2

    empty_page = services.fail("/search", with_json(emptied), after=1)
    timed_out = json_reply({"hits": 0, "items": []}, {"CMR-Time-Out": "true"})
    services.fail("/cmr/", lambda _: timed_out)
    assert fetch().status == 0
    assert (empty_page.struck, len(services.requests("/search")), len(services.requests("/cmr/"))) == (1, 10, 4)
    assert same_as(undisturbed)


@pytest.mark.parametrize(
    ("pattern", "change", "after", "words"),
    [
        ("/search", lambda page: page.update(features=[]), 0, ["no sentinel-2-l2a of 2022", "longitude comes first"]),
        ("/search", lambda page: page.update(features=[]), 1, ["no sentinel-1-rtc", "--without sentinel-1"]),
        ("/search", lambda page: page.update(features=[]), 2, ["no cop-dem-glo-30", "--without dem"]),
        ("/search", lambda page: page.update(numberMatched=9), 0, ["7 of the 9 items"]),
        ("/search", lambda page: page.clear(), 0, ["not a STAC API"]),
        ("^/$", lambda page: page.clear(), 0, ["not a STAC API"]),
        ("^/$", lambda page: page.pop("conformsTo"), 0, ["not a STAC API"]),
        ("/search", lambda page: page["features"][0]["assets"].pop("B8A"), 0, ["has no 'B8A'"]),
        ("/search", lambda page: page["features"][0]["properties"].pop("s2:processing_baseline"), 0, ["baseline"]),
        ("/cmr/", lambda page: page.update(hits=5), 0, ["3 of the 5 granules"]),
    ],
)
def test_when_a_search_is_empty_or_short_then_nothing_is_fetched(fetch, services, pattern, change, after, words):
    services.fail(pattern, with_json(change), after=after, times=2)
    assert fetch().refused(*words)
    assert not services.requests("/files/")
    assert not Path("site").exists()


@pytest.mark.parametrize("failure", FAILURES)
def test_when_every_service_fails_twice_then_the_files_are_the_same(
    fetch, services, signed_store, undisturbed, failure
):
    faults = [services.fail(pattern, FAILURES[failure], times=2) for pattern in ENDPOINTS]
    for past_its_header in ("jan30-west_B02", "/files/.*O18500"):
        faults.append(services.fail(past_its_header, FAILURES[failure], after=2, times=2))
    ran = fetch()
    assert ran.status == 0, ran.err
    assert [fault.struck for fault in faults] == [2] * len(faults)
    assert same_as(undisturbed)
    assert "SECRET" not in ran.err


def test_when_a_service_asks_for_a_pause_then_it_gets_it_or_the_user_is_told(fetch, services):
    services.fail("/cmr/", lambda _: Reply(429, headers={"Retry-After": "1"}))
    assert fetch("--dry-run").status == 0
    refused, repeated = services.requests("/cmr/")
    assert repeated.time - refused.time >= 1
    services.fail("/cmr/", lambda _: Reply(503, headers={"Retry-After": "7200"}))
    assert fetch().refused("pause of 120 minutes")


@pytest.mark.parametrize(
    ("pattern", "after", "change", "words"),
    [
        ("O19900.*h5", 3, FAILURES["503"], ["failed 4 times", "HTTP 503", "same command"]),
        ("jan30-west_B02", 1, FAILURES["cut"], ["failed 4 times", "cut off"]),
        ("O18500.*h5", 2, lambda reply: reply._replace(body=bytes(len(reply.body))), ["V003.h5 is damaged"]),
        ("O18500.*h5", 4, lambda reply: reply._replace(headers={**reply.headers, "ETag": "2"}), ["changed on its"]),
        ("jan10-east_B03", 1, lambda _: Reply(403), ["HTTP 403", "PC_SDK_SUBSCRIPTION_KEY"]),
        ("jan10-east_B08", 1, lambda reply: reply._replace(body=bytes(len(reply.body))), ["B08.tif is damaged"]),
        ("dem-east", 0, lambda reply: Reply(200, reply.body), ["range requests"]),
        ("dem-east", 1, lambda reply: reply._replace(headers={**reply.headers, "ETag": "2"}), ["changed on its"]),
    ],
)
def test_when_a_file_stays_unreadable_then_it_is_an_error_and_later_the_files_are_the_same(
    fetch, services, signed_store, undisturbed, pattern, after, change, words
):
    services.fail(f"/files/.*{pattern}", change, after=after, times=float("inf"))
    ran = fetch()
    assert ran.refused(*words), ran.err
    assert "SECRET" not in ran.err
    assert has_only_whole_files(undisturbed)
    services.faults.clear()
    assert fetch().status == 0
    assert same_as(undisturbed)


@pytest.mark.parametrize("after", [1, 2], ids=["tags", "offsets"])
def test_when_a_read_of_gdals_own_fails_then_that_is_the_error(services, tmp_path, after):
    """GDAL passes over a tag that it cannot read, such as nodata. Here tags and offsets lie beyond the header."""
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0), "dtype": "uint8", "nodata": 0}
    with rasterio.open(services.folder / "strips.tif", "w", "GTiff", 4, 9000, 1, blockysize=1, **profile) as raster:
        raster.write(np.full((1, 9000, 4), 7, np.uint8))
    address, centres = (
        f"{services.store}/files/strips.tif",
        Centres("EPSG:32633", np.array([[5]]), np.array([[-45_005]])),
    )

    def middle_row():
        with open_web() as web, remote_rasters(web, Signer(web, None, []), tmp_path) as rasters:
            rasters.download([address], centres)
            return rasters.nearest(address, centres)

    services.fail("strips", FAILURES["503"], after=after, times=4)
    with pytest.raises(canopy_bench.InputError, match="HTTP 503"):
        middle_row()
    assert middle_row() == 7


def test_when_signing_is_refused_then_that_is_said_before_any_download(fetch, services, signed_store):
    services.fail("/token/", lambda _: Reply(403))
    assert fetch().refused("HTTP 403", "PC_SDK_SUBSCRIPTION_KEY")
    assert not services.requests("/files/")


def test_when_signatures_expire_midway_then_they_are_renewed(fetch, services, signed_store, undisturbed):
    def expired(reply):
        services.signatures.clear()
        return reply

    services.fail(r"/files/.*\.h5", expired, after=2)
    services.fail("jan20-east_B03", expired)
    assert fetch().status == 0
    assert {Path(asked.path).suffix for asked in services.asked if asked.status == 403} == {".h5", ".tif"}
    assert len(services.requests("/token/")) == 3
    assert same_as(undisturbed)


def test_when_a_signature_is_revoked_before_its_first_use_then_another_is_taken(fetch, services, undisturbed):
    def revoked(reply):
        services.signatures.clear()
        return reply

    services.fail("/protected/", revoked)
    assert fetch().status == 0
    assert any(asked.status == 403 for asked in services.requests(r"/files/.*\.h5"))
    assert same_as(undisturbed)


def test_when_the_catalogue_signs_its_own_addresses_then_no_signature_is_kept(fetch, services, undisturbed):
    def signed(page):
        for asset in (asset for feature in page["features"] for asset in feature["assets"].values()):
            asset["href"] += f"?{services.new_signature()}"

    services.needs_signature = True
    services.fail("/search", with_json(signed), times=float("inf"))
    assert fetch().status == 0
    files = files_of(Path("site"))
    assert b"SECRET" not in files.pop("manifest.json")
    assert files.items() < files_of(undisturbed).items()


def test_when_everything_is_logged_and_a_fetch_fails_then_no_secret_is_in_any_file_log_or_error(
    services, signed_store, tmp_path, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    for pattern in ENDPOINTS:
        services.fail(pattern, FAILURES["silent"])
    services.fail("jul04-east-new_B04", FAILURES["silent"], times=float("inf"))
    catalogue = services.front.replace("//", "//me:SECRET-1@") + "/?key=SECRET-2"
    with pytest.raises(canopy_bench.InputError, match="no connection") as raised:
        canopy_bench.fetch(bbox=SMALL[1:], year=2022, out=tmp_path / "site", catalog=catalogue)
    assert "GET /files/jan10-east_B04.tif" in caplog.text
    said = [caplog.text, *capfd.readouterr(), *traceback.format_exception(raised.value)]
    assert not [line for text in said for line in text.splitlines() if "SECRET" in line]
    for path in tmp_path.rglob("*"):
        assert "SECRET" not in path.name
        assert path.is_dir() or b"SECRET" not in path.read_bytes()
    assert {asked.headers["User-Agent"] for asked in services.asked} == {"canopy-bench"}
    assert {asked.path.split("/")[1] for asked in services.asked if TOKEN in str(asked.headers)} == {"protected"}
    assert {asked.path.split("/")[1] for asked in services.asked if KEY in str(asked.headers)} == {"token"}


def test_when_a_fetch_is_killed_then_the_next_goes_on_from_its_downloads(fetch, services, undisturbed):
    reached, killed = threading.Event(), threading.Event()

    def hang(_):
        reached.set()
        killed.wait(60)

    services.fail("jul04-east-old_B04", hang, after=1)
    options = [*SMALL, "--year", 2022, "--catalog", services.front, "--out", "site"]
    with subprocess.Popen([sys.executable, "-m", "canopy_bench", "fetch", *map(str, options)]) as process:
        reached.wait(120)
        process.kill()
    killed.set()
    assert reached.is_set()
    assert has_only_whole_files(undisturbed)
    services.reset()
    assert fetch().status == 0
    assert same_as(undisturbed)
    assert not services.requests("/search|/cmr/|h5|dem|jan|SCL")
    assert not Path("site/.canopy-bench/fetch").exists()


def test_when_a_fetch_is_repeated_then_no_service_is_asked(fetch, services, undisturbed, monkeypatch):
    assert fetch().status == 0
    services.reset()
    monkeypatch.delenv("EARTHDATA_PASSWORD")
    assert "nothing to download" in fetch().err
    assert services.asked == []
    assert same_as(undisturbed)
