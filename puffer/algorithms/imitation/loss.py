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
    std: float = 0.1  # a box's, or about an angle's half-width


class ImitationLoss:
    """`targets` are shaped and typed as a rollout's actions. A row whose weight is 0 has none."""

    name, heads, sums = "imitation", ("actor",), ("imitation",)

    def __init__(
        self, targets: np.ndarray, row_weights: np.ndarray, numbers: ImitationNumbers
    ) -> None:
        self.arrays, self.numbers = (targets, row_weights), numbers

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        (targets, row_weights), (weight, smoothing, std) = arrays, self.numbers
        cost = outputs.distribution.cross_entropy(targets, smoothing, std)
        return weight * row_weights * cost, [row_weights * cost]
