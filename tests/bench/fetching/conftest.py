import json
import socket
from contextlib import contextmanager

import pytest

from tests.bench.fetching.archive import write_archive
from tests.bench.fetching.services import serving
from tests.conftest import call_bench

# 1.5 x 1.1 km, on both tiles and in both zones.
SMALL = ("--bbox", 11.991, 47.635, 12.011, 47.645)


@contextmanager
def pointed_at(services, home):
    """Every service is on loopback, nothing is waited for, and looking up any other host fails the test."""
    looked_up = socket.getaddrinfo

    def on_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"{host} is not loopback")
        return looked_up(host, *arguments, **options)

    services.reset()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in services.environment(home).items():
            patch.setenv(name, value)
        patch.setattr(socket, "getaddrinfo", on_loopback)
        patch.setattr("canopy_bench.io.catalogues.web.PAUSES_S", (0, 0, 0))
        yield services


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    with serving(folder, *write_archive(folder)) as services:
        yield services


@pytest.fixture
def services(archive, tmp_path):
    with pointed_at(archive, tmp_path):
        yield archive


@pytest.fixture
def fetch(services, bench):
    """`bench fetch` of the small box in 2022 into `site`, unless the options say otherwise."""

    def fetch(*options):
        place = () if {"--bbox", "--areas", "--manifest"} & set(options) else SMALL
        year = () if {"--year", "--manifest"} & set(options) else ("--year", 2022)
        out = () if "--out" in options else ("--out", "site")
        catalogue = () if "--catalog" in options else ("--catalog", services.front)
        return bench("fetch", *catalogue, *out, *place, *year, *options)

    return fetch


@pytest.fixture(scope="session")
def undisturbed(archive, tmp_path_factory):
    """The folder that the `fetch` fixture makes when nothing goes wrong. Do not change it."""
    site = tmp_path_factory.mktemp("undisturbed") / "site"
    with pointed_at(archive, site.parent):
        ran = call_bench("fetch", *SMALL, "--year", 2022, "--catalog", archive.front, "--out", site)
    assert ran.status == 0, ran.err
    return site


@pytest.fixture
def signed_store(services, monkeypatch):
    """The store wants signatures, and passes for Azure's."""
    monkeypatch.setattr("planetary_computer.sas.BLOB_STORAGE_DOMAIN", services.store.removeprefix("http://"))
    services.needs_signature = True


def files_of(folder):
    """What a user sees there."""
    paths = [path for path in folder.rglob("*") if path.is_file() and ".canopy-bench" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def with_json(change):
    """A fault that changes a JSON reply in place."""

    def changed(reply):
        content = json.loads(reply.body)
        change(content)
        return reply._replace(body=json.dumps(content).encode())

    return changed
