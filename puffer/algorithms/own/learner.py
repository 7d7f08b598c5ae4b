"""train.algorithm = module:Class. Only a run that trains imports that class, or torch."""

import numpy as np

from puffer.algorithms.base import Algorithm, Setup
from puffer.algorithms.ppo import LARGE_OBSERVATION
from puffer.config.defaults import MOMENTUM, WIDTH, Settling, Sizes
from puffer.config.schema import Config
from puffer.envs.vector.rows import aligned_zeros
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import NotFinite, blame_env, is_finite
from puffer.learning.returns import Yardstick
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State

DEFAULTS = {
    "vec.total_agents": 16,
    "train.horizon": 32,
    "train.learning_rate": 0.001,
    "train.momentum": MOMENTUM,
    "train.gae_lambda": 0.95,
    "train.normalize_rewards": False,  # replayed rewards would keep an old scale
}


class Own(Algorithm):
    yardstick = Yardstick(trace=0.96, recency=0)
    borrowed_keys = ("train.gae_lambda",)

    @staticmethod
    def by_budget(settings: Settling, steps_singly: bool) -> None:
        for key, value in DEFAULTS.items():
            settings.offer(key, value)
        if settings["train.optimizer"] == "auto":
            settings.chosen["train.optimizer"] = "adam"

    @staticmethod
    def by_spaces(config: Config, sizes: Sizes) -> Config:
        policy, width = config.policy, WIDTH << (sizes.observation >= LARGE_OBSERVATION)
        critic = "separate" if policy.critic_only_inputs else "shared"
        return config.with_settings(
            {
                "policy.hidden_size": policy.hidden_size or width,
                "policy.critic": critic if policy.critic == "auto" else policy.critic,
            }
        )

    def __init__(self, setup: Setup) -> None:
        config = setup.batch.config
        if setup.batch.ranks.size > 1:
            raise BadInput("a train.algorithm of your own cannot train on several ranks")
        if config.train.imitate:
            raise BadInput("train.imitate needs train.algorithm = ppo or sac")
        super().__init__(setup)
        from puffer.algorithms.own.guests import OwnUpdates

        self._own = OwnUpdates(setup.batch, self.backend)
        self.backend, self.version = self._own.backend, Version(0, self._own.backend.weights())
        if self._own.explores and config.collector.mode != "sync":
            raise BadInput("a train.algorithm that has `explore` needs collector.mode = sync")
        self.explorers = [self._own.explore] if self._own.explores else []

    def start(self, folder: Folder | None) -> None:
        self._batch.envs.spread_phases(2 * self._config.train.horizon)

    def update(self, rollout: Rollout, fraction: float) -> Log:
        from puffer.algorithms.own.run import steps_in

        number, own, observations = self.version.number, self._own, self._observations
        if not is_finite(rollout, self._batch.pool) and blame_env(rollout, self._batch.envs, ""):
            raise NotFinite("the steps")
        if not number and (scaling := observations.first_scaling([rollout])):
            self.backend.set_scaling(*scaling)
            if not self.explorers:  # whose log-probabilities are not the policy's
                self.backend.reassess(rollout)
        self.rewards.add(rollout)
        steps, _ = steps_in(own.run, rollout, self.rewards, self._advantages(rollout))
        log: Log = {"learning_rate": self._learning_rate()} if len(steps) else {}
        if len(steps):
            with own.updating(number, fraction, log):
                own.update(steps)
        if scaling := observations.next_scaling([rollout], number):
            self.backend.set_scaling(*scaling)
        self.version = Version(number + 1, self.backend.weights())
        return log | {"steps": int(np.count_nonzero(rollout.active[:, :-1]))}

    def _advantages(self, rollout: Rollout) -> np.ndarray:
        train, rewards = self._config.train, self.rewards
        into = aligned_zeros(rollout.rewards.shape, np.float32), np.empty((len(rollout), 5))
        numbers = train.gamma, train.gae_lambda or 0, rewards.scale, rewards.clip
        rollout.core.estimate_advantages(self._batch.pool, *numbers, *into, None)
        return into[0]

    def own_state(self) -> State:
        return super().own_state() | {"guests": self._own.state()}

    def restore(self, state: State, own: State) -> None:
        self._own.restore(own["guests"])
        self.version = Version(0, self.backend.weights())
        super().restore(state, own)
