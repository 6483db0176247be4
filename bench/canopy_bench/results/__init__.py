"""Results: their records, and the folders that hold them. docs/architecture.md describes both."""

from canopy_bench.results.folder import find_results, load_result
from canopy_bench.results.record import Record
from canopy_bench.results.result import Result

__all__ = ["Record", "Result", "find_results", "load_result"]
