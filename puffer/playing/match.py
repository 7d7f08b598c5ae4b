"""Playing two policies against each other."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from puffer.config.entries import Entry
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.roles import Team
from puffer.envs.vector.rows import Ended
from puffer.experience.rollout import Rollout
from puffer.playing.episodes import (
    cutting_endless_episodes,
    first_seeds,
    play_until,
    say_if_cut,
    share_rounds,
    task_envs,
    with_sums_settled,
)
from puffer.playing.loading import SCRIPTS, as_asked, as_script, saved_player, scripted_player
from puffer.playing.player import Player
from puffer.playing.repeats import Repeats
from puffer.policy.files import read_as_given
from puffer.policy.lineup import number_of
from puffer.report.log import Log
from puffer.selfplay.ratings import lead_of
from puffer.selfplay.referee import RETURNS, SEAT, Referee, points_of
from puffer.selfplay.seating import Rival, scripted_rival
from puffer.store.run_folder import find_weights
from puffer.teams.envs import teams_of

Z = 1.96  # for an interval of 95%
SEAT_GAME_WORTH = 0.75  # a comparison of ranks has up to a third more variance than a tally
OF_A_SEAT = ("wins", "draws", "losses", "score", "mean_return", "rival_return")


def pair_up(first: str, second: str, overrides: Sequence[Entry], greedy: bool) -> Player:
    """Gives the first, with the second as its rival. They meet in the env of the first that has
    one."""
    if saved := next((name for name in (first, second) if name not in SCRIPTS), None):
        host = saved_player(find_weights(saved), None, overrides, greedy=greedy)
    else:
        host = scripted_player(first, None, overrides)
    like_host = host.architecture, host.version.weights
    if second in SCRIPTS:
        host.rival = scripted_rival(second, *like_host)
    else:
        file = read_as_given(find_weights(second), overrides)
        host.rival = Rival(str(file.path), file.architecture, file.weights, greedy)
        host.trained.setdefault(str(file.path), as_asked(file, overrides, names_env=False))
    return as_script(first, host) if first in SCRIPTS else host


class Games(NamedTuple):
    teams: list[Team]
    records: np.ndarray  # as in seating.h
    effective_share: float = 1.0  # of their number, for their repeats
    mean_length: float = math.nan  # in the player's own steps


def play_match(player: Player, games: int, gives_up: Callable[[int], bool] | None = None) -> Log:
    """The results are of all seats, and then of each; or else only of the player's `team`."""
    return figures_of(play_games(player, games, gives_up), player.team)


