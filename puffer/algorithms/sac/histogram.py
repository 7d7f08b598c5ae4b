"""A value as the mean of a softmax over bins. csrc/nn/heads/histogram.h is its native form."""

import math
from typing import TYPE_CHECKING

import numpy as np

from puffer._core.bindings import BINS

if TYPE_CHECKING:
    from torch import Tensor

BIN_UNIT, BIN_GROWTH, TARGET_STD = 8.0, 6.0, 0.75
PLACES = np.arange(BINS) - (BINS - 1) / 2
# Of new critics. Far bins must start unlikely, or their size would drown the mean in noise.
FIRST_LOGITS = -abs(PLACES) / 2


def _places(like: "Tensor") -> "Tensor":
    """Made on its device, so that a CUDA graph may hold them."""
    return like.new_ones(BINS).cumsum(0) - (BINS + 1) / 2


def mean_of(outputs: "Tensor") -> "Tensor":
    """Of logits [rows, BINS]; or of plain values [rows, 1]."""
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    return outputs.softmax(1) @ (BIN_UNIT * (_places(outputs) / BIN_GROWTH).sinh())


def cost_of(outputs: "Tensor", targets: "Tensor") -> "Tensor":
    """The cross-entropy with a Gaussian whose mean is the target; or half the squared error."""
    if outputs.shape[1] == 1:
        return 0.5 * (outputs[:, 0] - targets).square()
    stretch = math.exp(0.5 * (TARGET_STD / BIN_GROWTH) ** 2)
    centres = (BIN_GROWTH * (targets / BIN_UNIT / stretch).asinh()).clamp(PLACES[0], PLACES[-1])
    wanted = (-0.5 * ((centres[:, None] - _places(outputs)) / TARGET_STD).square()).softmax(1)
    return -(wanted * outputs.log_softmax(1)).sum(1)
