"""What this process uses of the machine."""

import re
import resource
import sys
import time
from pathlib import Path

from puffer.report.log import Log


def peak_memory_mb() -> float:
    try:  # getrusage's peak starts at that of the process that launched this one
        status = Path("/proc/self/status").read_bytes()
        return int(re.findall(rb"VmHWM:\s*(\d+)", status)[0]) * 1024e-6
    except (OSError, IndexError):
        unit = 1e-6 if sys.platform == "darwin" else 1024e-6
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class Usage:
    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def log(self) -> Log:
        cpus = (time.process_time() - self._cpu) / (time.monotonic() - self._wall)
        return {"util/cpus": cpus, "util/peak_memory_mb": peak_memory_mb()}
