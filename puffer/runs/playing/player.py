"""Weights, and the envs in which they can play."""

import dataclasses
from dataclasses import dataclass

from puffer._core import bindings
from puffer.config.schema import Config, TaskSetSettings
from puffer.errors import BadInput
from puffer.experience.collectors.base import Collector
from puffer.experience.collectors.choice import open_collector
from puffer.experience.env_batch import EnvBatch, open_envs
from puffer.experience.seating import Rival
from puffer.policy.architecture import SPACE_FIELDS, Architecture
from puffer.policy.files import check_shapes
from puffer.policy.initial import initial_weights
from puffer.policy.weights import Version, Weights
from puffer.report.announce import announce

HORIZON = 32
MAX_ENVS = 1024
UNSEEN_SEEDS = 1 << 63  # flipped in the run's seed, so that no episode of its training repeats


@dataclass
class Player:
    """A scheduled parameter has its last value."""

    name: str
    config: Config
    architecture: Architecture
    version: Version
    greedy: bool = False
    pool: bindings.Pool | None = None  # or else it starts its own
    rival: Rival | None = None  # or else it has every seat

    @property
    def agents_per_env(self) -> int:
        return self.config.definition.agents_per_env(self.config.env)

    @property
    def most_envs(self) -> int:
        """A Python env may be a whole simulator, so no more are made than the run had."""
        if self.config.definition.is_light(self.config.env):
            return MAX_ENVS
        return min(self.config.vec.total_agents // self.agents_per_env, MAX_ENVS)

    def open_envs(
        self,
        envs: int,
        task_sets: dict[str, TaskSetSettings] | None = None,
        horizon: int = HORIZON,
        recording: bool = False,
    ) -> EnvBatch:
        """Without `task_sets` it plays the run's own, endless and unfiltered, but for live ones."""
        if task_sets is None:
            task_sets = {
                name: TaskSetSettings(each.source, each.weight, env=each.env)
                for name, each in self.config.task_sets.items()
                if each.weight and not each.source.startswith("python:")
            }
            task_sets = dict(list(task_sets.items())[:envs])
        settings = {
            "base.trace_episodes": False,
            "base.seed": self.config.base.seed ^ UNSEEN_SEEDS,
            "vec.total_agents": envs * self.agents_per_env,
            "train.horizon": horizon,
            "collector.mode": "sync",
        }
        config = dataclasses.replace(
            self.config.with_settings(settings),
            policy=self.architecture.settings(),
            task_sets=task_sets,
        )
        batch = open_envs(config, recording=recording, pool=self.pool)
        try:
            self._check_fits(batch)
            if config.schedule:
                batch.envs.set_parameters(config.last_scheduled)
        except BadInput:
            batch.close()
            raise
        return batch

    def _check_fits(self, batch: EnvBatch) -> None:
        self.architecture = _fitted(self.name, self.architecture, self.version.weights, batch)
        if rival := self.rival:
            fitted = _fitted(rival.name, rival.architecture, rival.weights, batch)
            self.rival = rival._replace(architecture=fitted)

    def start(self, batch: EnvBatch) -> Collector:
        collector = open_collector(batch, self.architecture, self.greedy, self.rival)
        announce(f"playing {self.name}")
        batch.start()
        return collector


def _fitted(name: str, net: Architecture, weights: Weights, batch: EnvBatch) -> Architecture:
    wanted = batch.envs.spaces
    if wanted.masked:  # release 0.1.0 did not read a Python env's masks
        net = dataclasses.replace(net, masked=True)
    for field in SPACE_FIELDS:
        there, here = getattr(net, field), getattr(wanted, field)
        if there != here:
            raise BadInput(
                f"{name} does not fit {batch.envs.name}: {field} is {there} there, {here} here"
            )
    check_shapes(weights, initial_weights(net, wanted, 0), name)
    return net


def with_env(config: Config, values: dict[str, object]) -> Config:
    """These parameters hold over the config's own, and over its schedule."""
    schedule = {key: ends for key, ends in config.schedule.items() if key not in values}
    return dataclasses.replace(config, env=config.env | values, schedule=schedule)
