"""Judging trials: which is the best so far, and which cannot become it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

MIN_TRIALS_TO_PRUNE = 5
QUARTER_WAY, HALF_WAY = 0.25, 0.5
NEAR_BEST = 0.01  # of the best score; the quickest trial this near to it wins
Curve = Sequence[tuple[float, float, float]]


@dataclass(frozen=True)
class Outcome:
    number: int
    status: str  # done, pruned or failed
    score: float | None = None
    seconds: float | None = None
    detail: str = ""
    half_way: float | None = None  # its score when half its budget was spent
    quarter_way: float | None = None


def score_at(curve: Curve, share_of_budget: float) -> float | None:
    return next((value for share, _, value in curve if share >= share_of_budget), None)


def winner(done: Sequence[Outcome], sign: int) -> Outcome:
    best = max(sign * (each.score or 0) for each in done)
    near = (each for each in done if sign * (each.score or 0) >= best - NEAR_BEST * abs(best))
    return min(near, key=lambda each: each.seconds or 0)


def is_hopeless(curve: Curve, done: Sequence[Outcome], sign: int) -> bool:
    """Among the trials that have finished, it was in the worst quarter after a quarter of its
    budget, or in the worse half after half; or it is behind the winner after thrice its time.

    Optuna's own pruners take one objective, and there are two here.
    """
    if len(done) < MIN_TRIALS_TO_PRUNE or not curve:
        return False
    earlier = [each.quarter_way for each in done], [each.half_way for each in done]
    for quartile, share in enumerate((QUARTER_WAY, HALF_WAY)):
        own, marks = score_at(curve, share), [sign * x for x in earlier[quartile] if x is not None]
        is_known = len(marks) >= MIN_TRIALS_TO_PRUNE
        if own is not None and is_known and sign * own < statistics.quantiles(marks)[quartile]:
            return True
    best, (_, seconds, value) = winner(done, sign), curve[-1]
    return seconds > 3 * (best.seconds or 0) and sign * value < sign * (best.score or 0)
