"""puffer bench: steps per second, start-up excluded."""

import contextlib
import dataclasses
import itertools
import json
import time
from importlib.util import find_spec

import numpy as np

from puffer._core import bindings
from puffer.cli.arguments import Parser
from puffer.cli.console import stdout_reserved
from puffer.config.parameters import Parameter
from puffer.config.schema import Config
from puffer.envs.batch import open_envs
from puffer.envs.cpu import current_isa
from puffer.envs.vector.actions import random_actions
from puffer.envs.vector.native import NativeEnvs
from puffer.ranks import Ranks
from puffer.report import formats
from puffer.settings import resolve
from puffer.system.machine import round_up, usable_cpus
from puffer.training.trainer import Trainer

SECONDS = Parameter(float, 1.0, "for each measurement", 0.001, 3600)
AGENTS = Parameter(int, 4096, "for stepping alone", 1)

ACTION_BATCHES = 64


def bench_command(arguments: list[str]) -> int:
    parser = Parser("bench", "Measure steps per second. Settings apply as in puffer train.")
    parser.add_argument("env", nargs="?")
    parser.add_config()
    parser.add_json()
    parser.add_number("seconds", SECONDS)
    parser.add_number("agents", AGENTS)
    options, settings = parser.parse_with_settings(arguments)
    with stdout_reserved():
        config = resolve(options.env, options.config, settings)
        bindings.watch_env(config.definition.name, config.base.stall_timeout)
        stepping = stepping_speed(config, options.agents, options.seconds)
        training = dict([training_speed(config, options.seconds)])
        if config.train.backend == "auto" and "torch" not in training and find_spec("torch"):
            in_torch = config.with_settings({"train.backend": "torch"})
            training |= [training_speed(in_torch, options.seconds)]
    env, isa = config.definition.name, current_isa()
    threads = config.vec.num_threads or usable_cpus().usable
    if options.json:
        facts = {"env": env, "isa": isa, "threads": threads}
        print(json.dumps(facts | {"env_sps": stepping, "train_sps": training}))
        return 0
    print(
        formats.printable(
            f"{env} on {formats.several(threads, 'thread')} ({isa}), steps per second"
        )
    )
    print(f"  {formats.count(stepping):>6}  env only, {formats.several(options.agents, 'agent')}")
    agents = formats.several(config.vec.total_agents, "agent")
    for name, speed in training.items():
        print(f"  {formats.count(speed):>6}  training, {name}, {agents}")
    return 0


def stepping_speed(config: Config, agents: int, seconds: float) -> float:
    """With random actions, from Python."""
    per_env = config.definition.agents_per_env(config.env)
    settings = {"base.trace_episodes": False, "vec.total_agents": round_up(agents, per_env)}
    plain = dataclasses.replace(config.with_settings(settings), task_sets={})
    with contextlib.closing(open_envs(plain).envs) as envs:
        rng = np.random.default_rng(0)
        drawn = [random_actions(envs.spaces, envs.layout.rows, rng) for _ in range(ACTION_BATCHES)]
        envs.start(config.base.seed)
        steps, began = 0, time.perf_counter()
        is_strict = envs.spaces.masked and not isinstance(envs, NativeEnvs)  # it may refuse others
        for actions in itertools.cycle(drawn):
            if is_strict:
                actions = random_actions(envs.spaces, envs.layout.rows, rng, envs.rows.masks)
            # As in training, an agent that waits takes no step.
            steps += int(np.count_nonzero(envs.rows.active)) if per_env > 1 else envs.layout.rows
            envs.step(actions)
            if (elapsed := time.perf_counter() - began) >= seconds:
                break
    return steps / elapsed


def training_speed(config: Config, seconds: float) -> tuple[str, float]:
    """Gives the backend too. Nothing is written."""
    with contextlib.closing(open_envs(config)) as batch:  # sizes follow the run's own budget
        endless = batch.config.with_settings(
            {"train.total_timesteps": 2**62, "train.revisions": None}
        )
    with contextlib.closing(Trainer(endless, Ranks())) as trainer:
        trainer.start()
        trainer.run_epoch()  # the first touches all memory
        first, began = trainer.progress.steps, time.perf_counter()
        while not trainer.stop_reason and time.perf_counter() - began < seconds:
            trainer.run_epoch()
        speed = (trainer.progress.steps - first) / (time.perf_counter() - began)
    return trainer.learner.backend.name, speed
