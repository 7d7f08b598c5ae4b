"""Playing a saved policy, to measure it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.resolve import resolve
from puffer.config.schema import Config
from puffer.errors import BadInput
from puffer.report.log import Log
from puffer.training.assembly import Assembly
from puffer.training.collectors.base import Collector
from puffer.training.phases import announce
from puffer.training.policies.architecture import Architecture
from puffer.training.policies.files import check_shapes, read_policy
from puffer.training.policies.weights import Version, initial_weights
from puffer.training.ranks import Ranks
from puffer.training.runs.folder import RUNS, RunFolder
from puffer.vector.native import episode_means

MAX_ENVS = 1024
HORIZON = 32
FIRST_STREAM = 1 << 62  # beyond any that training takes


class SavedPolicy:
    """Weights, with the settings of the run beside them if there is one."""

    def __init__(
        self,
        path: Path,
        env: str | None = None,
        overrides: Sequence[Entry] = (),
        config_file: Path | None = None,
    ) -> None:
        self.path = path
        self.architecture, weights = read_policy(path)
        self.version = Version(0, weights)
        run = RunFolder(path.parent)
        saved = run.config if run.config.is_file() else None
        # A run trained on a GPU can be played anywhere.
        defaults = [
            Entry(k, v, "eval") for k, v in (("train.device", "cpu"), ("train.backend", "auto"))
        ]
        cache = (run.path if saved else RUNS) / ".cache"
        self.config = resolve(
            env, config_file, [*defaults, *overrides], saved=saved, spare_cache=cache
        )
        bindings.watch_env(self.config.definition.name, self.config.base.stall_timeout)

    @property
    def agents_per_env(self) -> int:
        return self.config.definition.agents_per_env(self.config.env)

    def assemble(self, envs: int, horizon: int = HORIZON) -> Assembly:
        replace, config = dataclasses.replace, self.config
        config = replace(
            config,
            vec=replace(config.vec, total_agents=envs * self.agents_per_env),
            train=replace(config.train, horizon=horizon),
            collector=replace(config.collector, mode="sync"),
        )
        parts = Assembly(config, Ranks(), self.architecture)
        self._check_fits(config, parts)
        return parts

    def _check_fits(self, config: Config, parts: Assembly) -> None:
        wanted = Architecture.of(config, parts.envs.spaces)
        for field in ("obs_shape", "obs_dtype", "action_sizes", "continuous", "masked"):
            there, here = getattr(self.architecture, field), getattr(wanted, field)
            if there != here:
                raise BadInput(
                    f"{self.path} does not fit {parts.envs.name}: "
                    f"{field} is {there} there, {here} here"
                )
        expected = initial_weights(self.architecture, parts.envs.spaces, 0)
        check_shapes(self.version.weights, expected, str(self.path))

    def start(self, parts: Assembly) -> Collector:
        collector = parts.collector_factory()(bindings.ALL_BUFFERS)
        announce(f"playing {self.path}")
        parts.envs.start(self.config.base.seed, FIRST_STREAM)
        return collector


def play_episodes(policy: SavedPolicy, episodes: int) -> Log:
    """Every agent plays as many as every other, so that short episodes are not favoured."""
    rounds = -(-episodes // policy.agents_per_env)
    quota = -(-rounds // MAX_ENVS)
    quota = next((each for each in range(quota, 2 * quota) if rounds % each == 0), quota)
    parts = policy.assemble(envs=-(-rounds // quota))
    try:
        parts.envs.set_quota(quota)
        collector = policy.start(parts)
        rollout, sums = collector.new_rollout(), np.zeros(bindings.LOG_SIZE)
        while not parts.envs.met_quota():
            collector.collect(rollout, policy.version)
            sums += rollout.logs.sum(axis=0)
    finally:
        parts.envs.close()
    means = episode_means(sums, parts.envs.metrics)
    return {"episodes": int(means.pop("n", 0))} | means
