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
    heads = "actor", "critic"

    def __init__(self, targets: np.ndarray) -> None:
        self.arrays = (targets,)

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        (targets,), first, second = arrays, outputs.heads["actor"][:, 0], outputs.values
        error = 0.5 * ((first - targets).square() + (second - targets).square())
        return error, [error, first.minimum(second)]


class SoftPolicy:
    """`gains` is the lesser critic's slope at the action that `noise` gives."""

    name, heads, sums = "soft_policy", ("actor",), ("entropy",)

    def __init__(self, noise: np.ndarray, gains: np.ndarray, temperature: float) -> None:
        self.arrays, self.numbers = (noise, gains), Temperature(temperature)

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        noise, gains = arrays
        actions, log_probs = outputs.distribution.squash(noise)
        return self.numbers.value * log_probs - (gains * actions).sum(1), [-log_probs]
