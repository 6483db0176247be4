"""The rules for the values of labels, prediction tables and maps: drop the known fills, and ask about what is open."""

from canopy_bench.io.values.encoding import Encoding, Settings, Tags
from canopy_bench.io.values.fills import is_fill
from canopy_bench.io.values.reader import ValueReader
from canopy_bench.io.values.target import Target

__all__ = ["Encoding", "Settings", "Tags", "Target", "ValueReader", "is_fill"]
