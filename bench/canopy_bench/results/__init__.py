"""This package reads and writes results. docs/architecture.md describes their records and folders."""

from canopy_bench.results.folder import Result, find_results, load_result
from canopy_bench.results.record import Record

__all__ = ["Record", "Result", "find_results", "load_result"]
