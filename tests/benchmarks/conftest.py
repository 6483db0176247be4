"""Each benchmark measures its baseline in the same run, and reports and asserts the ratio."""

import pytest

REPORTED = []


@pytest.fixture
def report(benchmark, request):
    def report(**figures):
        benchmark.extra_info.update(figures)
        REPORTED.append(f"{request.node.name}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))

    return report


def pytest_terminal_summary(terminalreporter):
    for line in REPORTED:
        terminalreporter.write_line(line)
