"""Cross-entropy with a teacher. csrc/losses/imitation.h is its native form."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from puffer.learning.samples import Outputs


class ImitationNumbers(NamedTuple):
    """The teacher is taken to be a little unsure. A policy as sure as a script would never try
    anything else, and so could never learn to do better."""

    weight: float
    smoothing: float = 0.02  # the chance that it picks any legal choice
    spread: float = 0.1  # the standard deviation of its numbers, in the policy's units


class ImitationLoss:
    """`targets` are shaped and typed as a rollout's actions. A row whose weight is 0 has none."""

    name, sums = "imitation", ("imitation",)

    def __init__(
        self, targets: np.ndarray, row_weights: np.ndarray, numbers: ImitationNumbers
    ) -> None:
        self.arrays, self.numbers = (targets, row_weights), numbers

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        (targets, row_weights), (weight, smoothing, spread) = arrays, self.numbers
        net, log_probs = outputs.policy.architecture, outputs.assess(targets)[0]
        if net.continuous:
            cost = 0.5 * (spread * (-outputs.policy.log_std).exp()).square().sum() - log_probs
        else:
            cost = -(1 - smoothing) * log_probs
            masks = (
                outputs.masks if net.masked else outputs.actor.new_ones(outputs.actor.shape).bool()
            )
            dims = zip(outputs.log_probabilities(), masks.T.split(net.action_sizes), strict=True)
            for each, allowed in dims:
                cost = cost - smoothing * each.where(allowed, 0).sum(0) / allowed.sum(0).clamp(
                    min=1
                )
        return weight * row_weights * cost, [row_weights * cost]
