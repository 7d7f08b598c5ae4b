"""How far back a reward is credited, where train.gae_lambda is `auto`."""

import numpy as np

from puffer.experience.rollout import Rollout

# Lambda, by when the reward is paid. One step of a box moves little, so it needs a longer trace.
AS_IT_GOES, AS_IT_GOES_IN_BOXES, AT_THE_END = 0.85, 0.92, 0.98
MEMORY = 0.95  # of the sums, from one rollout to the next


def paid(rollout: Rollout) -> np.ndarray:
    """The size of its rewards: those that end an episode, and all."""
    sizes = np.abs(rollout.rewards)
    last = sizes[rollout.terminated | rollout.truncated]
    return np.array([last.sum(dtype=float), sizes.sum(dtype=float)])


def lambda_for(sums: np.ndarray, has_boxes: bool) -> float:
    """Leaning on the critic takes out noise. But a verdict at the end may be on deeds that the
    observation no longer shows, and then only a long trace reaches them."""
    share = float(sums[0] / sums[1]) if sums[1] > 0 else 0
    least = AS_IT_GOES_IN_BOXES if has_boxes else AS_IT_GOES
    return least + (AT_THE_END - least) * share**2
