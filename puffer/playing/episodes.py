"""Playing a policy, to measure it."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.parameters import INT32_MAX
from puffer.config.schema import Config, TaskSetSettings
from puffer.config.task_sets import checked_set
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.rows import SUM, Ended, episode_means, means_of
from puffer.errors import BadInput, RunFailed
from puffer.experience.collector import Collector
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import blame_env, is_finite
from puffer.playing.player import Player
from puffer.playing.repeats import NOTICED_SHARE, Repeats, say_if_repeated
from puffer.policy.lineup import number_of
from puffer.report.log import Log, dict_get_default, recordable

TASK_AGENTS = 256
MOST_SEEDS = 10**9  # with as many episodes after it, still one that any env takes
# Before the first word of progress. Each wait is twice the last, up to a minute.
QUIET_SECONDS = 5.0
LONGEST_EPISODE = 100_000  # steps, where no time limit is known; then it counts as it stands

logger = logging.getLogger("puffer")


class Played(NamedTuple):
    result: Log
    episodes: list[tuple[int | None, Ended]]  # that count, with their seeds

    def records(self, agents: int) -> list[dict[str, Any]]:
        """In the order of their seeds, or else of their envs."""
        ordered = sorted(self.episodes, key=lambda each: (each[0] or 0, each[1].row))
        return [record_of(seed, each, agents) for seed, each in ordered]


def record_of(seed: int | None, episode: Ended, agents: int) -> dict[str, Any]:
    own: dict[str, Any] = {"seed": seed} | ({"agent": episode.row % agents} if agents > 1 else {})
    own |= {"score": episode.score, "length": episode.length}
    return own | {key: x for key, x in recordable(episode.more).items() if key not in own}


@dataclasses.dataclass
class _Tally:
    """Of all that a batch has played, in every team and task set."""

    sums: Any = 0  # as `play_until` gives them
    episodes: list[tuple[int | None, Ended]] = dataclasses.field(default_factory=list)
    given_up: int = 0
    truncations: list[int] = dataclasses.field(default_factory=list)  # in each rollout

    @property
    def count(self) -> int:
        return int(self.sums[0, :, 0].sum())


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


def first_seeds(player: Player, batch: EnvBatch, rounds: int, replay: int | None) -> list[int]:
    """For each round, the first of the consecutive seeds that its envs take. A vector env has one
    seed for all, so only a whole round of it can be played again."""
    envs = batch.envs.layout.envs
    stream = np.random.SeedSequence(player.config.base.seed ^ player.seeds)
    first = int(stream.generate_state(1)[0]) % MOST_SEEDS if replay is None else replay
    first -= first % envs if getattr(batch.envs, "is_vector", False) else 0
    return [first + envs * each for each in range(rounds)]


def can_replay(player: Player) -> bool:
    """A task set deals its own episodes, and PufferLib's envs begin theirs when they like."""
    env = player.config.definition
    return not (player.task_sets() or (isinstance(env, EnvLibrary) and env.core.resets_itself))


def _envs_and_rounds(player: Player, episodes: int) -> tuple[int, int]:
    sets, scored = player.task_sets(), player.config.scored_sets
    weights = {name: each.weight for name, each in sets.items()}
    share = sum(weights.get(name, 0) for name in scored) / sum(weights.values()) if sets else 1
    rounds = math.ceil(episodes / (share or 1) / _scored_agents(player))
    if player.config.definition.is_own_vector:
        return (envs := player.config.vec.total_agents), math.ceil(rounds / envs)
    return share_rounds(rounds, player.most_envs)


def play_episodes(
    player: Player, episodes: int, gives_up: Callable[[int], bool] | None = None
) -> Log:
    """Every agent plays as many as every other, so that short episodes are not favoured.

    `gives_up` is asked now and then, with the steps taken for each episode that is due. Those
    under way then count as they stand.
    """
    return noting_repeats(play_quota(player, episodes, gives_up, in_rounds=False).result)


def noting_repeats(result: Log) -> Log:
    if effective := result.get("effective_episodes"):
        say_if_repeated(int(effective), int(result["episodes"]), "episodes")
    return result


def play_recorded(player: Player, episodes: int, replay: int | None = None) -> Played:
    """As `play_episodes`; but where it can, each episode starts from a seed of its own."""
    return play_quota(player, episodes, None, can_replay(player), replay)


