"""What steers itself as a run goes on: the policy's entropy, a box's std and the step's size."""

import math

import numpy as np

from puffer.config.schema import TrainSettings
from puffer.envs.vector.interface import ANGLE, BOX
from puffer.learning.backend import Backend
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Weights
from puffer.store.state import State

# An action that changes nothing would otherwise have its std grow without end.
LEAST_LOG_STD, MOST_LOG_STD, MOST_LOG_STD_IN_BOX = -15.0, 10.0, 1.0
NORMAL_ENTROPY = 0.5 * math.log(math.tau * math.e)  # at a std of 1

# Under train.steer_boxes:
OVERSHOOT_COEF = 0.01
LAST_STD = 0.15  # the most at the end, in a box of -1 to 1; at the start it is 1
MOST_SHARERS = 8  # that bound is scaled by 1 / sqrt(dims), counting at most so many

# Where train.ent_coef is `auto`:
FIRST_BONUS, LEAST_BONUS, MOST_BONUS, BONUS_STEP = 0.01, 0.001, 0.08, 0.1
FIRST_TARGET = 0.85  # of the first entropy; it falls to 0, and so does the most bonus
ANGLE_NATS = 3.0  # from uniform to sharp

# Of the learning rate:
# A new optimizer's first steps are as long as the learning rate, whatever the gradient.
FIRST_RATE_SHARE, RATE_GROWTH, RATE_CUT = 0.003, 1.2, 0.5
# A sure policy shows no KL until a choice flips, and Muon's steps do not shrink with the gradient.
LOADED_RATE_SHARE = 0.2
USUAL_STEPS_MEMORY = 0.99  # from one rollout to the next


class Entropy:
    """How random a policy stays. Nothing lifts weights that were loaded or taught.

    The bonus grows while the entropy of choices and angles is under a falling target, and shrinks
    while it is over. A box's std follows its own gradient, under a bound that falls too.
    """

    def __init__(
        self, settings: TrainSettings, net: Architecture, is_new: bool, from_uniform: bool = False
    ) -> None:
        self._settings, self._angles = settings, len(net.dims_of(ANGLE))
        self._spans, self._falls = net.spans_box[net.dims_of(BOX)], settings.steer_boxes and is_new
        self._most = np.where(self._spans, MOST_LOG_STD_IN_BOX, MOST_LOG_STD)
        self.overshoot_coef = OVERSHOOT_COEF if settings.steer_boxes and self._spans.all() else 0
        has_others = len(self._spans) < len(net.action_kinds)
        self._steers = settings.ent_coef is None and is_new and has_others
        self._bonus = FIRST_BONUS if self._steers else LEAST_BONUS
        uniform = float(np.log(net.choice_sizes).sum()) + self._angles * math.log(math.tau)
        self._first = uniform if from_uniform else None  # or the first policy's, under masks

    def bonus(self, fraction: float) -> float:
        settings = self._settings
        if settings.ent_coef is None:
            return self._bonus
        floor = settings.min_ent_coef_ratio if settings.anneal_ent_coef else 1
        left = (1 + math.cos(math.pi * min(fraction, 1))) / 2
        return settings.ent_coef * (floor + (1 - floor) * left)

    def observe(self, entropy: float, before: Weights, fraction: float) -> None:
        """Takes an update's mean entropy, and the weights that it began with."""
        if not self._steers:
            return
        log_std = before["log_std"].tolist() if len(self._spans) else []
        entropy -= sum(log_std) + NORMAL_ENTROPY * len(log_std)
        first = self._first = entropy if self._first is None else max(self._first, entropy)
        span = first + self._angles * (ANGLE_NATS - math.log(math.tau))
        share = 1 - (first - entropy) / max(span, 1e-6)
        target = FIRST_TARGET * (1 - fraction)
        lack = math.log(max(target, 1e-3) / max(share, 1e-3))
        steered = self._bonus * math.exp(BONUS_STEP * min(max(3 * lack, -1), 1))
        self._bonus = max(min(steered, MOST_BONUS * (1 - fraction)), LEAST_BONUS)

    def bound_stds(self, backend: Backend, fraction: float) -> None:
        if not len(spans := self._spans):
            return
        most = self._most
        if self._falls:
            falling = LAST_STD ** min(fraction, 1) / math.sqrt(min(len(spans), MOST_SHARERS))
            most = np.where(spans, math.log(falling), most)
        backend.clamp("log_std", LEAST_LOG_STD, most)

    def state(self) -> State:
        """Nothing while the bonus is a number, which a resume may change to `auto`."""
        is_auto = self._settings.ent_coef is None
        return {"bonus": self._bonus, "first": self._first} if is_auto else {}

    def restore(self, state: State) -> None:
        self._bonus, self._first = state.get("bonus", self._bonus), state.get("first")


class StepSize:
    """The share of the scheduled learning rate that an update takes."""

    def __init__(self, settings: TrainSettings, is_skilled: bool) -> None:
        self._settings, self._warm_kl = settings, settings.warm_start_kl if is_skilled else None
        self._share = 1.0 if self._warm_kl is None else FIRST_RATE_SHARE
        self._most_steps = 0.0  # in any rollout of late

    def rate(self, scheduled: float, steps: float) -> float:
        """While envs wait, or as tasks run out, a rollout holds only a few episodes, and no fair
        sample. The optimizer's steps do not shrink with their number, and would undo the policy."""
        self._most_steps = max(USUAL_STEPS_MEMORY * self._most_steps, steps)
        return scheduled * self._share * min(2 * steps / self._most_steps, 1) ** 2

    def observe(self, kl: float, taught: float) -> None:
        """Loaded weights are easily undone by a new critic, and so have a lower limit."""
        settings, is_skilled = self._settings, self._warm_kl is not None
        target = self._warm_kl if is_skilled else settings.max_kl or None
        kl *= (1 - taught) ** 2  # the teacher's part of a move is no risk
        most = LOADED_RATE_SHARE if is_skilled and settings.optimizer == "muon" else 1
        change = RATE_CUT if target is not None and kl > target else RATE_GROWTH
        self._share = min(max(self._share * change, FIRST_RATE_SHARE), most)

    def state(self) -> State:
        return {"rate_share": self._share, "most_steps": self._most_steps}

    def restore(self, state: State) -> None:
        is_steered = self._settings.max_kl or self._warm_kl is not None
        self._share = state["rate_share"] if is_steered else 1.0
        self._most_steps = state["most_steps"]

    def forget_warmth(self) -> None:
        self._warm_kl, self._share = None, 1.0
