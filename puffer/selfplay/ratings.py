"""Elo ratings: a lead of 400 is odds of ten to one, and a draw is half a win."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SCALE = 400 / math.log(10)
PRECISION = 0.01
MOST_STEPS = 100


class Record(NamedTuple):
    """Some games against one opponent."""

    rating: float  # the opponent's
    points: float
    games: float


class Pairing(NamedTuple):
    """Some games between two players."""

    player: int
    opponent: int
    points: float  # the first's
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


def fitted_ratings(pairings: Iterable[Pairing], anchor: int) -> dict[int, float]:
    """The likeliest for all at once (Bradley and Terry, 1952), with the anchor's at 0.

    Draws, even imagined ones, must link every player to the anchor.
    """
    first, second, points, games = map(np.array, zip(*pairings, strict=True))
    players = np.array(sorted({*first.tolist(), *second.tolist()} - {anchor}))
    sides = (first[:, None] == players).astype(float) - (second[:, None] == players)
    ratings = np.zeros(len(players))
    for _ in range(MOST_STEPS):
        expected = (1 + np.tanh(sides @ ratings / 2)) / 2
        curvature = np.einsum("gi,g,gj->ij", sides, games * expected * (1 - expected), sides)
        step = np.linalg.solve(curvature, (points - games * expected) @ sides)
        ratings += step / max(abs(step).max(), 1)
        if SCALE * abs(step).max() < PRECISION:
            break
    return dict(zip(players.tolist(), (SCALE * ratings).tolist(), strict=True)) | {anchor: 0.0}
