"""With this variable set nothing is downloaded, so no test, and no process that one starts, can reach the network."""

import os
from pathlib import Path

_NO_DATA = Path(__file__).parent / "no-test-data"
os.environ["CANOPY_BENCH_DATA"] = os.environ.get("CANOPY_BENCH_TEST_DATA") or str(_NO_DATA)
