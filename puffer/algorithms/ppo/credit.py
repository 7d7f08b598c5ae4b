"""When the env pays: which says how far back a reward is credited, and where episodes end."""

import numpy as np

from puffer.experience.rollout import Rollout

# Lambda, by when the reward is paid. One step of a box moves little, so it needs a longer trace.
AS_IT_GOES, AS_IT_GOES_IN_BOXES, AT_THE_END = 0.85, 0.92, 0.98
VERDICT = 4  # times the mean size of a reward. At most a quarter of all steps can pay that much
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


def verdicts(rollout: Rollout) -> np.ndarray:
    """The episodes that ran out of time on a large reward, and all that ran out."""
    if not rollout.truncated.any():
        return np.zeros(2)
    sizes = np.abs(rollout.rewards)
    last, steps = sizes[rollout.truncated], np.count_nonzero(rollout.active[:, :-1])
    return np.array([np.count_nonzero(last * steps > VERDICT * sizes.sum()), len(last)], float)


def limit_is_an_end(verdicts: np.ndarray) -> bool:
    """An env that pays for reaching it cannot go on from there. A critic that took it to would
    count that pay again at every step beyond."""
    return bool(2 * verdicts[0] > verdicts[1] + 4)  # a few may be chance