def play_games(
    player: Player,
    games: int,
    gives_up: Callable[[int], bool] | None = None,
    tasks: str | None = None,
) -> Games:
    """Every env plays as many as every other, and as many in each seat; or each task is one game.

    `gives_up` is as for `play_episodes`. A game that is then under way is a draw.
    """
    with player.borrowed_envs(1) as sample:
        teams = teams_of(sample.config, sample.envs)
    rounds = math.ceil(games / len(teams)) if player.team is None else games
    envs, rounds = share_rounds(rounds, player.most_envs)
    quota, repeats = 0 if tasks else rounds * len(teams), Repeats(player.draws_actions)
    with task_envs(player, tasks) if tasks else player.borrowed_envs(envs) as batch:
        seating = player.seating(batch)
        assert seating and player.rival
        collector, records = player.start(batch, seating), [seating.take_records()]
        seating.quota, stops = quota, gives_up or cutting_endless_episodes(batch)

        def is_over(steps: int) -> bool:
            if tasks and batch.dealer:
                return bool(batch.dealer.ending)
            return not seating.envs_short_of_quota() or stops(steps // quota)

        def observe(rollout: Rollout) -> None:
            records.append(seating.take_records())
            if not gives_up:
                repeats.observe(rollout)

        play_until(is_over, player, batch, collector, observe)
    unfinished = seating.unfinished_records()
    played = np.concatenate([*records, unfinished])
    if gives_up:
        return Games(teams, played)
    say_if_cut(player, len(unfinished), len(played), "games")
    # Where either side draws its actions, games that come out alike are still independent.
    is_drawn = player.draws_actions or not (player.rival.greedy or player.rival.is_expert)
    share = 1 if is_drawn else repeats.effective_share(quota)
    return Games(teams, played, share, repeats.mean_length(quota or math.inf))


def play_recorded_games(
    player: Player, games: int, replay: int | None = None
) -> tuple[Games, list[tuple[int | None, Ended]]]:
    """Each starts from a seed of its own, which also gives the player's seat. With them come the
    first episodes of the player's agents."""
    with player.borrowed_envs(1) as sample:
        teams = teams_of(sample.config, sample.envs)
    turns = math.ceil(games / len(teams))  # of all the seats
    envs, rounds = share_rounds(turns, max(player.most_envs // len(teams), 1))
    envs, rounds = (envs * len(teams), rounds) if replay is None else (1, 1)
    records, episodes, cut = list[np.ndarray](), dict[tuple[int, int], Ended](), 0
    with player.borrowed_envs(envs) as batch:
        batch.envs.keep_episodes(batch.config.train.horizon)
        for seed in first_seeds(player, batch, rounds, replay):
            unfinished = _play_round(player, batch, seed, records, episodes)
            records.append(unfinished)
            cut += len(unfinished)
    played = np.concatenate(records)
    say_if_cut(player, cut, len(played), "games")
    own = [
        (seed, x)
        for (seed, agent), x in episodes.items()
        if agent in teams[seed % len(teams)].agents
    ]
    length = statistics.fmean(each.length for _, each in own) if own else math.nan
    return Games(teams, played, mean_length=length), with_sums_settled([*own])


def _play_round(
    player: Player,
    batch: EnvBatch,
    first_seed: int,
    records: list[np.ndarray],
    episodes: dict[tuple[int, int], Ended],
) -> np.ndarray:
    """Adds to both. Gives the records of the games that it gave up."""
    seating, stops = player.seating(batch, first_seed), cutting_endless_episodes(batch)
    assert seating
    collector, seating.quota = player.start(batch, seating, first_seed), 1

    def observe(rollout: Rollout) -> None:
        records.append(seating.take_records())
        for each in batch.envs.take_episodes():
            env, agent = divmod(each.row, batch.envs.layout.agents)
            episodes.setdefault((first_seed + env, agent), each)

    play_until(
        lambda x: not seating.envs_short_of_quota() or stops(x), player, batch, collector, observe
    )
    return seating.unfinished_records()


def return_leads(games: Games) -> np.ndarray:
    """In each game, the player's return less the mean of its rivals'."""
    returns = games.records[:, RETURNS:]
    own = returns[np.arange(len(returns)), games.records[:, SEAT].astype(int)]
    return np.asarray(own - (returns.sum(axis=1) - own) / (len(games.teams) - 1))


def figures_of(games: Games, team: int | str | None = None) -> Log:
    teams, records = games.teams, games.records
    referee, names = Referee(teams), [each.name for each in teams]
    referee.observe(records)
    results, by_seat = referee.results(records, 2)[1], referee.goes_by_seat
    seats, returns = records[:, SEAT].astype(int), records[:, RETURNS:]
    is_own = seats[:, None] == np.arange(len(teams))
    earned = np.array(
        [(returns * is_own).sum(axis=0), (returns * ~is_own).sum(axis=0) / (len(teams) - 1)]
    ).T
    each = [_figures(games, by_seat, *own) for own in zip(results, earned, strict=True)]
    if team is not None:
        chosen = each[number_of(team, names)]
        if not by_seat:
            del chosen["elo"]  # it would credit the player with the seat's advantage
        return chosen
    named = {
        f"seat/{name}/{key}": own[key]
        for name, own in zip(names, each, strict=True)
        for key in OF_A_SEAT
    }
    return _figures(games, by_seat, results.sum(axis=0), earned.sum(axis=0)) | named


def _figures(games: Games, by_seat: bool, results: np.ndarray, earned: np.ndarray) -> Log:
    """`earned` is the sum of the player's returns, and of its rival's in the same seats."""
    count = max(float(results.sum()), 1e-9)
    score, effective = float(points_of(results)) / count, games.effective_share * count
    low, high = interval(score, effective * (SEAT_GAME_WORTH if by_seat else 1))
    counts = [round(x) if len(games.teams) == 2 and not by_seat else x for x in results.tolist()]
    own, rivals = (earned / count).tolist()
    return dict(zip(("wins", "draws", "losses"), counts, strict=True)) | {
        "games": round(count),
        "effective_games": math.ceil(round(effective, 2)),
        "score": score,
        "score_low": low,
        "score_high": high,
        "elo": lead_of(score),
        "mean_return": own,
        "rival_return": rivals,
        "by_seat": by_seat,
    }


def interval(score: float, games: float) -> tuple[float, float]:
    """Wilson's. Draws only narrow the true one."""
    doubt = Z**2 / games
    reach = math.sqrt(doubt * score * (1 - score) + doubt**2 / 4)
    low, high = ((score + doubt / 2 + side * reach) / (1 + doubt) for side in (-1, 1))
    return max(low, 0), min(high, 1)
