"""Playing a policy, to measure it."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.parameters import INT32_MAX
from puffer.config.schema import Config, TaskSetSettings
from puffer.config.task_sets import checked_set
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.rows import episode_means
from puffer.errors import BadInput, RunFailed
from puffer.experience.collector import Collector
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import blame_env, is_finite
from puffer.playing.player import Player
from puffer.playing.repeats import Repeats, say_if_repeated
from puffer.policy.lineup import number_of
from puffer.report.log import Log, dict_get_default

TASK_AGENTS = 256
# Before the first word of progress. Each wait is twice the last, up to a minute.
QUIET_SECONDS = 5.0
LONGEST_EPISODE = 100_000  # steps, where no time limit is known; then it counts as it stands

logger = logging.getLogger("puffer")


class _Played(NamedTuple):
    result: Log
    episodes: int  # of every team and task set, as are the other counts
    given_up: int
    truncations: list[int]  # in each rollout


def share_rounds(rounds: int, most_envs: int) -> tuple[int, int]:
    """Gives a number of envs, and the rounds of each: exactly enough, where that is easy."""
    quota = math.ceil(rounds / most_envs)
    quota = next((each for each in range(quota, 2 * quota) if rounds % each == 0), quota)
    return math.ceil(rounds / quota), quota


def cutting_endless_episodes(batch: EnvBatch) -> Callable[[int], bool]:
    """Serves as a `gives_up`."""
    return lambda steps: not batch.envs.has_time_limit and steps >= LONGEST_EPISODE


def say_if_cut(player: Player, cut: int, total: int, noun: str = "episodes") -> None:
    if cut:
        advice = ": env.max_steps sets another limit" * player.config.definition.takes_time_limit
        logger.warning(
            "cut %s of %s %s short. With no time limit known, each is allowed %s steps%s",
            *(f"{cut:,}", f"{total:,}", noun, f"{LONGEST_EPISODE:,}", advice),
        )


def _scored_agents(player: Player) -> int:
    """In one env."""
    if player.team is None or player.agents_per_env == 1:
        return player.agents_per_env
    with player.borrowed_envs(1) as sample:
        return sample.teams[number_of(player.team, sample.team_names)].envs.layout.agents


def play_episodes(
    player: Player,
    episodes: int,
    gives_up: Callable[[int], bool] | None = None,
    scores: list[float] | None = None,
) -> Log:
    """Every agent plays as many as every other, so that short episodes are not favoured.

    `gives_up` is asked now and then, with the steps taken for each episode that is due. Those
    under way then count as they stand. `scores` is filled with each episode's, sorted.
    """
    sets, scored = player.task_sets(), player.config.scored_sets
    weights = {name: each.weight for name, each in sets.items()}
    share = sum(weights.get(name, 0) for name in scored) / sum(weights.values()) if sets else 1
    rounds = math.ceil(episodes / (share or 1) / _scored_agents(player))
    envs, quota = share_rounds(rounds, player.most_envs)
    if player.config.definition.is_own_vector:
        envs = player.config.vec.total_agents
        quota = math.ceil(rounds / envs)
    repeats = None if gives_up else Repeats(player.draws_actions)
    with player.borrowed_envs(envs) as batch:
        batch.envs.set_quota(quota)
        stops = gives_up or cutting_endless_episodes(batch)

        def is_over(steps: int) -> bool:
            return batch.envs.met_quota() or stops(steps // quota)

        played = _play(player, batch, is_over, scores, repeats)
    if repeats:
        say_if_cut(player, played.given_up, played.episodes)
        total = int(played.result["episodes"])
        effective = math.ceil(round(total * repeats.effective_share(quota), 2))
        if say_if_repeated(effective, total, "episodes"):
            played.result["effective_episodes"] = effective
    return played.result


def held_out(player: Player, source: str) -> dict[str, TaskSetSettings]:
    """The one set of a finite source."""
    entry = Entry("tasks.held_out.source", source, "--tasks")
    source = checked_set("tasks.held_out", TaskSetSettings(source), {entry.key: entry})
    if not source.startswith(("seeds:", "file:")):
        raise BadInput("--tasks must be finite: seeds:A..B or file:GLOB")
    return {"held_out": TaskSetSettings(source, env=_limit_if_endless(player.config))}


def task_envs(player: Player, source: str) -> contextlib.closing[EnvBatch]:
    """Envs that play each task once."""
    sets = {k: dataclasses.replace(x, max_epochs=1) for k, x in held_out(player, source).items()}
    envs = min(max(TASK_AGENTS // player.agents_per_env, 1), player.most_envs)
    return contextlib.closing(player.open_envs(envs, sets))


def play_tasks(player: Player, source: str, scores: list[float] | None = None) -> Log:
    """`solved` is the share of the tasks that reached a perf of 1."""
    with task_envs(player, source) as batch:
        dealer = batch.dealer
        assert dealer
        played = _play(player, batch, lambda _: bool(dealer.ending), scores)
    if _limit_if_endless(player.config):  # what was truncated sooner, the env itself ended
        first = (LONGEST_EPISODE - 1) // batch.config.train.horizon
        say_if_cut(player, sum(played.truncations[first:]), played.episodes)
    (tasks,) = dealer.sets
    solved = {"solved": tasks.solved / tasks.finished} if "perf" in played.result else {}
    return played.result | {"tasks": tasks.finished} | solved


def _limit_if_endless(config: Config) -> dict[str, object]:
    """An env that never finished a task would keep the rest waiting."""
    env = config.definition
    is_endless = (
        isinstance(env, EnvLibrary)
        and "max_steps" in env.parameters
        and env.configure(config.env).max_steps == INT32_MAX
    )
    return {"max_steps": LONGEST_EPISODE} if is_endless else {}


def _play(
    player: Player,
    batch: EnvBatch,
    finished: Callable[[int], bool],
    scores: list[float] | None,
    repeats: Repeats | None = None,
) -> _Played:
    played = {each.name: each.blocks for each in batch.dealer.sets} if batch.dealer else {}
    played = played or {"": range(len(batch.envs.layout.block_rows))}
    scored = [name for name in played if name in player.config.scored_sets] or list(played)
    kept, truncations = [] if scores is None else scores, list[int]()

    chosen = None if player.team is None else number_of(player.team, batch.team_names)
    team = None if chosen is None else batch.teams[chosen].team
    counted = [block for name in scored for block in played[name]]

    def take_scores() -> None:
        by_block = batch.envs.take_scores()
        pairs = (pair for block in counted for pair in by_block[block])
        kept.extend(score for agent, score in pairs if not team or agent in team.agents)

    def observe(rollout: Rollout) -> None:
        truncations.append(sum(int(np.count_nonzero(each.truncated)) for each in rollout.teams))
        take_scores()
        if repeats and not repeats.are_ruled_out:
            repeats.observe(rollout)

    batch.envs.keep_scores(batch.config.train.horizon)
    sums = play_until(finished, player, batch, player.start(batch), observe)
    is_given_up, last = not batch.envs.met_quota(), _cut(batch)
    sums += last
    take_scores()
    kept.sort()  # they came in an order that follows the horizon and the blocks
    wanted = sums[0 if chosen is None else 1 + chosen]
    parts = {name: wanted[blocks].sum(axis=0) for name, blocks in played.items()}
    means = episode_means(np.sum([parts[name] for name in scored], axis=0), batch.envs.metrics)
    means |= {} if team else _means_by_team(batch, sums[1:, counted].sum(axis=1))
    if means and "score" not in means and "max_steps" in batch.config.definition.parameters:
        raise RunFailed(f"env {batch.envs.name} reported NaN as its score")
    for name in parts if len(parts) > 1 else ():
        own = episode_means(parts[name], ())
        means[f"tasks/{name}/score"] = dict_get_default(own, "score", np.nan)
    std = {"score_std": float(np.std(kept))} if kept and np.isfinite(kept).all() else {}
    seen = [name for name in scored if batch.config.levels_of(name) in player.training_levels]
    if seen and means:
        means["training_levels"] = sum(float(parts[name][0]) for name in seen) / means["n"]
        logger.warning("it played levels that it trained on: give others with --tasks=file:GLOB")
    result = {"episodes": int(means.pop("n", 0))} | means | std
    result |= {k: mean for k, mean in batch.envs.info_means().items() if k not in result}
    ended, cut = (int(each[0, :, 0].sum()) for each in (sums, last))
    return _Played(result, ended, cut * is_given_up, truncations)


def _cut(batch: EnvBatch) -> np.ndarray:
    """Ends the episodes under way. Gives their logs, as `play_until` does."""
    batch.envs.cut_episodes()
    logs = np.zeros((1 + len(batch.teams), len(batch.envs.layout.block_envs), bindings.LOG_SIZE))
    for each, own in zip((batch, *batch.teams), logs, strict=True):
        each.envs.drain_logs(bindings.ALL_BUFFERS, own)
    return logs


def _means_by_team(batch: EnvBatch, sums: np.ndarray) -> Log:
    each = zip(batch.team_names, (episode_means(x, batch.envs.metrics) for x in sums), strict=True)
    return {f"{team}/{key}": x for team, means in each for key, x in means.items() if key != "n"}


def play_until(
    finished: Callable[[int], bool],
    player: Player,
    batch: EnvBatch,
    collector: Collector,
    after_rollout: Callable[[Rollout], None],
) -> np.ndarray:
    """`finished` is asked with the steps taken. Gives the logs by block, of all and each team."""
    rollout = collector.new_rollout()
    sums = np.zeros_like(rollout.all_logs())
    steps, wait, spoke_at = 0, QUIET_SECONDS, time.monotonic()
    while not finished(steps):
        collector.collect(rollout, player.version)
        _check_finite(rollout, batch, player)
        sums += rollout.all_logs()
        after_rollout(rollout)
        steps += rollout.shape.horizon
        if time.monotonic() - spoke_at > wait:
            _show_progress(batch, int(sums[0, :, 0].sum()), steps)
            wait, spoke_at = min(2 * wait, 60), time.monotonic()
    return sums


def _check_finite(rollout: Rollout, batch: EnvBatch, player: Player) -> None:
    if all(is_finite(each, batch.pool) for each in rollout.teams):
        return
    if blamed := blame_env(rollout, batch.envs, "in evaluation"):
        raise RunFailed(blamed)
    if not all(np.isfinite(x.log_probs[x.active[:, :-1]]).all() for x in rollout.teams):
        raise RunFailed(f"the policy in {player.name} gave NaN or infinity")


def _show_progress(batch: EnvBatch, episodes: int, steps: int) -> None:
    advice = (
        " (the setting env.max_steps limits an episode)"
        if batch.config.definition.takes_time_limit
        else " (this env alone can end an episode)"
    )
    logger.warning(
        "episodes ended: %s, after %s steps of each env%s",
        *(f"{episodes:,}", f"{steps:,}", "" if episodes else advice),
    )
