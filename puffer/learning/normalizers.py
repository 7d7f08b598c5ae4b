"""Running statistics of observations and rewards, as arrays of sums that ranks can add."""

import numpy as np

from puffer._core import bindings
from puffer.experience.rollout import Rollout
from puffer.policy.weights import Weights

VARIANCE_FLOOR = 1e-8
LOADED_COUNT = 1e6  # how many observations the scaling of loaded weights stands for


def observation_sums(rollout: Rollout, pool: bindings.Pool) -> np.ndarray:
    """[3, obs_size]: the count, sum and sum of squares over active rows."""
    sums = np.empty((len(rollout), 2, rollout.obs.shape[-1]))
    rollout.core.sum_observations(pool, sums)
    count = np.full((1, sums.shape[-1]), np.count_nonzero(rollout.active[:, :-1]))
    return np.concatenate([count, sums.sum(axis=0)])


def sums_behind(weights: Weights) -> np.ndarray:
    """Observation sums that give these weights' scaling."""
    mean, scale = weights["obs_offset"].astype(float), weights["obs_scale"].astype(float)
    variance = 1 / np.maximum(scale**2, VARIANCE_FLOOR)
    sums: np.ndarray = LOADED_COUNT * np.stack([np.ones_like(mean), mean, variance + mean**2])
    return sums


def standardizing(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offset and scale that give mean 0 and spread 1."""
    mean, square = sums[1:] / np.maximum(sums[0], 1)
    return mean, 1 / np.sqrt(np.maximum(square - mean**2, 0) + VARIANCE_FLOOR)


def return_sums(rollout: Rollout, gamma: float) -> np.ndarray:
    """[2]: the count and squared sum of discounted rewards so far, in an episode and a segment."""
    discounted = rollout.rewards.astype(float)
    kept = gamma * ~(rollout.terminated | rollout.truncated)
    for step in range(1, rollout.shape.horizon):
        discounted[:, step] += kept[:, step - 1] * discounted[:, step - 1]
    counted = discounted[rollout.active[:, :-1]]
    return np.array([len(counted), np.square(counted).sum()])


def reward_scale(sums: np.ndarray) -> float:
    return float(np.sqrt(sums[0] / sums[1])) if sums[1] > 0 else 1.0
