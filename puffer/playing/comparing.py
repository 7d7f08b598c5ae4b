"""Two players' scores on the same episodes, and how sure their difference is."""

import logging
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from puffer.envs.vector.teacher import Teacher
from puffer.errors import BadInput
from puffer.playing.evaluation import evaluation
from puffer.playing.loading import SCRIPTS, as_script
from puffer.playing.player import Player
from puffer.report.intervals import mean_with_margin

logger = logging.getLogger("puffer")


def both_players(sides: Sequence[object], open_side: Callable[[int], Player]) -> list[Player]:
    """A script plays in the env of the other side, if that is a policy."""
    scripts = [x if isinstance(x, Teacher) or x in SCRIPTS else None for x in sides]
    host = open_side(first := int(bool(scripts[0]) and not scripts[1]))
    script: Any = scripts[1 - first]
    other = as_script(script, host) if script else open_side(1 - first)
    return [other, host] if first else [host, other]


def comparison(a: Player, b: Player, episodes: int, tasks: str | None = None) -> dict[str, Any]:
    """Each plays in its own env, so that two designs of one may be compared. The seeds are A's."""
    b.config = b.config.with_settings({"base.seed": a.config.base.seed})
    _say_if_envs_differ(a, b)
    results = [evaluation(player, episodes, tasks) for player in (a, b)]
    if any("scores" not in each for each in results):
        raise BadInput(f"{a.config.definition.name} does not give each episode's score")
    key = "task" if tasks else "seed"
    first, second = (_by(key, each.get("records", ())) for each in results)
    shared = [each for each in first if each in second and each is not None]
    if not shared:
        return _unpaired(*(each["scores"] for each in results))
    scores = np.array([(first[each], second[each]) for each in shared])
    leads = scores[:, 0] - scores[:, 1]
    counts = {"a_ahead": leads > 0, "ties": leads == 0, "b_ahead": leads < 0}
    records = [{key: x, "a": first[x], "b": second[x]} for x in shared]
    figures = _figures(scores[:, 0], scores[:, 1], float(mean_with_margin(leads)[1]), True)
    return figures | {name: int(each.sum()) for name, each in counts.items()} | {"records": records}


def _by(key: str, records: Iterable[dict[str, Any]]) -> dict[int | None, float]:
    """An env's agents fare alike, so their mean counts as one episode."""
    scores: dict[int | None, list[float]] = {}
    for record in records:
        scores.setdefault(record[key], []).append(record["score"])
    return {each: statistics.fmean(own) for each, own in scores.items()}


def _unpaired(a: list[float], b: list[float]) -> dict[str, Any]:
    logger.warning("these episodes have no seeds, so they are not paired: --tasks would pair them")
    return _figures(a, b, float(np.hypot(mean_with_margin(a)[1], mean_with_margin(b)[1])), False)


def _figures(a: Any, b: Any, margin: float, is_paired: bool) -> dict[str, Any]:
    first, second = float(np.mean(a)), float(np.mean(b))
    if (count := min(len(a), len(b))) < 2:
        raise BadInput("a comparison needs at least 2 episodes")
    figures = {"episodes": count, "paired": is_paired, "a_score": first, "b_score": second}
    lead = first - second
    return figures | {
        "difference": lead,
        "difference_low": lead - margin,
        "difference_high": lead + margin,
    }


def _say_if_envs_differ(a: Player, b: Player) -> None:
    first, second = ({"base.env": x.config.definition.name} | x.config.env for x in (a, b))
    if unlike := [key for key in first | second if first.get(key) != second.get(key)]:
        keys = ", ".join(key if key == "base.env" else f"env.{key}" for key in unlike[:8])
        logger.warning("each plays in its own env, and those differ in %s", keys)
