"""The one rule for the values of labels, prediction tables and maps. Imagery has the same fills.

Known fills and declared nodata become NaN, and are counted. What cannot be the target stops the command.
"""

from canopy_bench.io.values.comparison import UnitComparison
from canopy_bench.io.values.encoding import SD_SETTINGS, Encoding, Settings
from canopy_bench.io.values.fills import is_fill
from canopy_bench.io.values.reader import ValueReader
from canopy_bench.io.values.target import Target

__all__ = ["SD_SETTINGS", "Encoding", "Settings", "Target", "UnitComparison", "ValueReader", "is_fill"]
