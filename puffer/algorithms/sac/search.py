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


class Search:
    """While it lasts, the entropy stays high and the noise drifts. That carries an agent further,
    but it would also teach a body that has a gait to learn to tumble."""

    def __init__(self, last_entropy: float, is_needed: bool, is_warm: bool) -> None:
        self._entropies = last_entropy if is_warm else FIRST_ENTROPY, last_entropy
        self._likenesses: list[float] = []
        self._finds, self._ended_at = 0, None if is_needed and not is_warm else 0.0

    def observe(self, rollout: Rollout, fraction: float) -> None:
        if self._ended_at is not None:
            return
        self._finds += count_finds(rollout)
        if len(self._likenesses) < PROBES:
            self._likenesses.append(likeness(rollout))
        is_shaped = sum(self._likenesses) > SHAPED * PROBES
        if is_shaped or self._finds >= ENOUGH_FINDS or fraction >= LAST_SHARE:
            self._ended_at = fraction

    @property
    def drifts(self) -> bool:
        return self._ended_at is None and len(self._likenesses) == PROBES

    def entropy(self, fraction: float) -> float:
        """The aim, in each dimension."""
        first = fraction if self._ended_at is None else self._ended_at
        share = (fraction - first) / (SETTLING_SHARE * (1 - first))
        return float(np.interp(share, (0, 1), self._entropies))

    def state(self) -> State:
        return {"likenesses": self._likenesses, "finds": self._finds, "ended_at": self._ended_at}

    def restore(self, state: State) -> None:
        self._likenesses, self._finds = state["likenesses"], state["finds"]
        self._ended_at = state["ended_at"]
