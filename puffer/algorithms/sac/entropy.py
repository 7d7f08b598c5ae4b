"""The entropy at which the temperature aims, as a run goes on."""

import math

import numpy as np

from puffer.experience.rollout import Rollout
from puffer.learning.controllers import FIRST_TARGET
from puffer.learning.returns import SHAPED, autocorrelation, count_successes
from puffer.store.state import State

PROBES = 8  # rollouts under fresh noise, which show whether the reward is shaped
ENOUGH_SUCCESSES = 4
LAST_SHARE = 0.6  # of the run, from which the target falls whatever has been found
FIRST_ENTROPY = 0.6  # in a dimension, where uniform has 0.69
SETTLING_SHARE = 0.05  # of what is left of the run by then, over which it falls


class EntropySchedule:
    """The target stays high, and the noise drifts, until a rare reward has been found. Drift
    carries an agent further, but keeps a body from learning a gait, so a shaped reward ends it."""

    def __init__(self, last_entropy: float, is_needed: bool, is_skilled: bool) -> None:
        self._entropies = last_entropy if is_skilled else FIRST_ENTROPY, last_entropy
        self._correlations: list[float] = []
        self._is_skilled = is_skilled
        self._probes = is_needed and not is_skilled
        self._successes, self._ended_at = 0, None if self._probes else 0.0

    def observe(self, rollout: Rollout, fraction: float) -> None:
        if len(self._correlations) < PROBES and self._probes:
            self._correlations.append(autocorrelation(rollout))
        if self._ended_at is not None:
            return
        self._successes += count_successes(rollout)
        is_shaped = sum(self._correlations) > SHAPED * PROBES
        if is_shaped or self._successes >= ENOUGH_SUCCESSES or fraction >= LAST_SHARE:
            self._ended_at = fraction

    @property
    def drifts(self) -> bool:
        return self._ended_at is None and len(self._correlations) == PROBES

    def entropy(self, fraction: float) -> float:
        """The target, in each dimension."""
        first = fraction if self._ended_at is None else self._ended_at
        share = (fraction - first) / (SETTLING_SHARE * (1 - first)) if fraction < 1 else 1
        return float(np.interp(share, (0, 1), self._entropies))

    def choice_share(self, fraction: float) -> float:
        """The target of choices, as a share of a uniform one's entropy. It falls as PPO's does, to
        the share of its width over which a box of the target's entropy would be uniform."""
        falling = 0 if self._is_skilled else FIRST_TARGET * (1 - fraction)
        return max(falling, math.exp(self.entropy(fraction)) / 2)

    def state(self) -> State:
        return {
            "likenesses": self._correlations,
            "finds": self._successes,
            "ended_at": self._ended_at,
        }

    def restore(self, state: State) -> None:
        self._correlations, self._successes = state["likenesses"], state["finds"]
        self._ended_at = state["ended_at"]
