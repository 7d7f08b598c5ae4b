"""What this process uses of the machine."""

import resource
import sys
import time

from puffer.report.log import Log


class Usage:
    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def log(self) -> Log:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {
            "util/cpus": (time.process_time() - self._cpu) / (time.monotonic() - self._wall),
            "util/peak_memory_mb": peak * (1 if sys.platform == "darwin" else 1024) / 1e6,
        }
