"""A finished run's score beside random play's and the expert's, and what to try if it is behind."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

from puffer.policy.lineup import Lineup
from puffer.report.log import Log
from puffer.training.delivery import Delivery
from puffer.training.evaluation import leaving_no_trace
from puffer.training.judging import SHARE, Judge, is_ahead
from puffer.training.symptoms import RISE
from puffer.training.trainer import Trainer

EXPERT_SECONDS = 1.0  # or that share of the run's time, if it is more: a script may search for long
NEAR = 0.05  # of the expert's score, or of the way to it from random play if that is less

LONGER = "it was still improving: try a larger budget"


def standing(trainer: Trainer, delivery: Delivery, stops: Callable[[], bool]) -> dict[str, Any]:
    """For the summary. Every rank must call this together. Where sides play each other, a score
    says as much of the one as of the other, and nothing is given."""
    is_contest = trainer.league or isinstance(trainer.architecture, Lineup)
    judge = delivery.judge(stops)
    if is_contest or trainer.was_signalled or not judge:
        return {}
    with trainer.feed.at_rest(), leaving_no_trace():
        is_level = any(each.is_zero_sum for each in trainer.symptoms)
        own = {} if is_level else _compare(trainer, delivery, judge)
    return trainer.ranks.broadcast(own)


def _compare(trainer: Trainer, delivery: Delivery, judge: Judge) -> dict[str, Any]:
    """Those that may never end an episode come last, since they would use up the allowance."""
    weights = delivery.policy().weights
    if not (policy := judge.score(weights)):
        return {}
    has_expert = trainer.envs.has_expert or trainer.envs.teacher
    expert = _experts_score(trainer, judge) if has_expert else {}
    results = {"policy": policy, "random": judge.script_score("random"), "expert": expert}
    if not (results["random"] or expert):
        return {}
    results["greedy"] = judge.score(weights, True) if _is_behind(policy, results) else {}
    scores = {f"judged/{name}": each["score"] for name, each in results.items() if each}
    advice = "" if trainer.stop_reason == "stop_score" else _advice(trainer, delivery, results)
    return scores | {"judged/episodes": policy["episodes"]} | ({"advice": advice} if advice else {})


def _experts_score(trainer: Trainer, judge: Judge) -> Log:
    stops, allowed = judge.stops, max(SHARE * trainer.progress.uptime, EXPERT_SECONDS)
    deadline = time.monotonic() + allowed
    judge.stops = lambda: stops() or time.monotonic() > deadline
    result, judge.stops = judge.script_score("expert"), stops
    return result


def _is_behind(result: Log, results: dict[str, Log]) -> bool:
    if not is_ahead(expert := results["expert"], result):
        return False
    way = expert["score"] - (results["random"] or result)["score"]
    return expert["score"] - result["score"] > NEAR * min(way, abs(expert["score"]))


def _advice(trainer: Trainer, delivery: Delivery, results: dict[str, Log]) -> str:
    policy, chance, greedy = results["policy"], results["random"], results["greedy"]
    train, is_behind = trainer.config.train, _is_behind(policy, results)
    if any(set(each.state["said"]) - {"slow"} for each in trainer.symptoms):
        return ""  # a notice has named the cause
    if greedy and not _is_behind(greedy, results):
        return "its noise holds it back: take its likeliest actions, as --greedy does"
    if delivery.policy().steps < trainer.progress.steps:
        is_rising = False
    else:
        is_rising = _is_rising(delivery.curve, chance["score"] if chance else math.nan)
    if is_behind and train.imitates_expert:
        if is_rising or not greedy:  # unplayed, its likeliest actions may be a good copy
            return LONGER if is_rising else ""
        return (
            "it cannot copy the expert: check that the observation shows all that the expert "
            "reads, and then try a larger --policy.hidden-size"
        )
    imitate = "--train.imitate=expert" if is_behind and train.algorithm == "ppo" else ""
    # A few episodes may not show a gain that training's many do.
    has_learned = is_ahead(policy, chance) or trainer.symptoms[0].state["improved"]
    if chance and (is_ahead(chance, policy) or not has_learned):
        flat = "it is no better than random play: see docs/when-it-does-not-learn.md"
        return flat + (imitate and f", or try {imitate}")
    if is_rising:
        return LONGER + (imitate and f", or {imitate}")
    if is_behind:
        start = f"try {imitate}, and " if imitate else ""
        return f"it has levelled off under the expert: {start}see docs/design.md"
    return ""


def _is_rising(curve: list[list[float]], chance: float) -> bool:
    """The run's last quarter gained on the one before it, by a share of all that was gained."""
    third, last = (
        [score for steps, score, _ in curve if math.ceil(4 * steps / curve[-1][0]) == quarter]
        for quarter in (3, 4)
    )
    if not (third and last):
        return False
    start, before, now = min(curve[0][1], chance), statistics.mean(third), statistics.mean(last)
    return now - before > RISE * abs(now - start)
