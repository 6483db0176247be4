"""The one place that reads users' CSV, TSV and Parquet tables, a batch at a time."""

from canopy_bench.io.tables.in_memory import arrow_table, frame_table
from canopy_bench.io.tables.opening import open_table
from canopy_bench.io.tables.table import Table

__all__ = ["Table", "arrow_table", "frame_table", "open_table"]
