"""What several test files share."""

import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import safetensors.numpy

import puffer
from puffer._core.bindings import ALL_BUFFERS
from puffer.config.entries import entries_from
from puffer.policy.weights import Version
from puffer.ranks import Ranks
from puffer.settings import resolve
from puffer.system.imports import name_of
from puffer.system.processes import start_child
from puffer.training.trainer import Trainer

ROOT = Path(__file__).resolve().parents[1]
ENVS = ROOT / "tests" / "envs"
PROBE, QUIZ, MASKED_QUIZ = (str(ENVS / f"{name}.c") for name in ("probe", "quiz", "masked_quiz"))
CHORES, DUEL, TURNS, HUNT = (str(ENVS / f"{n}.c") for n in ("chores", "duel", "turns", "hunt"))
MEDLEY, NIM, SHELLS = (str(ENVS / f"{name}.c") for name in ("medley", "nim", "shells"))
PUFFER = [sys.executable, "-m", "puffer"]

# The probe's observation.
ENV, EPISODE, STEP, ACTION, RANDOM, STEP_THREAD, RESET_THREAD, TASK = range(8)

# Epochs of 256 steps.
SMALL = {
    "vec.total_agents": 32,
    "train.horizon": 8,
    "train.minibatch_size": 128,
    "train.replay_ratio": 1,
    "policy.hidden_size": 16,
    "policy.attention": True,  # so that a set has all its layers
    "train.total_timesteps": 2048,
}
# For tests that add each kind of layer by itself.
PLAIN = {"policy.layer_norm": False, "train.optimizer": "adam"}
ENDLESS = SMALL | {"train.total_timesteps": 10**12, "run-dir": "run"}

_KEPT = []


def configure(env, settings=None):
    return resolve(env, overrides=entries_from(settings or {}))


def reference(make):
    """To a function that makes an env. puffer keeps none, so this does."""
    _KEPT.append(make)
    return f"python:{name_of(make)}"


def new_trainer(env, settings, ranks=None):
    """For the `build_trainer` fixture, and for child processes, which have no fixtures."""
    return Trainer(configure(env, settings), ranks or Ranks())


def epochs(trainer):
    while not trainer.stop_reason:
        trainer.run_epoch()
        yield


def plain_collector(trainer):
    """Its rollouts are as they were played: no waiting agent's action moves to the next."""
    trainer.batch.start()
    collector = trainer.make_collector(ALL_BUFFERS)
    collector.carried.pending = None
    return collector


def collected(trainer, weights=None, rollouts=1):
    """The last of some rollouts from new envs."""
    collector = plain_collector(trainer)
    rollout = collector.new_rollout()
    for _ in range(rollouts):
        collector.collect(rollout, Version(0, weights or trainer.learner.version.weights))
    return rollout


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def run(command, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 120} | options
    return subprocess.run([str(each) for each in command], env=os.environ | (env or {}), **options)


def cli(*arguments, **options):
    return run([*PUFFER, *arguments], **options)


def spawn(*arguments, command=PUFFER):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return start_child([*command, *map(str, arguments)], **pipes)


def python(code, **options):
    """Gives the output of code that must succeed in a new process."""
    result = run([sys.executable, "-c", textwrap.dedent(code)], **options)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def wait_for_line(process, text):
    assert any(text in line for line in process.stdout)


def kill_three_times(arguments, most_seconds):
    """Each at a seeded moment after training has begun."""
    rng = random.Random(0)
    for _ in range(3):
        with spawn(*arguments) as process:
            wait_for_line(process, "training in")
            time.sleep(rng.uniform(0, most_seconds))
            process.kill()
        assert process.returncode == -signal.SIGKILL


def in_shell(script, *arguments, **options):
    """Runs a line of bash in which "$@" is the puffer command with these arguments."""
    return run(["bash", "-c", script, "bash", *PUFFER, *arguments], **options)


def as_array(obs):
    """An observation in parts becomes rows of their numbers."""
    if not isinstance(obs, dict):
        return obs
    return np.hstack([x.reshape(len(x), np.prod(x.shape[1:])) for x in obs.values()])


def random_actions(envs, rng, space=None):
    space = envs.single_action_space if space is None else space
    if hasattr(space, "values"):
        return np.column_stack([random_actions(envs, rng, each) for each in space.values()])
    if hasattr(space, "low"):
        return rng.uniform(space.low, space.high, (envs.num_agents, *space.shape))
    return rng.integers(
        getattr(space, "nvec", None) if space.shape else space.n,
        size=(envs.num_agents, *space.shape),
    )


def trajectory(envs, steps=40, split=False):
    """A digest of all that the envs give under seeded random actions."""
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    for _ in range(steps):
        actions = random_actions(envs, rng)
        if split:
            for buffer, rows in enumerate(envs.buffers):
                envs.send(buffer, actions[rows])
            results = [envs.recv(buffer) for buffer in range(len(envs.buffers))]
        else:
            results = [envs.step(actions)]
        for field in range(4):
            for result in results:
                digest.update(as_array(result[field]).tobytes())
        for _, _, terminated, truncated, info in results:
            digest.update(as_array(info["final_obs"])[terminated | truncated].tobytes())
    return digest.hexdigest(), envs.log()


def record(env, split=False, steps=40, **options):
    with puffer.make(env, **options) as envs:
        return as_array(envs.reset()[0]).tobytes(), trajectory(envs, steps, split)


def weights_of(run_dir):
    """As bytes, so that equality is exact."""
    weights = safetensors.numpy.load_file(Path(run_dir) / "policy.safetensors")
    return {name: array.tobytes() for name, array in weights.items()}


def trained(env, settings, **options):
    return weights_of(puffer.train(env, settings, **options)["run_dir"])


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rows_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def checkpoints_of(run_dir):
    return sorted(Path(run_dir).glob("checkpoints/*.safetensors"))


def rewind(run_dir, epoch):
    """Leaves the run as a kill just after that epoch's checkpoint would."""
    assert epoch in [int(path.stem) for path in checkpoints_of(run_dir)]
    for path in checkpoints_of(run_dir):
        if int(path.stem) > epoch:
            path.unlink()


KEEP_ALL = {"checkpoint_interval": 1, "keep_checkpoints": 1000}


def task_set(name="a", **settings):
    """Keywords such as env_even stand for env.even."""
    return {f"tasks.{name}.{key.replace('env_', 'env.')}": value for key, value in settings.items()}


def played(run_dir, name="a"):
    """The (epoch, task) of every finished episode of one set."""
    rows = rows_of(Path(run_dir) / "episodes.jsonl")
    return [(row["epoch"], row["task"]) for row in rows if row["set"] == name]
