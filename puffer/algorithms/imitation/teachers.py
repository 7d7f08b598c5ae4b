"""Adding a teacher's loss to an update, with a weight that falls as the run goes on."""

import dataclasses
from abc import ABC, abstractmethod

import numpy as np

from puffer._core.bindings import STRIP_ROWS
from puffer.algorithms.imitation.demonstrations import check_units, read_demonstrations
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.actions import adviser_of, check_expert, first_empty_pick, no_answer
from puffer.envs.vector.interface import ANGLE
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout, SegmentShape
from puffer.learning.backend import Backend, Term
from puffer.learning.returns import LONG_EPISODE
from puffer.store.state import State
from puffer.system.imports import apart_from_edits

LEAST_WEIGHT = 0.01  # a teacher whose weight has fallen to this leaves
# The fall takes this share of the rest of the run, and does not end before so many episodes have:
# after few, reward's advice is mostly noise.
FALLING_SHARE, FALLING_EPISODES = 0.25, 700
# Reward finds only what the noise reaches. Unlike a recording, an expert shows the way back.
PUPILS_STD = 0.4


def _tells_apart(rollout: Rollout) -> bool:
    """False where there are no rewards, or the same one at every step of endless episodes."""
    paid = rollout.rewards[rollout.rewards != 0]
    is_always = paid.size == np.count_nonzero(rollout.active[:, :-1])
    return bool(paid.size and (not is_always or np.ptp(paid) or rollout.terminated.any()))


class Teacher(ABC):
    identity: str  # a resumed run must have the same

    def __init__(self, batch: EnvBatch, shape: SegmentShape) -> None:
        self._envs, self._settings, self._net = batch.envs, batch.config.train, shape.architecture
        self._ranks = batch.ranks
        self._rewarded_at: float | None = None  # the share of the run that was over by then
        self._episodes = 0.0  # since then
        self.has_left = False  # for good: even a slight teacher would pull a better policy back

    def weight(self, rollout: Rollout, fraction: float) -> float:
        """The teacher's share of the policy's loss. Reward has the rest, once there is any."""
        steps = np.count_nonzero(rollout.active[:, :-1])
        ended = np.count_nonzero(rollout.terminated | rollout.truncated)
        own = [_tells_apart(rollout), max(ended, steps / LONG_EPISODE)]
        is_rewarded, episodes = self._ranks.add(own)
        if self._rewarded_at is None and is_rewarded:
            self._rewarded_at = fraction
        if (first := self._rewarded_at) is None or self._settings.only_copies:
            return 1.0
        self._episodes += episodes
        if fraction < (start := first + self._settings.imitate_share * (1 - first)):
            return 1.0
        planned = (fraction - start) / (FALLING_SHARE * (1 - start)) if fraction < 1 else 1
        fallen = min(planned, self._episodes / FALLING_EPISODES, 1)
        weight = float(max(self._settings.imitate_coef, LEAST_WEIGHT) ** fallen)
        self.has_left = weight <= LEAST_WEIGHT
        return 0.0 if self.has_left else weight

    def _targets(self, actions: np.ndarray) -> np.ndarray:
        """In the policy's units. The env would clip them to its box."""
        if not self._net.has_numbers:
            return actions.astype(np.int32)
        centre, radius = self._net.action_units.T
        low, high = np.array(self._envs.spaces.action_bounds, np.float32)
        actions = np.where(
            np.equal(self._net.action_kinds, ANGLE), actions, actions.clip(low, high)
        )
        targets: np.ndarray = (actions - centre) / np.where(radius, radius, 1)
        return targets

    def _check_picks(
        self, who: str, obs: np.ndarray, actions: np.ndarray, masks: np.ndarray, asked: np.ndarray
    ) -> None:
        sets = [x.part.name for x, encoder in self._net.encoded() if encoder.kind == "set"]
        if fault := first_empty_pick(self._net, sets, obs, actions, masks, asked):
            raise BadInput(f"{who} {fault}")

    @abstractmethod
    def check_start(self) -> None:
        """Of envs that have just started. It comes before the run writes a checkpoint."""

    def prepare(self, rollout: Rollout, update: int, backend: Backend) -> list[Rollout]:
        """Gives any rows of its own that this update will learn from."""
        return []

    @abstractmethod
    def join(self, played: Term, rollout: Rollout, weight: float) -> list[Term]:
        """Gives the terms of the update. `played` is the one at the rollout."""

    def state(self) -> State:
        return {
            "identity": self.identity,
            "rewarded": [self._rewarded_at, self._episodes],
            "has_left": self.has_left,
        }

    def restore(self, state: State) -> None:
        self._rewarded_at, self._episodes = state["rewarded"]
        self.has_left = state["has_left"]


