"""What real steps show of how a goal env treats its goal, beyond what its methods say.

A wrapper may scale the reward, and `step` may pay a bonus, end the episode or draw a new goal when
one is reached. Until a real step shows any of that, it is presumed not to.
"""

import math
from typing import NamedTuple

import numpy as np

from puffer.envs.python.goals import STEP, CannotCopy

# `distance` is from the goal after the step, and `was` before it. The others are flags.
EVIDENCE = np.dtype([*STEP.descr, *((x, float) for x in ("ended", "replaced", "distance", "was"))])
ROUNDING = 1e-5  # of the largest number, in float32 arithmetic
CHANCE = 0.01  # a pattern that is likelier by chance is no rule
LEAST_EVENTS, RARE = 5, 0.2  # a share of steps above this may be a policy's that stays at its goal
UNEXPLAINED = 0.35  # of a variance; what leaves less depends on the goal


class Reach(NamedTuple):
    """Something happens from some nearness to the goal up. Between these two it is not known."""

    highest_without: float = np.inf
    lowest_with: float = np.inf

    @property
    def is_seen(self) -> bool:
        return self.lowest_with < np.inf

    def covers(self, nearness: np.ndarray) -> np.ndarray:
        return nearness >= self.lowest_with

    def is_unsure(self, nearness: np.ndarray) -> np.ndarray:
        return (nearness > self.highest_without) & (nearness < self.lowest_with)


class GoalRules(NamedTuple):
    scale: float = 1.0  # of the goal's share of a reward
    bonus: float = 0.0
    pays: Reach = Reach()  # the bonus
    ends: Reach = Reach()
    replaces: Reach = Reach()
    heeds_method: bool = True  # compute_terminated

    def agrees_with(self, earlier: "GoalRules") -> bool:
        """The copies that the earlier rules made still hold."""
        now, then = ((x.ends.is_seen, x.replaces.is_seen, x.heeds_method) for x in (self, earlier))
        is_alike = math.isclose(self.scale, earlier.scale, rel_tol=1e-3)
        return now == then and is_alike and math.isclose(self.bonus, earlier.bonus, rel_tol=0.1)


def _margin(values: np.ndarray) -> float:
    return ROUNDING * float(abs(values).max(initial=0))


def _reach(nearness: np.ndarray, happened: np.ndarray) -> Reach:
    without = nearness[~happened].max(initial=-np.inf) + _margin(nearness)
    above = np.sort(nearness[nearness > without])
    if not len(above) or happened.mean() ** len(above) > CHANCE:
        return Reach()
    # Where it has other causes too, the lowest few may be those.
    otherwise = happened[nearness <= without].mean()
    doubtful = int(math.log(CHANCE**2, otherwise)) if otherwise else 0
    return Reach(without, above[min(doubtful, len(above) - 1)] - _margin(nearness))


