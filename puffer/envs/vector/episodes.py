"""The sums that blocks keep of their episodes."""

import math
from collections.abc import Sequence

import numpy as np

LOG_KEYS = ("n", "episode_return", "episode_length", "score", "perf")  # as PUF_LOG_*
# Where an env has no metrics: how many of the episodes logged so far have proved to be lost lives.
RETRACTED = len(LOG_KEYS)
RECENT_EPISODES = 100  # over which training logs a mean


def episode_means(sums: np.ndarray | list[float], metrics: Sequence[str]) -> dict[str, float]:
    """From float64 sums[LOG_SIZE]. Empty if no episode has ended."""
    count = float(sums[0])
    if not count:
        return {}
    means = zip((*LOG_KEYS, *metrics), (float(each) / count for each in sums), strict=False)
    return {key: mean for key, mean in means if not math.isnan(mean)} | {"n": count}
