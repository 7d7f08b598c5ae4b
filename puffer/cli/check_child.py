"""The process in which `puffer check` runs an env. It may die, so it says first what it tries."""

import ctypes
import faulthandler
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from puffer._core.bindings import address_of
from puffer.cli.bench import stepping_speed
from puffer.cli.check import PRELOAD, RESULT_PREFIX
from puffer.config.entries import Entry
from puffer.envs.compiled.contract import ClassContract
from puffer.envs.vector.contract import SHORT_LIMIT, Contract, NotApplicable, Remark
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.native import NativeEnvs
from puffer.errors import BadInput, RunFailed
from puffer.report import formats
from puffer.settings import resolve
from puffer.store.run_folder import RUNS, RunFolder

HEARTBEAT_SECONDS = 0.1
COMPILING_SECONDS = 600
SPEED_SECONDS = 0.5
SPEED_AGENTS = 4096


def say(check: str, status: str, detail: str = "", **more: float) -> None:
    result = {"check": check, "status": status, "detail": detail, **more}
    print(RESULT_PREFIX + json.dumps(result), flush=True)


def poison_margins(envs: NativeEnvs) -> None:
    """The rows lie inside larger allocations, whose slack ASan would otherwise allow."""
    poison = getattr(ctypes.CDLL(None), "__asan_poison_memory_region", None)
    for array in envs.rows if poison else ():
        whole: Any = array.base
        (first, end), (outer_first, outer_end) = bounds(array), bounds(whole)
        for start, stop in ((outer_first, first), (end, outer_end)) if array.size else ():
            poison(ctypes.c_void_p(start), ctypes.c_size_t(stop - start))  # type: ignore[misc]
    KEPT.append(envs.rows)


KEPT: list[object] = []  # numpy would hand small freed arrays out again, poison and all


def bounds(array: np.ndarray) -> tuple[int, int]:
    start = address_of(array)
    return start, start + array.nbytes


def run(job: dict[str, Any]) -> None:
    due = 0.0

    def heartbeat(extra: float = 0) -> None:
        """Setting the alarm starts a thread, which is slow under ASan. It uses no signal."""
        nonlocal due
        if extra or time.monotonic() >= due:
            due = time.monotonic() + (0 if extra else HEARTBEAT_SECONDS)
            faulthandler.dump_traceback_later(job["timeout"] + extra + HEARTBEAT_SECONDS, exit=True)

    os.environ.pop(PRELOAD, None)
    heartbeat(10)
    settings = [Entry(*each) for each in job["settings"]]
    config = resolve(
        job["env"],
        job["config"] and Path(job["config"]),
        settings,
        spare_cache=RunFolder(RUNS).cache,
    )
    is_native = isinstance(config.definition, EnvLibrary)
    is_class = isinstance(env := config.definition, EnvLibrary) and env.source.is_class
    if isinstance(env, EnvLibrary) and is_class:
        heartbeat(COMPILING_SECONDS)
        for limit in {}, {"max_steps": SHORT_LIMIT}:
            env.configure(config.env | limit)
    if job["times"]:
        say("speed", "running")
        heartbeat(100 * job["timeout"])
        one_thread = config.with_settings({"vec.num_threads": 1})
        agents = SPEED_AGENTS if is_native else config.vec.total_agents
        speed = stepping_speed(one_thread, agents, SPEED_SECONDS)
        say("speed", "ok", f"{formats.count(speed)} steps a second on one thread", sps=speed)
        return
    if isinstance(env, EnvLibrary) and is_class:
        checks = ClassContract(env, config.env, heartbeat).checks()
    elif isinstance(config.definition, EnvLibrary):
        parameters = config.definition.located(config.env)
        checks = Contract(EnvLibrary(job["binary"]), parameters, heartbeat, poison_margins).checks()
    else:
        from puffer.envs.python.contract import PythonContract

        checks = PythonContract(config, heartbeat).checks()
    for name, check in checks.items():
        say(name, "running")
        try:
            problem = check()
            say(name, "FAILED" if problem else "ok", problem or "")
        except NotApplicable as reason:
            say(name, "skipped", str(reason))
        except Remark as remark:
            say(name, "WARNING", str(remark))
        except RunFailed as error:
            if not is_class:
                raise
            return say(name, "FAILED", str(error))  # every later check would say the same


if __name__ == "__main__":
    try:
        run(json.loads(sys.argv[1]))
    except BadInput as error:
        say("input", "FAILED", str(error))
