"""Two ranks on this machine, started as torchrun starts them."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import pytest
from support import (
    CHORES,
    ENDLESS,
    KEEP_ALL,
    PROBE,
    PUFFER,
    ROOT,
    SMALL,
    checkpoints_of,
    configure,
    flags,
    played,
    rewind,
    run,
    task_set,
    wait_until,
    weights_of,
)

import puffer
from puffer.envs.cpu import supported_isas
from puffer.training.distributed import TorchRanks


def start_ranks(*command):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "PYTHONPATH": str(ROOT / "tests")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen(
            command, env=os.environ | variables | {"RANK": rank, "LOCAL_RANK": rank}, **pipes
        )
        for rank in "01"
    ]


def on_two_ranks(*command):
    outputs = []
    for process in start_ranks(*command):
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        outputs.append(output)
    return outputs


def test_the_averaged_gradient_is_one_processs_and_the_weights_stay_identical():
    code = """
        import hashlib, numpy as np, support
        from puffer.training.distributed import TorchRanks

        ranks = TorchRanks(60)
        for backend in ("native", "torch"):
            settings = {"train.backend": backend, "train.minibatch_size": 10**6}
            settings |= {"train.normalize_obs": True, "train.normalize_rewards": False}
            settings = support.SMALL | settings
            shared, alone = (support.new_trainer("cartpole", settings, r) for r in (ranks, None))
            for trainer in (shared, alone):
                trainer.start()
                trainer.run_epoch()
            assert shared.envs.layout.rows == 16 and shared.progress.steps == 256
            ours, expected = (t.learner.backend.moments()["momentum"] for t in (shared, alone))
            for name, gradient in expected.items():
                assert np.abs(ours[name] - gradient).max() < 1e-4 * np.abs(gradient).max(), name
            list(support.epochs(shared))
            weights = b"".join(map(bytes, shared.learner.version.weights.values()))
            print(hashlib.sha256(weights).hexdigest())
        ranks.close()
    """
    first, second = on_two_ranks(sys.executable, "-c", textwrap.dedent(code))
    assert first == second and len(first.split()) == 2


@pytest.mark.slow
def test_ranks_whose_clocks_differ_take_the_same_steps_and_repeat():
    code = """
        import itertools, os, types, puffer
        from puffer.training import pacing

        ticks = itertools.count(0, 0.1 if os.environ["RANK"] == "0" else 0.13)
        pacing.time = types.SimpleNamespace(monotonic=lambda: next(ticks))
        settings = {"train.minutes": 0.5, "vec.total_agents": 32, "train.horizon": 1}
        summary = puffer.train("cartpole", settings, run_dir="run")
        print(summary["stop_reason"])
    """
    assert on_two_ranks(sys.executable, "-c", textwrap.dedent(code)) == ["minutes\n"] * 2
    assert ", " in Path("run/config.ini").read_text().split("revisions")[1].splitlines()[0]
    on_two_ranks(*PUFFER, "train", "--config=run/config.ini", "--run-dir=again")
    first, second = (Path(each, "policy.safetensors").read_bytes() for each in ("run", "again"))
    assert first == second


@pytest.mark.slow
def test_two_ranks_learn_cartpole_under_torchrun():
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    result = run(
        [*torchrun, "-m", "puffer", "train", "cartpole", "--train.stop-score=475", "--run-dir=run"]
    )
    assert result.returncode == 0 and result.stdout.count("training in") == 1, result.stderr
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["stop_reason"], summary["ranks"]) == ("stop_score", 2)


@pytest.mark.slow
def test_ranks_agree_to_deliver_an_earlier_policy():
    settings = SMALL | {"env.terminate_at": 8, "env.second_arm": 5, "train.total_timesteps": 65536}
    puffer.train(PROBE, settings, run_dir="run")
    ruin = {"train.ent_coef": 1000, "train.anneal_lr": False, "train.total_timesteps": 131072}
    on_two_ranks(*PUFFER, "train", "--resume=run", *flags(ruin))
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["judged/newest"] < 30 < 39 < summary["judged/policy"] and summary["ranks"] == 2


@pytest.mark.slow
def test_shards_cover_each_epoch_and_resume_exactly(caplog):
    settings = (
        SMALL | KEEP_ALL | task_set(source="seeds:0..300", max_epochs=3) | {"trace_episodes": True}
    )
    command = [*PUFFER, "train", CHORES, *flags(settings), "--run-dir=run", "--resume=auto"]
    on_two_ranks(*command)
    expected = weights_of("run")
    rewind("run", 3)
    on_two_ranks(*command)
    assert weights_of("run") == expected
    assert sorted(played("run")) == [(epoch, task) for epoch in range(3) for task in range(301)]
    assert json.loads(Path("run/summary.json").read_text())["tasks/a/finished"] == 903
    rewind("run", 1)  # the first epoch is dealt, and not finished
    assert puffer.train(resume="run")["ranks"] == 1
    assert len(set(played("run"))) == 903
    assert "of 2 ranks, not 1: episodes restart" in caplog.text


@pytest.mark.parametrize("ending", ["kill", "terminate"])
@pytest.mark.slow
def test_when_a_rank_ends_the_other_does(ending):
    settings = SMALL | {"train.total_timesteps": 10**12, "checkpoint_interval": 20}
    first, second = start_ranks(*PUFFER, "train", "cartpole", *flags(settings), "--run-dir=run")
    wait_until(lambda: len(checkpoints_of("run")) > 1)
    getattr(second, ending)()
    _, errors = first.communicate(timeout=60)
    second.communicate(timeout=60)
    if ending == "kill":
        assert first.returncode == 1 and "rank 0 lost another rank" in errors
    else:
        assert first.returncode == second.returncode == 143


@pytest.mark.slow
def test_ranks_that_were_frozen_carry_on_and_one_that_stays_so_is_lost():
    settings = ENDLESS | {"checkpoint_interval": 20, "stall_timeout": 2}
    first, second = ranks = start_ranks(*PUFFER, "train", "cartpole", *flags(settings))
    try:
        wait_until(lambda: len(checkpoints_of("run")) > 1)
        for process, pause in ((second, 0.3), (first, 3)):  # the first is waiting for the second
            process.send_signal(signal.SIGSTOP)
            time.sleep(pause)
        frozen_at = checkpoints_of("run")[-1]
        for process in ranks:
            process.send_signal(signal.SIGCONT)
        wait_until(lambda: frozen_at not in checkpoints_of("run"), 20)
        second.send_signal(signal.SIGSTOP)
        assert first.wait(30) == 1 and "rank 0 lost another rank: no answer" in first.stderr.read()
    finally:
        for process in ranks:
            process.kill()
            process.communicate()


@pytest.mark.parametrize(
    ("key", "given", "own"), [("acting_device", "cuda", "cuda:1"), ("device", "cuda:2", "cuda:3")]
)
def test_each_rank_of_a_machine_takes_its_own_gpu(key, given, own, monkeypatch):
    """Torch's devices and groups are mocked."""
    ranks = mock.Mock(TorchRanks, rank=1, _local_rank=1, _talking=contextlib.nullcontext)
    ranks.sum.side_effect = lambda values: values
    monkeypatch.setenv("PUFFER_ISA", "baseline")
    monkeypatch.setattr("puffer.training.distributed.prepare_torch", lambda device, *_: device)
    monkeypatch.setattr("torch.distributed.new_group", mock.Mock())
    monkeypatch.setattr("torch.cuda.set_device", chosen := mock.Mock())
    config = TorchRanks.configure(ranks, configure("cartpole", {f"train.{key}": given}))
    assert getattr(config.train, key) == own and chosen.call_args.args == (own,)


@pytest.mark.skipif("avx512" not in supported_isas(), reason="needs two sets that share their envs")
def test_ranks_on_unequal_cpus_take_the_kernels_that_all_have():
    on_second = ["sh", "-c", '[ $RANK = 0 ] || export PUFFER_ISA=avx2; exec "$@"', "sh"]
    settings = flags(SMALL | {"policy.hidden_size": 64})
    on_two_ranks(*on_second, *PUFFER, "train", "cartpole", *settings, "--run-dir=run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["isa"], summary["precision"]) == ("avx2", "float32")


@pytest.mark.slow
def test_ranks_agree_on_the_best_and_on_when_to_stop():
    settings = ["cartpole", "--run-dir=run", "--resume=auto", "--eval.interval=50000"]
    for target in (100, 400):
        on_two_ranks(*PUFFER, "train", *settings, f"--train.stop-score={target}")
        summary = json.loads(Path("run/summary.json").read_text())
        assert summary["stop_reason"] == "stop_score" and summary["eval/score"] > 0.9 * target
