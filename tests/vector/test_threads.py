"""Which threads do the work, with and without OpenMP, and after a fork."""

import json
import shutil
import sys
import time

import pytest
from support import PROBE, ROOT, python, run

import puffer
from puffer._core import bindings

WHO_WORKS = f"""
    import json, os, puffer, support

    probe = dict(threads=True, sleep_us=20_000, sleep_in_reset=True, max_steps=1)
    def ids(obs, *columns):
        return sorted({{int(each) for column in columns for each in obs[..., column].flat}})
    both = support.STEP_THREAD, support.RESET_THREAD
    with puffer.make({PROBE!r}, 64, num_threads=2, **probe) as envs:
        obs, _ = envs.reset()
        who = {{"main": os.getpid(), "start": [ids(obs[rows], both[1]) for rows in envs.buffers]}}
        envs.step([0] * 64)
        who["step"] = [ids(obs[rows], *both) for rows in envs.buffers]
    settings = {{"vec.total_agents": 64, "vec.num_threads": 2, "train.horizon": 2}}
    settings |= {{f"env.{{k}}": v for k, v in probe.items()}}
    rollout = support.collected(support.new_trainer({PROBE!r}, settings))
    who["fused"] = [ids(blocks[:, 1:], *both) for blocks in (rollout.obs[:2], rollout.obs[2:])]
    who["results"] = repr(support.record("breakout", num_envs=300, num_threads=2))
    who["weights"] = repr(support.trained("breakout", {{"train.total_timesteps": 20_000}}))
    print(json.dumps(who))
"""

# libgomp's threads do not survive a fork, and the child's next region waits for them for ever.
AFTER_POISONING_OPENMP = """
    import ctypes, os, signal, puffer
    gomp, libc = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(None)
    def region():
        gomp.GOMP_parallel(libc.getpid, None, 2, 0)
    def in_child(work, seconds):
        if (child := os.fork()) == 0:
            signal.alarm(seconds)
            work()
            os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    import torch
    region()
    assert in_child(region, 1) == -signal.SIGALRM
    for backend in ("native", "torch"):
        settings = {"train.total_timesteps": 50_000, "train.backend": backend, "vec.num_threads": 2}
        assert in_child(lambda: puffer.train("breakout", settings), 60) == 0
"""


def build(folder, openmp):
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--build-lib", folder]
    result = run(command, {"PUFFER_OPENMP": str(int(openmp))}, cwd=ROOT, timeout=170)
    assert result.returncode == 0, result.stderr
    return {"PYTHONPATH": f"{folder}:{ROOT / 'tests'}"}


def links_openmp(folder):
    return any(b"omp.so" in binary.read_bytes() for binary in folder.rglob("*.so"))


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The package built with OpenMP, and a copy of that rebuilt without."""
    with_flag, without = (tmp_path_factory.mktemp("build") / "lib" for _ in range(2))
    shutil.copytree(ROOT / "puffer", with_flag / "puffer")
    openmp = build(with_flag, openmp=True)
    shutil.copytree(with_flag, without)
    default = build(without, openmp=False)
    assert links_openmp(with_flag) and not links_openmp(without)
    return {"openmp": openmp, "default": default}


@pytest.mark.slow
def test_loops_are_serial_by_default_and_spread_under_openmp(builds):
    who, spread = (json.loads(python(WHO_WORKS, env=builds[b])) for b in ("default", "openmp"))
    assert who["start"] == [[who["main"]]] * 2
    for loop in ("step", "fused"):
        (first,), (second,) = who[loop]
        assert first != second
    for loop in ("start", "step", "fused"):
        assert all(len(threads) > 1 for threads in spread[loop]), loop
    assert (who["results"], who["weights"]) == (spread["results"], spread["weights"])


@pytest.mark.slow
def test_both_builds_train_where_openmp_hangs(builds):
    assert "serial loops" not in python(AFTER_POISONING_OPENMP, env=builds["default"])
    assert "(hangs), so using the serial loops" in python(
        AFTER_POISONING_OPENMP, env=builds["openmp"]
    )


def test_envs_work_or_raise_in_a_forked_child():
    python("""
        import os, signal, puffer, pytest
        idle, sent = (puffer.make("cartpole", 4096, num_threads=2) for _ in range(2))
        idle.reset(); sent.reset(); idle.step([0] * 4096); sent.send(0, [0] * 2048)
        if (child := os.fork()) == 0:
            signal.alarm(30)
            idle.step([0] * 4096); idle.send(1, [0] * 2048); idle.recv(1); idle.close()
            pytest.raises(RuntimeError, sent.recv, 0)
            sent.close()
            with puffer.make("cartpole", 4096, num_threads=2) as fresh:
                fresh.reset(); fresh.step([0] * 4096)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.skipif(bindings.HAS_OPENMP, reason="OpenMP's threads spin")
def test_an_idle_pool_sleeps():
    with puffer.make("cartpole", 4096, num_threads=4) as envs:
        envs.reset()
        envs.step([0] * 4096)
        time.sleep(0.05)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.03


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_callers_float_mode_is_left_alone(backend):
    puffer.train("cartpole", {"train.total_timesteps": 1, "train.backend": backend})
    assert sys.float_info.min / 2 > 0
