"""What each extra brings, and what `make gpu-check` needs. `.ci/light_install.py` tries a real install with none."""

import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from canopy_bench.core.errors import EXTRAS, as_input_errors
from tests.conftest import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def without(modules, program, *arguments, cwd):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({list(modules)}))\n"
    return subprocess.run([sys.executable, "-c", hiding + program, *arguments], cwd=cwd, capture_output=True, text=True)


def test_when_an_extra_names_a_package_then_its_absence_is_told_as_that_extras():
    providers = metadata.packages_distributions()
    for extra, modules in EXTRAS.items():
        known = {canonicalize_name(name) for module in modules for name in providers[module]}
        assert {Requirement(line).name for line in PROJECT["optional-dependencies"][extra]} <= {*known, "canopy-bench"}


def test_when_the_pins_are_read_then_every_dependency_has_one_within_its_range():
    pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    lines = PROJECT["dependencies"] + [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    for needed in map(Requirement, lines):
        pinned = [version for name, version in pins if name == needed.name]
        assert needed.name == "canopy-bench" or (pinned and all(version in needed.specifier for version in pinned))


def test_when_the_forests_library_is_missing_then_nothing_is_trained_first(site, tmp_path, private_cache):
    program = "from canopy_bench.cli import main; sys.exit(main(sys.argv[1:]))"
    ran = without(["sklearn"], program, "run", "--task", site, "--head", "point", cwd=tmp_path)
    assert (ran.returncode, 'pip install ".[train]"' in ran.stderr, "Running on" in ran.stderr) == (2, True, False)


def test_when_python_lacks_an_extra_then_it_raises_an_input_error_that_names_it(tmp_path):
    program = """import canopy_bench, json
messages = []
for call in (canopy_bench.run, lambda: canopy_bench.fetch(out="site"), lambda: canopy_bench.split("neon")):
    try:
        call()
    except canopy_bench.InputError as error:
        messages.append(str(error))
print(json.dumps(messages))"""
    ran = without([module for modules in EXTRAS.values() for module in modules], program, cwd=tmp_path)
    assert [message.split("`")[1] for message in json.loads(ran.stdout)] == ["train", "fetch", "geo"]


def test_when_a_module_of_no_extra_is_missing_then_no_extra_is_blamed():
    with pytest.raises(ModuleNotFoundError), as_input_errors():
        import no_such_module  # noqa: F401


def test_when_a_gpu_host_lacks_several_things_then_all_are_listed_at_once(tmp_path):
    (info := tmp_path / "numpy-1.26.4.dist-info").mkdir()
    (info / "METADATA").write_text("Name: numpy\nVersion: 1.26.4\n")
    command = [sys.executable, "-S", ROOT / ".ci" / "gpu_ready.py"]
    ran = subprocess.run(command, env={"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert (ran.returncode, "(1.26.4 is installed)" in ran.stderr) == (1, True)
    listed = set(re.findall(r"([\w-]+)>=", ran.stderr))
    assert {"numpy", "pandas", "torch", "nvidia-ml-py", "pytest"} <= listed
    assert not {"rasterio", "pyproj", "shapely", "h5py", "timm", "scikit-learn"} & listed


def test_when_a_host_has_no_geospatial_library_then_the_cuda_tests_are_collected():
    absent = {*EXTRAS["geo"], *EXTRAS["fetch"], "sklearn", "timm"} - {"cloudpickle", "joblib", "pandas"}
    program = "import pytest; sys.exit(pytest.main(['--collect-only', '-q', 'tests/bench/neural/test_cuda.py']))"
    ran = without(absent, program, cwd=ROOT)
    assert ran.returncode == 0, ran.stdout