def play_quota(
    player: Player,
    episodes: int,
    gives_up: Callable[[int], bool] | None,
    in_rounds: bool,
    replay: int | None = None,
) -> Played:
    envs, rounds = _envs_and_rounds(player, episodes if replay is None else 1)
    repeats, tally = None if gives_up else Repeats(player.draws_actions), _Tally()
    with player.borrowed_envs(envs) as batch:
        batch.envs.set_quota(quota := 1 if in_rounds else rounds)
        stops = gives_up or cutting_endless_episodes(batch)

        def is_over(steps: int) -> bool:
            return batch.envs.met_quota() or stops(steps // quota)

        for seed in first_seeds(player, batch, rounds, replay) if in_rounds else [None]:
            _play(player, batch, is_over, tally, repeats, seed)
            if repeats:
                repeats.end_round(quota)
        if replay is not None:
            _keep_only(replay, tally, batch)
        played = _outcome(player, batch, tally)
    if repeats:
        say_if_cut(player, tally.given_up, tally.count)
        total = int(played.result["episodes"])
        effective = math.ceil(round(total * repeats.effective_share(quota), 2))
        if replay is None and effective < NOTICED_SHARE * total:
            played.result["effective_episodes"] = effective
    return played


def _keep_only(seed: int, tally: _Tally, batch: EnvBatch) -> None:
    """Of a vector env's round."""
    if batch.envs.layout.envs > 1:
        tally.episodes = [each for each in tally.episodes if each[0] == seed]
        ((_, (_, score, length, more)),), tally.sums[:] = tally.episodes, 0
        tally.sums[0, 0, :5] = 1, more["episode_return"], length, score, np.nan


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
    return contextlib.closing(
        player.open_envs(envs, sets, is_traced=isinstance(player.config.definition, EnvLibrary))
    )


def play_tasks(player: Player, source: str) -> tuple[Played, list[dict[str, Any]]]:
    """Gives each task's record too. `solved` is the share of the tasks that reached a perf of 1."""
    with task_envs(player, source) as batch:
        dealer, tally = batch.dealer, _Tally()
        assert dealer
        _play(player, batch, lambda _: bool(dealer.ending), tally)
        played = _outcome(player, batch, tally)
    if _limit_if_endless(player.config):  # what was truncated sooner, the env itself ended
        first = (LONGEST_EPISODE - 1) // batch.config.train.horizon
        say_if_cut(player, sum(tally.truncations[first:]), tally.count)
    (tasks,) = dealer.sets
    played.result["tasks"] = tasks.finished
    if "perf" in played.result:
        played.result["solved"] = tasks.solved / tasks.finished
    return played, [
        {"seed": None, "task": x["task"]}
        | recordable(
            {
                "score": x["score"],
                "length": x["length"],
                "episode_return": x["return"],
                "perf": x["perf"],
            }
        )
        for x in sorted(dealer.take_finished(), key=lambda each: each["task"])
    ]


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
    tally: _Tally,
    repeats: Repeats | None = None,
    first_seed: int | None = None,
) -> None:
    def take_episodes() -> None:
        agents, taken = batch.envs.layout.agents, batch.envs.take_episodes()
        tally.episodes += [
            (None if first_seed is None else first_seed + x.row // agents, x) for x in taken
        ]

    def observe(rollout: Rollout) -> None:
        tally.truncations.append(sum(int(np.count_nonzero(x.truncated)) for x in rollout.teams))
        take_episodes()
        if repeats and not repeats.are_ruled_out:
            repeats.observe(rollout)

    batch.envs.keep_episodes(batch.config.train.horizon)
    collector = player.start(batch, first_seed=first_seed)
    tally.sums += play_until(finished, player, batch, collector, observe)
    is_given_up, last = not batch.envs.met_quota(), _cut(batch)
    take_episodes()
    tally.sums += last
    tally.given_up += is_given_up * int(last[0, :, 0].sum())


def with_sums_settled(episodes: list[tuple[int | None, Ended]]) -> list[tuple[int | None, Ended]]:
    """An episode that never gave a key has a sum of 0. One that only last steps give has none."""
    infos = [each.more for _, each in episodes]
    keys = sorted({key for info in infos for key in info if key.startswith(SUM)})
    kept = [k for k in keys if any(x.get(k, 0) != x.get(k.removeprefix(SUM), 0) for x in infos)]

    def settled(info: Mapping[str, float]) -> dict[str, float]:
        own = {key: value for key, value in info.items() if not key.startswith(SUM)}
        return own | {key: info.get(key, 0.0) for key in kept}

    return [(seed, x._replace(more=settled(x.more))) for seed, x in episodes] if keys else episodes


def _outcome(player: Player, batch: EnvBatch, tally: _Tally) -> Played:
    layout, sums = batch.envs.layout, tally.sums
    played = {each.name: each.blocks for each in batch.dealer.sets} if batch.dealer else {}
    played = played or {"": range(len(layout.block_rows))}
    scored = [name for name in played if name in player.config.scored_sets] or list(played)
    chosen = None if player.team is None else number_of(player.team, batch.team_names)
    team = None if chosen is None else batch.teams[chosen].team
    counted = [block for name in scored for block in played[name]]
    counts = np.isin(np.arange(len(layout.block_rows)), counted).repeat(layout.block_rows)
    counts &= np.isin(np.arange(layout.rows) % layout.agents, team.agents) if team else True
    episodes = with_sums_settled([each for each in tally.episodes if counts[each[1].row]])
    kept = sorted(
        each.score for _, each in episodes
    )  # they came in an order that follows the blocks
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
    infos = {} if batch.envs.is_native else means_of([each.more for _, each in episodes])
    return Played(
        result | {key: mean for key, mean in infos.items() if key not in result}, episodes
    )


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
