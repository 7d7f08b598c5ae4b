"""Search as a teacher (Anthony et al., 2017): it plays, and the network learns its policy and its
values. train.simulations puts this in PPO's place."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from puffer._core.bindings import add_rows
from puffer.algorithms.base import Algorithm, Setup
from puffer.algorithms.ppo import Ppo
from puffer.config.defaults import Settling, Sizes
from puffer.config.schema import Config
from puffer.envs.vector.rows import aligned_zeros
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Shuffler, Step, Term, sums_of
from puffer.learning.diagnosis import NotFinite
from puffer.learning.returns import Credit
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State

if TYPE_CHECKING:
    from torch import Tensor

    from puffer.learning.samples import Outputs

PASSES, GAE_LAMBDA = 2.0, 0.8
VALUE_GAIN = 8  # over PPO's weight on the critic, since it is values that choose the search's moves


class SearchNumbers(NamedTuple):
    value_coef: float


class SearchLoss:
    """csrc/losses/search.h is its native form. The value's target is the rollout's value, which is
    the search's, plus its advantage."""

    name, sums = "search", ("policy", "value", "entropy")
    heads = "actor", "critic"

    def __init__(self, rollout: Rollout, advantages: np.ndarray, numbers: SearchNumbers) -> None:
        self.arrays, self.numbers = (rollout.improved, rollout.values, advantages), numbers

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        improved, values, advantages = arrays
        cost, entropy = outputs.distribution.against(improved.where(outputs.active[:, None], 0))
        error = 0.5 * (outputs.values - values - advantages.to(outputs.values)).square()
        return cost + self.numbers.value_coef * error, [cost, error, entropy]


class Searching(Algorithm):
    yardstick = Ppo.yardstick
    borrowed_keys = tuple(
        f"train.{key}"
        for key in ("simulations", "minibatch_size", "replay_ratio", "gae_lambda", "vf_coef")
    )

    @staticmethod
    def by_budget(settings: Settling, steps_singly: bool) -> None:
        """PPO's sizes. A step is dear, and is learned from more often."""
        if settings["train.imitate"]:
            raise BadInput("train.simulations is a teacher, and cannot go with train.imitate")
        settings.offer("train.replay_ratio", PASSES)
        Ppo.by_budget(settings, steps_singly)
        del settings.chosen["train.max_kl"]

    @staticmethod
    def by_spaces(config: Config, sizes: Sizes) -> Config:
        return Ppo.by_spaces(config, sizes)

    @staticmethod
    def swept(config: Config) -> Iterator[tuple[str, str, float, float]]:
        return Ppo.swept(config)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._shuffler, self._gradient_steps = Shuffler(setup.batch), 0
        self._credit = Credit(setup.batch.ranks)
        self.version = self.version._replace(scales=(self.rewards.scale,))

    def start(self, folder: Folder | None) -> None:
        self._batch.envs.spread_phases(2 * self._shape.horizon * self._batch.envs.repeat)

    def update(self, rollout: Rollout, fraction: float) -> Log:
        settings, ranks, number = self._config.train, self._batch.ranks, self.version.number
        if not self._gradient_steps and (first := self._observations.first_scaling([rollout])):
            self.backend.set_scaling(*first)
        before = self.rewards.scale
        self._credit.add(self.rewards.add(rollout))
        rollout.values *= np.float32(self.rewards.scale / before if before else 1)
        if self._credit.limit_is_an_end:
            rollout.final_values.fill(0)
        advantages = aligned_zeros(rollout.rewards.shape, np.float32)
        trace = GAE_LAMBDA if settings.gae_lambda is None else settings.gae_lambda
        discount = settings.gamma, trace, self.rewards.scale, self.rewards.clip
        by_segment = np.empty((len(rollout), 5))
        rollout.core.estimate_advantages(self._batch.pool, *discount, advantages, by_segment)
        steps, _, squares, *_ = sums = ranks.add(add_rows(by_segment))
        if not all(map(math.isfinite, sums)):
            raise NotFinite("the advantages")
        log: Log = {"steps": round(steps)}
        if steps:
            size = math.sqrt(squares / steps) + self.rewards.least_std
            coef = VALUE_GAIN * settings.vf_coef / (size if settings.normalize_rewards else 1)
            log |= self._descend(rollout, SearchLoss(rollout, advantages, SearchNumbers(coef)))
        if scaling := self._observations.next_scaling([rollout], number):
            self.backend.set_scaling(*scaling)
        self.version = Version(number + 1, self.backend.weights(), scales=(self.rewards.scale,))
        return log

    def _descend(self, rollout: Rollout, loss: SearchLoss) -> Log:
        terms, rate = [Term(rollout, [loss])], self._learning_rate()
        minibatches = list(self._shuffler.minibatches(rollout, self.version.number))
        step = Step(rate, self._gradient_steps + 1)
        done = self.backend.descend(terms, minibatches, step, self._batch.ranks.reduce)
        self._gradient_steps += done.steps
        if not done.finite:
            raise NotFinite("the gradient")
        rows, *sums = done.sums
        means = {
            f"loss/{k}": x / max(rows, 1) for k, x in zip(sums_of(terms)[1:], sums, strict=True)
        }
        return means | {"loss/grad_norm": done.norms / done.steps, "learning_rate": rate}

    def state(self) -> State:
        return super().state() | self._credit.state() | {"gradient_steps": self._gradient_steps}

    def restore(self, state: State, own: State) -> None:
        super().restore(state, own)
        self._credit.restore(state)
        self._gradient_steps = state["gradient_steps"]
        self.version = self.version._replace(scales=(self.rewards.scale,))
