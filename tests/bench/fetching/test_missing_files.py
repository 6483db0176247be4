"""Items and granules that a catalogue lists, and whose files its archive does not have."""

import json
import shutil
from pathlib import Path

import pytest

from tests.bench.fetching.conftest import files_of, with_json
from tests.bench.fetching.services import Reply

ALWAYS = float("inf")
TWO_WINDOWS = ("--bbox", 11.962, 47.632, 12.042, 47.642)


def remove(services, pattern, **when):
    services.fail(pattern, lambda _: Reply(404), times=ALWAYS, **when)


def recorded(folder="site"):
    return json.loads(Path(folder, "manifest.json").read_text()).get("missing")


def test_when_files_are_missing_then_the_task_is_as_if_they_were_never_listed_and_rebuilds_so(
    fetch, services, monkeypatch
):
    missing = {
        "2022/gedi_l2a.parquet": ["GEDI02_A_O18500_V003"],
        "dem.tif": ["dem-west"],
        "2022/s2_01.tif": ["jan20-east", "jan30-west"],
        "2022/s2_07.tif": ["jul04-east-new", "jul04-east-old"],
        "2022/s1.tif": ["up2-east"],
    }
    remove(services, "jan20-east_B04", after=1)  # Its header is there, and its blocks are not.
    remove(services, "O18500|dem-west|jan30-west_B8A|jul04.*SCL|up2-east_vh")
    ran = fetch(*TWO_WINDOWS)
    assert ran.status == 0, ran.err
    assert recorded() == missing
    dropped = [name for names in missing.values() for name in names]
    assert [name for name in dropped if name not in ran.err] == []

    services.reset()
    assert fetch("--manifest", "site/manifest.json", "--out", "copy").status == 0
    assert not services.requests("|".join(dropped))
    assert files_of(Path("copy")) == files_of(Path("site"))

    def unlisted(page):
        page["features"] = [feature for feature in page["features"] if feature["id"] not in dropped]
        page.pop("numberMatched", None)

    services.fail("/search", with_json(unlisted), times=ALWAYS)
    monkeypatch.setattr(services, "granules", [each for each in services.granules if each.name not in dropped])
    assert fetch(*TWO_WINDOWS, "--out", "unlisted/site").status == 0
    assert files_of(Path("unlisted/site")) | {"manifest.json": b""} == files_of(Path("site")) | {"manifest.json": b""}


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"/files/.*\.h5", ["gedi_l2a.parquet", "--labels"]),
        ("dem-", ["dem.tif", "--without dem"]),
        ("_SCL", ["Sentinel-2 in 2022", "--year"]),
        ("_vv", ["s1.tif", "--without sentinel-1"]),
    ],
)
def test_when_a_whole_layer_is_missing_then_it_is_an_error_and_a_later_fetch_asks_again(
    fetch, services, undisturbed, pattern, words
):
    remove(services, pattern)
    assert fetch().refused("missing from the archive (HTTP 404)", *words)
    assert not Path("site/task.toml").exists()
    services.reset()
    assert fetch().status == 0
    assert files_of(Path("site")) == files_of(undisturbed)


@pytest.mark.parametrize("service", ["/login/", "/token/"])
def test_when_the_404_is_from_a_login_or_signing_service_then_nothing_is_dropped(
    fetch, services, signed_store, service
):
    services.fail("jan10-east_B03", lambda _: Reply(403))  # A signature expires midway.
    remove(services, service, after=int(service == "/token/"))
    ran = fetch()
    assert ran.refused(service, "HTTP 404"), ran.err
    assert not recorded()


def test_when_a_rebuild_lacks_a_file_then_it_says_that_it_differs_and_the_two_are_not_mixed(
    fetch, services, undisturbed
):
    remove(services, "up2-east")
    ran = fetch("--manifest", undisturbed / "manifest.json")
    assert (ran.status, recorded()) == (0, {"2022/s1.tif": ["up2-east"]})
    assert "differs from any copy" in ran.err
    shutil.copytree(undisturbed, "whole")
    assert fetch("--manifest", "site/manifest.json", "--out", "whole").refused("made from other items")
