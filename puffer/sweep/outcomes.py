"""Judging trials: which is the best so far, and which cannot become it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

MIN_TRIALS_TO_PRUNE = 5
HALF_WAY = 0.5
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
    evaluated: bool = False  # or else the score is training's own


def score_half_way(curve: Curve) -> float | None:
    return next((value for share, _, value in curve if share >= HALF_WAY), None)


def winner(done: Sequence[Outcome], sign: int) -> Outcome:
    best = max(sign * (each.score or 0) for each in done)
    near = (each for each in done if sign * (each.score or 0) >= best - NEAR_BEST * abs(best))
    return min(near, key=lambda each: each.seconds or 0)


def is_hopeless(curve: Curve, done: Sequence[Outcome], sign: int) -> bool:
    """It was in the worst quarter half way, or it is behind the winner after thrice its time.

    Optuna's own pruners take one objective, and there are two here.
    """
    marks = [sign * each.half_way for each in done if each.half_way is not None]
    if len(marks) < MIN_TRIALS_TO_PRUNE or not curve:
        return False
    best, half_way, (_, seconds, value) = winner(done, sign), score_half_way(curve), curve[-1]
    if half_way is not None and sign * half_way < statistics.quantiles(marks)[0]:
        return True
    return seconds > 3 * (best.seconds or 0) and sign * value < sign * (best.score or 0)