def _halves(nearness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flags for the lower and the upper half of their range. Where all are alike, all are lower."""
    upper = nearness > (nearness.min() + nearness.max()) / 2 + _margin(nearness)
    return ~upper, upper


def _exact_slope(x: np.ndarray, y: np.ndarray) -> float | None:
    """Of a line through most points, in each half. Through one point, it goes through 0 too."""
    lower, upper = halves = _halves(x)
    if upper.any():
        pairs = [np.resize(np.flatnonzero(each), len(x)) for each in halves]
        slope = np.median((y[pairs[1]] - y[pairs[0]]) / (x[pairs[1]] - x[pairs[0]]))
    elif not x[0] or (slope := np.median(y) / x[0]) <= 0:
        return None
    rest = y - slope * x
    is_on = abs(rest - np.median(rest)) <= _margin(y)
    return float(slope) if all(is_on[x].mean() > 0.5 for x in (lower, upper) if x.any()) else None


def _rewards(steps: np.ndarray) -> GoalRules:
    shares, rewards = steps["share"], steps["reward"]
    far, near = _halves(nearness := steps["nearness"])
    units = [shares] * near.any().item() + [steps["computed"], steps["inner"]]
    exact = next((x for each in units if (x := _exact_slope(each, rewards)) is not None), None)
    scale = 1.0 if exact is None else exact
    rest = rewards - scale * shares
    pays = _reach(nearness, rest > rest[far].max() + rest[far].std() + _margin(rewards))
    is_paid = pays.covers(nearness)
    bonus = np.median(rest[is_paid]) - np.median(rest[~is_paid]) if pays.is_seen else 0.0
    rest -= bonus * is_paid
    if near.any():  # other costs go with the distance too, once a policy has learned
        gain, error = (np.median(x[near]) - np.median(x[far]) for x in (scale * shares, rest))
    else:
        gain, error = -np.median(shares), np.median(rewards - steps["inner"]) * (exact is None)
    noise = np.median(abs(rest[far] - np.median(rest[far])))
    if scale <= 0 or abs(error) > max(gain / 2, 4 * noise, _margin(rewards)):
        raise CannotCopy("its rewards do not follow compute_reward")
    return GoalRules(scale, float(bonus), pays)


def _reach_of(steps: np.ndarray, event: str, otherwise: str) -> Reach:
    """Refuses an event that goes by the goal in another way: only after a while there, a step
    after it was reached, or far from it."""
    reach = _reach(steps["nearness"], steps[event] > 0)
    steps = steps[~reach.covers(steps["nearness"])]
    if (count := (happened := steps[event] > 0).sum()) >= LEAST_EVENTS:
        nearnesses = steps["nearness"], -steps["was"]
        as_near = min(np.mean(x >= x[happened].min() - _margin(x)) for x in nearnesses)
        is_far = _reach(steps["distance"], happened).covers(steps["distance"][happened]).all()
        if is_far or (as_near < RARE and as_near**count < CHANCE**2):
            raise CannotCopy(otherwise)
    return reach


def goal_rules(steps: np.ndarray) -> GoalRules:
    """Takes EVIDENCE."""
    has_ended, is_over = steps["ended"] > 0, steps["is_over"] > 0
    heeds_method = not (is_over & ~has_ended).any()
    ends = _reach_of(
        steps[~(is_over & heeds_method)],
        "ended",
        "its episodes end by the goal, in a way that needs compute_terminated",
    )
    replaces = _reach_of(
        steps[~has_ended], "replaced", "it replaces a goal, but not in the step that reaches it"
    )
    return _rewards(steps)._replace(ends=ends, replaces=replaces, heeds_method=heeds_method)


def _fit(features: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By least squares. Gives the slopes, and the variance that they leave."""
    features, values = features - features.mean(axis=0), values - values.mean(axis=0)
    slopes = np.linalg.lstsq(features, values, rcond=ROUNDING)[0]
    return slopes, (values - features @ slopes).var(axis=0)


def check_other_rewards(steps: np.ndarray, rules: GoalRules) -> None:
    """Takes early steps. Later, all that a policy does goes with its goal."""
    bonuses = rules.bonus * rules.pays.covers(steps["nearness"])
    rest = steps["reward"] - rules.scale * steps["share"] - bonuses
    left = _fit(np.c_[steps["distance"], steps["was"]], rest)[1]
    if rest.std() > _margin(steps["reward"]) and left < UNEXPLAINED * rest.var():
        raise CannotCopy("a part of its reward depends on the goal, and is not in compute_reward")


def goal_features(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    return np.column_stack([desired, np.linalg.norm(achieved - desired, axis=1)])


def goal_slopes(achieved: np.ndarray, desired: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[features, others]: how the rest of an observation shows the goal, as an offset to it does.

    Takes episodes' first observations, on which the policy has had no effect.
    """
    (slopes, left), (_, by_chance) = (
        _fit(np.c_[achieved, goal_features(achieved, goals)], others)
        for goals in (desired, np.roll(desired, 1, axis=0))
    )
    rounding = (ROUNDING * abs(others).max(axis=0)) ** 2
    shows_goal = (left < UNEXPLAINED * by_chance) & (by_chance > rounding)
    if (left > rounding)[shows_goal].any():
        raise CannotCopy("the rest of its observation depends on the goal")
    return np.asarray(slopes[achieved.shape[1] :] * shows_goal)
