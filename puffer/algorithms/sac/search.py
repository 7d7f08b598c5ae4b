"""How widely the policy explores. One that settles before it has found a rare reward never will."""

import numpy as np

from puffer.algorithms.exploration.signs import SHAPED, count_finds, likeness
from puffer.experience.rollout import Rollout
from puffer.store.state import State

PROBES = 8  # rollouts under fresh noise, which show whether the reward is shaped
ENOUGH_FINDS = 4
LAST_SHARE = 0.6  # of the run, at which a search ends whatever it has found
FIRST_ENTROPY = 0.6  # in a dimension, where uniform has 0.69
SETTLING_SHARE = 0.3  # of what is left of the run when the search ends
HURRIED_SHARE = 0.03  # where random play loses reward at each step, and can end its episode


class Search:
    """While it lasts, the entropy stays high and the noise drifts. That carries an agent further,
    but it would also teach a body that has a gait to learn to tumble."""

    def __init__(self, last_entropy: float, is_needed: bool, is_warm: bool) -> None:
        self._entropies = last_entropy if is_warm else FIRST_ENTROPY, last_entropy
        self._likenesses: list[float] = []
        self._probes = is_needed and not is_warm
        self._earned, self._endings = 0.0, 0  # while it probes
        self._finds, self._ended_at = 0, None if self._probes else 0.0

    def observe(self, rollout: Rollout, fraction: float) -> None:
        if len(self._likenesses) < PROBES and self._probes:
            self._likenesses.append(likeness(rollout))
            self._earned += float(rollout.rewards.sum(dtype=float))
            self._endings += int(np.count_nonzero(rollout.terminated))
        if self._ended_at is not None:
            return
        self._finds += count_finds(rollout)
        is_shaped = sum(self._likenesses) > SHAPED * PROBES
        if is_shaped or self._finds >= ENOUGH_FINDS or fraction >= LAST_SHARE:
            self._ended_at = fraction

    @property
    def drifts(self) -> bool:
        return self._ended_at is None and len(self._likenesses) == PROBES

    def entropy(self, fraction: float) -> float:
        """The aim, in each dimension. A policy that is kept random where that costs reward would
        learn to end its episodes, and so settles sooner."""
        settling = HURRIED_SHARE if self._earned < 0 < self._endings else SETTLING_SHARE
        first = fraction if self._ended_at is None else self._ended_at
        share = (fraction - first) / (settling * (1 - first)) if fraction < 1 else 1
        return float(np.interp(share, (0, 1), self._entropies))

    def state(self) -> State:
        return {
            "likenesses": self._likenesses,
            "outcomes": [self._earned, self._endings],
            "finds": self._finds,
            "ended_at": self._ended_at,
        }

    def restore(self, state: State) -> None:
        self._likenesses, self._finds = state["likenesses"], state["finds"]
        self._earned, self._endings = state["outcomes"]
        self._ended_at = state["ended_at"]