class Expert(Teacher):
    """It labels the states that the policy itself visits, as in DAgger (Ross et al., 2011)."""

    def __init__(self, batch: EnvBatch, shape: SegmentShape) -> None:
        super().__init__(batch, shape)
        self.identity = apart_from_edits(str(self._settings.imitate))

    def check_start(self) -> None:
        envs = self._envs
        if envs.is_native:  # it always answers, and asking would draw from its stream
            return
        actions = np.empty((envs.layout.rows, len(envs.spaces.action_sizes)), np.float32)
        for buffer in range(envs.layout.buffers):
            envs.ask_expert(buffer, actions[envs.layout.rows_of(buffer)])
        if not check_expert(envs, actions, envs.rows.masks, envs.rows.active).any():
            raise no_answer(envs)

    def labels(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Its actions, in the policy's units; and where it answered."""
        asked, actions = rollout.active[:, :-1], rollout.expert_actions
        answered = check_expert(self._envs, actions, rollout.masks[:, :-1], asked)
        self._check_picks(adviser_of(self._envs), rollout.obs, actions, rollout.masks, answered)
        return self._targets(np.where(answered[..., None], actions, np.float32(0))), answered

    def join(self, played: Term, rollout: Rollout, weight: float) -> list[Term]:
        targets, answered = self.labels(rollout)
        numbers = ImitationNumbers(weight)
        if not self._settings.only_copies:
            numbers = numbers._replace(std=PUPILS_STD)
        loss = ImitationLoss(targets, answered.astype(np.float32), numbers)
        return [Term(rollout, [*played.losses, loss])]


class Recording(Teacher):
    """Demonstrations are replayed as if by as many agents as a rollout has. Each starts at a random
    step, goes on by one horizon an update, and keeps its recurrent state, as a real agent does."""

    def __init__(self, batch: EnvBatch, shape: SegmentShape) -> None:
        super().__init__(batch, shape)
        data = read_demonstrations(str(self._settings.imitate), batch.envs, bool(shape.state_size))
        steps = np.ones_like(data.ends)
        self._check_picks(str(self._settings.imitate), data.obs, data.actions, data.masks, steps)
        data = data.held_for(batch.config.policy.action_repeat)
        self.identity = data.digest()
        self._data = data._replace(actions=self._targets(data.actions))
        segments = len(batch.envs.layout.block_envs)
        rows = self._rows = dataclasses.replace(shape, final_period=shape.horizon).new_rollout(
            segments
        )
        rng = np.random.default_rng([batch.config.base.seed, batch.ranks.rank, 2])
        firsts = rng.integers(len(data.obs), size=(segments, 1, shape.rows))
        self._steps = firsts + np.arange(shape.horizon + 1)[:, None]
        self._state = np.zeros_like(rows.initial_state)

    def check_start(self) -> None:
        check_units(str(self._settings.imitate), self._data, self._envs)

    def prepare(self, rollout: Rollout, update: int, backend: Backend) -> list[Rollout]:
        rows, data = self._rows, self._data
        steps = (self._steps + update * rows.shape.horizon) % len(data.obs)
        data.obs.take(steps, 0, rows.obs, "clip")  # the default mode would make a copy
        rows.masks[:] = data.masks[steps]
        rows.used_rows[:] = (rollout.used_rows + STRIP_ROWS - 1) // STRIP_ROWS * STRIP_ROWS
        rows.actions[:], rows.terminated[:] = data.actions[steps[:, :-1]], data.ends[steps[:, :-1]]
        rows.active[:] = np.arange(rows.shape.rows) < rows.used_rows[:, None, None]
        if self._state.size:
            rows.initial_state[:] = self._state
            backend.reassess(rows, self._state)
        return [rows]

    def join(self, played: Term, rollout: Rollout, weight: float) -> list[Term]:
        rows = self._rows
        # The gradient is divided by the rollout's rows, of which there may be fewer.
        ratio = np.count_nonzero(rollout.active[:, :-1]) / np.count_nonzero(rows.active[:, :-1])
        loss = ImitationLoss(
            rows.actions, np.full_like(rows.rewards, ratio), ImitationNumbers(weight)
        )
        return [played, Term(rows, [loss])]

    def state(self) -> State:
        return super().state() | {"memory": self._state}

    def restore(self, state: State) -> None:
        super().restore(state)
        if state["memory"].shape == self._state.shape:  # it differs with the number of ranks
            self._state[:] = state["memory"]
