import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fault_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    subprocess.run([sys.executable, Path(__file__).with_name("make.py"), folder], check=True)
    return folder


@pytest.fixture
def case(fault_cases, bench, tmp_path):
    """Copies the files of a case into the folder in which `bench` runs."""
    return lambda name: shutil.copytree(fault_cases / name, tmp_path, dirs_exist_ok=True)
