"""Each benchmark measures its baseline in the same run, and reports and asserts the ratio."""

import os
import shutil

import pytest

REPORTED = []
del os.environ["LOKY_MAX_CPU_COUNT"]  # Unlike a test, a benchmark has the machine to itself.


@pytest.fixture
def report(benchmark, request):
    def report(**figures):
        benchmark.extra_info.update(figures)
        REPORTED.append(f"{request.node.name}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))

    return report


@pytest.fixture
def scratch(tmp_path, monkeypatch, private_cache):
    """These files are gigabytes, so they do not outlive their benchmark."""
    (tmp_path / "large").mkdir()
    monkeypatch.chdir(tmp_path / "large")
    yield
    shutil.rmtree(tmp_path / "large")
    shutil.rmtree(private_cache)


def pytest_terminal_summary(terminalreporter):
    for line in REPORTED:
        terminalreporter.write_line(line)
