"""Elo ratings: a lead of 400 is odds of ten to one, and a draw is half a win."""

import math
from collections.abc import Iterable
from typing import NamedTuple

SCALE = 400 / math.log(10)
PRECISION = 0.01


class Record(NamedTuple):
    """Some games against one opponent."""

    rating: float  # the opponent's
    points: float
    games: float


def expected_score(lead: float) -> float:
    return (1 + math.tanh(lead / SCALE / 2)) / 2


def lead_of(score: float) -> float:
    """Infinite at 0 and at 1."""
    if not 0 < score < 1:
        return math.copysign(math.inf, score - 0.5)
    return SCALE * math.log(score / (1 - score))


def likeliest_rating(records: Iterable[Record], guess: float) -> float:
    """By Newton's method. The records must hold some points, and lack some."""
    records, rating, step = list(records), guess, math.inf
    while abs(step) > PRECISION:
        surplus = slope = 0.0
        for record in records:
            expected = expected_score(rating - record.rating)
            surplus += record.points - record.games * expected
            slope += record.games * expected * (1 - expected)
        # Far from the opponents' ratings the slope vanishes, and a whole step would overshoot.
        step = SCALE * surplus / max(slope, abs(surplus), 1e-300)
        rating += step
    return rating
