"""A timing records its processor. Nothing here names the machine or its user."""

import os
import platform
import re
from pathlib import Path
from typing import Any


def describe_host() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpu = named[1] if named else platform.processor() or platform.machine()
    return {"cpu": cpu, "cores": cores, "system": f"{platform.system()} {platform.machine()}"}
