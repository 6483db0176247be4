import abc
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.methods.base import GivenPlugin
from canopy_bench.methods.neural.plugins import find_head
from canopy_bench.methods.neural.stored import stored_component
from tests.sites import code_blocks, values

HEAD, BACKBONE = code_blocks("plugins.md", "python")[:2]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A package with entry points, laid out as pip would."""

    def install(name, source, **entries):
        (info := tmp_path / "packages" / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        lines = "".join(f"{entry} = {name}:{target}\n" for entry, target in entries.items())
        (info / "entry_points.txt").write_text(f"[canopy_bench.heads]\n{lines}")
        (info.parent / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.delitem(sys.modules, name, raising=False)

    return install


def test_when_the_documented_head_and_backbone_are_files_then_they_take_part_in_everything(bench, site):
    assert len(HEAD.splitlines()) <= 32
    Path("heads.py").write_text(HEAD + "\nprint('noise from a plugin')")
    Path("net.py").write_text(BACKBONE)
    plugins = ("--head", "./heads.py:Laplace", "--backbone", "./net.py:Flat")
    assert bench("heads", "--check", "./heads.py:Laplace").status == 0
    options = ("--head-option", "least_scale=0.02", "--backbone-option", "width=8", "--epochs", 12, "--head-epochs", 40)
    records = bench("run", "--task", site, *plugins, *options, "--learning-rate", 0.02, "--json").records
    record = records["Laplace+shift+Flat+conformal"]
    assert record["settings"]["head"]["options"] == {"least_scale": 0.02}
    assert values(record)["skill"] > 0.3
    assert record["cost"]["head"]["params"] == 18
    assert bench("check", "results/site", "--baseline", "results/site").status == 0
    assert "Laplace+shift+Flat" in Path("results/site/report/README.md").read_text()
    mapping = ("predict", "results/site/Laplace+Flat", "--task", site, "--out", "map.tif")
    assert bench(*mapping).refused("is a plugin", "./net.py:Flat")
    assert bench(*mapping, *plugins).status == 0
    Path("net.py").write_text(BACKBONE + "\n# changed")
    assert bench(*mapping, *plugins).refused("not the code")


def test_when_a_plugin_file_is_profiled_then_each_process_finds_it(bench):
    Path("mine.py").write_text(HEAD)
    ran = bench("profile", "--head", "./mine.py:Laplace", "--shape", "3x2x16x16", "--seconds", 0, "--json")
    frozen, full = (record["cost"] for record in json.loads(ran.out))
    assert (frozen["head"]["params"], frozen["head"]["macs"]) == (66, 2 * 32 * 16 * 16)
    assert frozen["flops"] == 2 * frozen["macs"]
    memory = "training_host_mib" if frozen["training_host_mib"] else "training_vram_mib"
    assert full[memory] > frozen[memory] + 8 * full["params"] / 2**20


def test_when_packages_bring_heads_then_a_broken_one_is_named_and_the_others_go_on(bench, site, quick, install):
    install("good_heads", HEAD, laplace="Laplace", quantile="Laplace")
    install("bad_heads", "import missing_library", bad="Bad")
    listed = bench("heads")
    assert (listed.status, "laplace" in listed.out) == (0, True)
    assert "bad is broken: ModuleNotFoundError" in listed.err
    assert "'quantile' is taken" in listed.err
    ran = bench("run", "--task", site, "--head", "bad", "--head", "laplace", "--no-shift", "--json")
    assert (ran.status, "bad is broken" in ran.err) == (2, True)
    assert "laplace" in [record["name"] for record in json.loads(ran.out)]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("def loss(self, p, y): return super().loss(p, y).mean()", "unreduced"),
        ("def loss(self, p, y): return super().loss(p, y) if len(y) > 1000 else 1 / 0", "ZeroDivisionError"),
        ("def loss(self, p, y): return super().loss(p, y) * float('nan')", "diverged"),
        ("def quantiles(self, p, t): return super().quantiles(p, t) if len(p) > 1000 else 1 / 0", "ZeroDivisionError"),
        ("def start_from(self, layer): 1 / 0", "ZeroDivisionError"),
    ],
)
def test_when_a_plugin_fails_at_any_stage_then_the_other_heads_finish(bench, site, quick, fault, words):
    Path("mine.py").write_text(f"{HEAD}\n\nclass Faulty(Laplace):\n    {fault}\n")
    ran = bench(
        "run", "--task", site, "--head", "./mine.py:Faulty", "--head", "point", "--no-shift", "--no-forest", "--json"
    )
    assert (ran.status, "Faulty" in ran.err, words in ran.err) == (2, True, True)
    assert [record["name"] for record in json.loads(ran.out)] == ["point", "point+conformal", "climatology"]


def test_when_a_file_that_an_option_names_changes_then_the_cache_key_does(tmp_path):
    (tmp_path / "mine.py").write_text(HEAD.replace("least_scale=0.01", "least_scale=0.01, table=''"))
    (table := tmp_path / "table.txt").write_text("1")
    head = find_head(f"{tmp_path}/mine.py:Laplace").with_options({"table": str(table)})
    before = head.describe()
    table.write_text("2")
    assert head.describe() != before


def test_when_a_module_that_a_plugin_imports_changes_then_its_cache_key_does(tmp_path):
    (tmp_path / "own_constants.py").write_text("FACTOR = 1")
    (tmp_path / "mine.py").write_text(f"{HEAD}\n\ndef later():\n    from own_constants import FACTOR\n")
    head = find_head(f"{tmp_path}/mine.py:Laplace")
    before = head.describe()
    (tmp_path / "own_constants.py").write_text("FACTOR = 2")
    assert head.describe() != before


def test_when_python_is_another_version_then_a_plugins_digest_is_the_same(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(HEAD)
    head = find_head(f"{tmp_path}/mine.py:Laplace")
    before = head.describe()
    (tmp_path / "newer.py").write_text("class ABC: ...")
    monkeypatch.setattr(abc, "__file__", str(tmp_path / "newer.py"))
    assert head.describe() == before


def test_when_an_earlier_release_stored_a_plugins_digest_then_only_the_same_code_is_taken(tmp_path):
    (file := tmp_path / "mine.py").write_text(HEAD)
    code = digest(sorted([file_digest(file), file_digest(Path(abc.__file__))]))
    stored = {"name": "Laplace", "spec": "mine.py:Laplace", "options": {}, "code": code, "files": {}}
    record, given = SimpleNamespace(settings={"head": stored}), {"head": GivenPlugin(f"{file}:Laplace")}
    assert stored_component(record, "head", given).name == "Laplace"
    file.write_text(HEAD + "\n# changed")
    with pytest.raises(InputError, match="not the code"):
        stored_component(record, "head", given)
