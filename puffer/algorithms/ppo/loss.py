"""PPO's loss (Schulman et al., 2017). csrc/losses/ppo.h is its native form."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from puffer.learning.samples import Outputs


class PpoArrays(NamedTuple):
    actions: np.ndarray  # these three are the rollout's
    log_probs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray  # the value's target is this plus `values`
    importance: np.ndarray | None  # weights the policy loss


class PpoNumbers(NamedTuple):
    advantage_shift: float  # the policy sees (advantage - shift) * scale
    advantage_scale: float
    clip: float
    value_clip: float
    value_coef: float
    entropy_coef: float
    # On how far a box's means lie beyond -1 to 1. Out there every sample is clipped alike, so
    # reward could never bring them back.
    overshoot_coef: float = 0


class PpoLoss:
    name, sums = "ppo", ("policy", "value", "entropy", "approx_kl", "clip_fraction")
    heads = "actor", "critic"

    def __init__(self, arrays: PpoArrays, numbers: PpoNumbers) -> None:
        self.arrays, self.numbers = arrays, numbers

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        ppo, (actions, old_log_probs, old_values, advantages, importance) = self.numbers, arrays
        distribution = outputs.distribution
        log_probs, entropy = distribution.assess(actions)
        advantages = advantages.to(outputs.values)

        log_ratio = (log_probs - old_log_probs).where(outputs.active, 0)
        ratio = log_ratio.exp()
        cost = (ppo.advantage_shift - advantages) * ppo.advantage_scale
        if importance is not None:
            cost = cost * importance
        plain, clipped = cost * ratio, cost * ratio.detach().clamp(1 - ppo.clip, 1 + ppo.clip)
        policy = clipped.where(plain < clipped, plain)

        change = outputs.values - old_values
        error = (change - advantages).square()
        limited = change.detach().clamp(-ppo.value_clip, ppo.value_clip)
        clipped_error = (limited - advantages).square()
        error = 0.5 * clipped_error.where(error < clipped_error, error)

        loss = policy + ppo.value_coef * error - ppo.entropy_coef * entropy
        if (overshoot := distribution.overshoot()) is not None:
            loss = loss + ppo.overshoot_coef * overshoot
        excess = ratio.detach() - 1
        return loss, [policy, error, entropy, excess - log_ratio, excess.abs() > ppo.clip]
