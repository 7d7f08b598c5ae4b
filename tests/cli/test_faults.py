"""Signals, kills, stalls, crashes and sandboxes."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import (
    ENDLESS,
    PROBE,
    PUFFER,
    SMALL,
    checkpoints_of,
    cli,
    flags,
    rows_of,
    run,
    spawn,
    trained,
    wait_for_line,
    wait_until,
    weights_of,
)

import puffer


def newest_epoch():
    return max((int(path.stem) for path in checkpoints_of("run")), default=-1)


@pytest.mark.parametrize(
    "settings",
    [
        {"train.total_timesteps": 60_000},
        {"train.total_timesteps": 60_000, "policy.network": "mingru"},
        {"train.total_timesteps": 20_000, "train.backend": "torch"},
    ],
    ids=["native", "recurrent", "torch"],
)
@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(settings):
    settings, rng = SMALL | settings | {"checkpoint_interval": 1}, random.Random(0)
    arguments = ["train", "cartpole", *flags(settings), "--run-dir=run", "--resume=auto"]
    for _ in range(3):
        with spawn(*arguments) as process:
            wait_for_line(process, "training in")
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert cli(*arguments).returncode == 0
    assert weights_of("run") == trained("cartpole", settings)
    epochs = [row["epoch"] for row in rows_of("run/metrics.jsonl")]
    assert epochs == sorted(set(epochs))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("mode", ["sync", "fixed_lag", "window"])
def test_a_signal_writes_a_checkpoint(number, mode):
    slow_learner = {"collector.mode": mode, "train.replay_ratio": 100}  # keeps the queue full
    with spawn("train", "cartpole", *flags(ENDLESS | slow_learner)) as process:
        wait_for_line(process, "SPS")
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["stop_reason"] == number.name and summary["epoch"] == newest_epoch() > 0


def test_a_signal_ends_an_epoch_that_cannot_finish():
    hanging = {"env.fault": "hang", "env.fault_after": 16, "checkpoint_interval": 1}
    with spawn("train", PROBE, *flags(ENDLESS | hanging)) as process:
        wait_until(lambda: newest_epoch() == 2)
        process.terminate()
        assert process.wait(30) == 143 and "no time for a new checkpoint" in process.stderr.read()
    assert newest_epoch() == 2


def test_a_signal_during_imports_exits_at_once():
    with spawn("train", "cartpole", "--train.backend=torch", *flags(ENDLESS)) as process:
        wait_for_line(process, "importing torch")
        process.terminate()
        assert process.wait(30) == 143 and "Traceback" not in process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"env.fault": "hang"}, "from env probe in buffer 0 while collecting"),
        ({"env.hang_in_reset": True}, "from env probe in buffer 0 while starting 32 envs"),
        ({"env.fault": "crash"}, "crashed with SIGSEGV while collecting"),
        ({"env.fault": "overflow"}, "crashed with SIGSEGV while collecting"),
        ({"env.fault": "abort"}, "crashed with SIGABRT while collecting"),
        ({"env.fault": "trap"}, "crashed with SIGTRAP while collecting"),
        ({"env.fault": "alarm"}, "from env probe in buffer 0 while collecting"),
        ({"env.fault": "nan_reward"}, "emitted NaN"),
    ],
)
def test_a_stuck_or_broken_env_is_named(threads, fault, message):
    puffer.make(PROBE).close()  # compiles it
    settings = (
        ENDLESS | fault | {"env.fault_after": 16, "stall_timeout": 2, "checkpoint_interval": 1}
    )
    result = cli("train", PROBE, *flags(settings), f"--vec.num-threads={threads}")
    assert result.returncode == 1 and "env probe" in result.stderr
    assert message in result.stderr.replace("buffer 1", "buffer 0")
    assert newest_epoch() == (-1 if "env.hang_in_reset" in fault else 2)


def test_bench_ends_on_a_stuck_env_too():
    puffer.make(PROBE).close()
    result = cli("bench", PROBE, "--env.fault=hang", "--stall-timeout=2")
    assert result.returncode == 1 and "from env probe in buffer" in result.stderr


def test_a_slow_epoch_is_no_stall():
    slow = {
        "env.sleep_us": 200_000,
        "stall_timeout": 2,
        "vec.num_threads": 1,
        "train.total_timesteps": 1,
    }
    puffer.make(PROBE).close()
    assert cli("train", PROBE, *flags(SMALL | slow)).returncode == 0


def test_a_closed_pipe_does_not_end_the_run():
    with spawn("train", "cartpole", "--run-dir=run") as process:
        process.stdout.close()
        assert process.wait(60) == 0
    assert Path("run/summary.json").exists()


def test_under_nohup_a_hang_up_is_ignored():
    with spawn("train", "cartpole", *flags(ENDLESS), command=["nohup", *PUFFER]) as process:
        wait_for_line(process, "SPS")
        process.send_signal(signal.SIGHUP)
        wait_for_line(process, "SPS")
        process.terminate()
        assert process.wait(30) == 143


def test_the_watchdog_interrupts_no_system_call():
    settings = SMALL | {"env.fault": "poll", "vec.num_threads": 1}
    assert cli("train", PROBE, *flags(settings)).returncode == 0


@pytest.mark.parametrize(
    "long", [{"train.optimizer": "muon"}, {"train.optimizer": "muon", "train.backend": "torch"}]
)
def test_long_arithmetic_is_no_stall(long):
    settings = SMALL | long | {"policy.hidden_size": 1400, "train.minibatch_size": 256}
    settings |= {"train.total_timesteps": 1, "stall_timeout": 1}
    result = cli("train", "cartpole", *flags(settings), env={"PUFFER_ISA": "baseline"})
    assert (result.returncode, result.stderr) == (0, "")


# ---- Sandboxes

BREAKOUT = ["train", "breakout", "--train.total-timesteps=50000"]


@pytest.fixture(scope="module")
def deny_threads(tmp_path_factory):
    binary = tmp_path_factory.mktemp("bin") / "deny_threads"
    subprocess.run(["cc", Path(__file__).with_name("deny_threads.c"), "-o", binary], check=True)
    if run([binary, "true"]).returncode:
        pytest.skip("seccomp filters are not allowed here")
    return binary


@pytest.fixture
def sandbox(tmp_path):
    """PID 1, an unknown uid, no HOME, no network, and nothing writable but the run's folder."""
    folder = tmp_path / "run"
    folder.mkdir()
    above = tmp_path.parent  # it may lie under /dev
    command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--ro-bind", above, above]
    command += ["--bind", folder, folder, "--remount-ro", "/dev"]
    command += ["--unshare-all", "--as-pid-1", "--uid", "54321", "--clearenv", "--die-with-parent"]
    if not shutil.which("bwrap") or run([*command, "/bin/true"]).returncode:
        pytest.skip("bubblewrap cannot run here")
    return [str(each) for each in command]


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.slow
def test_denied_threads_give_one_warning_and_the_same_weights(deny_threads, backend):
    arguments = [*BREAKOUT, f"--train.backend={backend}", "--vec.num-threads=2"]
    result = run([deny_threads, *PUFFER, *arguments, "--run-dir=run"])
    assert (result.returncode, result.stderr) == (
        0,
        "puffer: the system refuses threads, so using 1 of 2\n",
    )
    assert cli(*arguments, "--run-dir=outside").returncode == 0
    assert weights_of("run") == weights_of("outside")


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.slow
def test_a_sandbox_with_one_cpu_and_no_threads_gives_the_same_weights(
    sandbox, deny_threads, backend
):
    arguments, cpu = [*BREAKOUT, f"--train.backend={backend}"], min(os.sched_getaffinity(0))
    result = run(
        ["taskset", "-c", cpu, *sandbox, deny_threads, *PUFFER, *arguments, "--run-dir=run"]
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert cli(*arguments, "--run-dir=outside").returncode == 0
    assert weights_of("run") == weights_of("outside")


def test_background_modes_run_without_threads(deny_threads):
    for mode in ("window", "fixed_lag"):
        settings = SMALL | {"collector.mode": mode}
        assert (
            run(
                [deny_threads, *PUFFER, "train", "cartpole", *flags(settings), f"--run-dir={mode}"]
            ).returncode
            == 0
        )
    assert weights_of("fixed_lag") == trained("cartpole", settings)


def test_a_stall_is_caught_without_threads(deny_threads):
    puffer.make(PROBE).close()
    result = run([deny_threads, *PUFFER, "train", PROBE, "--env.fault=alarm", "--stall-timeout=2"])
    assert result.returncode == 1 and "stalled" in result.stderr


def test_pid_1_stops_on_sigterm(sandbox):
    with spawn("train", "cartpole", *flags(ENDLESS), command=[*sandbox, *PUFFER]) as process:
        wait_for_line(process, "SPS")
        os.kill(int(run(["pgrep", "-P", process.pid]).stdout), signal.SIGTERM)
        assert process.wait(30) == 143
    assert newest_epoch() > 0
