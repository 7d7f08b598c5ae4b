"""Measuring steps per second, start-up excluded."""

import contextlib
import dataclasses
import itertools
import time

import numpy as np

from puffer.config.schema import Config
from puffer.envs.batch import open_envs
from puffer.envs.vector.actions import random_actions
from puffer.envs.vector.native import NativeEnvs
from puffer.ranks import Ranks
from puffer.system.sizes import round_up
from puffer.training.trainer import Trainer

ACTION_BATCHES = 64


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
        endless = batch.config.with_settings({"train.total_timesteps": 2**62})
    with contextlib.closing(Trainer(endless, Ranks())) as trainer:
        trainer.start()
        trainer.run_epoch()  # the first touches all memory
        first, began = trainer.progress.steps, time.perf_counter()
        while not trainer.stop_reason and time.perf_counter() - began < seconds:
            trainer.run_epoch()
        speed = (trainer.progress.steps - first) / (time.perf_counter() - began)
    return trainer.learner.backend.name, speed
