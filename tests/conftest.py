import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from canopy_bench.cli import main
from canopy_bench.results.record import Cost

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
_GIVEN_DATA = os.environ.get("CANOPY_BENCH_TEST_DATA") or os.environ.get("CANOPY_BENCH_DATA")
REAL_DATA = Path(_GIVEN_DATA or ROOT.parent / "shared" / "data")
# With this set nothing is downloaded, so no test, and no process that one starts, can reach the network.
os.environ["CANOPY_BENCH_DATA"] = str(REAL_DATA)
# The tests already share the cores, so none starts workers unless it asks with --jobs.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(folder))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    return folder


@pytest.fixture(scope="session", autouse=True)
def single_splits():
    """Folds train nine networks for one, so small tasks take them only in the tests that are about that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("canopy_bench.tasks.loading.FEWEST_TEST_BLOCKS", 0)
        yield patch


@pytest.fixture(scope="session")
def cases():
    return ROOT / "tests" / "cases"


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("real satellite and GEDI files are not distributed: set CANOPY_BENCH_DATA")
    return REAL_DATA


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        assert self.status == 0, self.err
        return {record["name"]: record for record in json.loads(self.out)}

    def refused(self, *words):
        """Exit status 2, nothing on standard output, and one message with all these words."""
        message = self.err.partition("error: ")[2]
        return self.status == 2 and not self.out and "error: " not in message and all(w in message for w in words)


def call_bench(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Ran(status, out.getvalue(), err.getvalue())


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """The command, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return call_bench


@pytest.fixture
def quick(monkeypatch):
    """Runs without their slowest parts, for tests of something else."""
    monkeypatch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
    monkeypatch.setattr("canopy_bench.methods.neural.cost.profiler.Profiler.cost", lambda *_: Cost())
    monkeypatch.setattr("canopy_bench.methods.forest.method._patch_cost", lambda *_: Cost())
    monkeypatch.setattr("canopy_bench.methods.forest.trees.TREES", 10)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    # Imported here, since `make gpu-check` runs on hosts that have no geospatial library.
    from tests.sites import write_site

    return write_site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, site):
    """A whole run of two heads on the small site: its folder and its terminal output. Do not change it."""
    out = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANOPY_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        heads = ("--head", "quantile", "--head", "point")
        ran = call_bench("run", *heads, "--task", site, "--epochs", 25, "--head-epochs", 15, "--out", out)
    assert ran.status == 0, ran.err
    return out, ran.out
