"""SAC's two losses. csrc/losses/sac.h is their native form."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from puffer.learning.samples import Outputs


class NoNumbers(NamedTuple):
    pass


class Temperature(NamedTuple):
    value: float  # of a nat of entropy, in scaled reward


class TwinError:
    name, sums, numbers = "twin_error", ("error", "estimate"), NoNumbers()
    heads = "q1", "q2"

    def __init__(self, targets: np.ndarray) -> None:
        self.arrays = (targets,)

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        (targets,), (first, second) = arrays, (outputs.heads[x][:, 0] for x in self.heads)
        error = 0.5 * ((first - targets).square() + (second - targets).square())
        return error, [error, first.minimum(second)]


class SoftPolicy:
    """`action_gradient` is the lesser critic's, at the action that `noise` gives."""

    name, heads, sums = "soft_policy", ("actor",), ("entropy",)

    def __init__(self, noise: np.ndarray, action_gradient: np.ndarray, temperature: float) -> None:
        self.arrays, self.numbers = (noise, action_gradient), Temperature(temperature)

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        noise, action_gradient = arrays
        actions, log_probs = outputs.distribution.squash(noise)
        return self.numbers.value * log_probs - (action_gradient * actions).sum(1), [-log_probs]
