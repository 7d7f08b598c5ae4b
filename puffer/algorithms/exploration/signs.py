"""What a rollout's rewards say of whether they show the way."""

import numpy as np

from puffer.experience.rollout import Rollout

SHAPED = 0.5  # a cost that is this like the last step's depends on the state, and shows the way


def count_finds(rollout: Rollout) -> int:
    """A find is a reward above 0; or, where every step costs, an ending that costs no more."""
    rewards, ends = rollout.rewards, rollout.terminated
    if rewards.min() >= 0 or not ends.any():  # which saves picking out the steps
        return int(np.count_nonzero(rewards > 0))
    usual = rewards[rollout.active[:, :-1] & ~ends]
    best = usual.max() if len(usual) else 0
    return int(np.count_nonzero((rewards > 0) | (ends & (best < 0) & (rewards >= best))))


def rewards_vary(rollout: Rollout) -> bool:
    """Any reward for an agent that did not act counts too."""
    rewards, acted = rollout.rewards, rollout.active[:, :-1]
    if acted.all():
        return bool(np.ptp(rewards) > 0)
    return bool((acted.any() and np.ptp(rewards[acted]) > 0) or rewards[~acted].any())


def likeness(rollout: Rollout) -> float:
    """The correlation of each reward with the next, within episodes."""
    goes_on = rollout.active[:, :-1] & ~(rollout.terminated | rollout.truncated)
    pairs = goes_on[:, :-1] & goes_on[:, 1:]
    now, then = (x[pairs].astype(float) for x in (rollout.rewards[:, :-1], rollout.rewards[:, 1:]))
    if not (len(now) and np.isfinite(now + then).all() and np.ptp(now) and np.ptp(then)):
        return 0
    return float(np.mean((now - now.mean()) * (then - then.mean())) / (now.std() * then.std()))
