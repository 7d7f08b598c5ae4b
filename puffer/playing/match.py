"""Playing two policies against each other."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from puffer.config.entries import Entry
from puffer.envs.teams import number_of, teams_of
from puffer.playing.episodes import cutting_endless_episodes, play_until, say_if_cut, share_rounds
from puffer.playing.player import Player
from puffer.playing.saved_player import saved_player
from puffer.playing.scripted import SCRIPTS, scripted_player
from puffer.policy.files import read_as_given
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.selfplay.ratings import lead_of
from puffer.selfplay.referee import RETURNS, SEAT, Referee, points_of
from puffer.selfplay.seating import Rival, random_player
from puffer.store.run_folder import find_weights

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
    unskilled = random_player(host.version.weights)
    if second in SCRIPTS:
        host.rival = Rival(second, host.architecture, unskilled, False, second == "expert")
    else:
        file = read_as_given(find_weights(second), overrides)
        host.rival = Rival(str(file.path), file.architecture, file.weights, greedy)
    if first not in SCRIPTS:
        return host
    version, is_expert = Version(0, unskilled), first == "expert"
    return dataclasses.replace(host, name=first, version=version, greedy=False, is_expert=is_expert)


def play_match(player: Player, games: int, gives_up: Callable[[int], bool] | None = None) -> Log:
    """Every env plays as many games as every other, and as many in each seat. The results are of
    all seats, and then of each; or else only of the player's `team`.

    `gives_up` is as for `play_episodes`. A game that is then under way is a draw.
    """
    with player.borrowed_envs(1) as sample:
        teams = teams_of(sample.config, sample.envs)
    names = [team.name for team in teams]
    chosen = None if player.team is None else number_of(player.team, names)
    rounds = math.ceil(games / len(teams)) if chosen is None else games
    records, unfinished = _play_rounds(player, rounds, gives_up)
    if not gives_up:
        say_if_cut(unfinished, len(records) + unfinished, "games")
    referee = Referee(teams)
    referee.observe(records)
    results = referee.results(records, 2)[1]
    results[:, 1] += unfinished / len(teams)
    seats, returns = records[:, SEAT].astype(int), records[:, RETURNS:]
    is_own = seats[:, None] == np.arange(len(teams))
    earned = np.array(
        [(returns * is_own).sum(axis=0), (returns * ~is_own).sum(axis=0) / (len(teams) - 1)]
    ).T
    figures = functools.partial(_figures, by_seat=referee.goes_by_seat, is_whole=len(teams) == 2)
    each = [figures(*own) for own in zip(results, earned, strict=True)]
    if chosen is not None:
        if not referee.goes_by_seat:
            del each[chosen]["elo"]  # it would credit the player with the seat's advantage
        return each[chosen] | {"by_seat": referee.goes_by_seat}
    named = {
        f"seat/{name}/{key}": own[key]
        for name, own in zip(names, each, strict=True)
        for key in OF_A_SEAT
    }
    return (
        figures(results.sum(axis=0), earned.sum(axis=0)) | {"by_seat": referee.goes_by_seat} | named
    )


def _play_rounds(
    player: Player, rounds: int, gives_up: Callable[[int], bool] | None
) -> tuple[np.ndarray, int]:
    """Gives the games' records, and the number that were given up."""
    envs, rounds = share_rounds(rounds, player.most_envs)
    with player.borrowed_envs(envs) as batch:
        seating = player.seating(batch)
        assert seating
        collector, records = player.start(batch, seating), [seating.take_records()]
        quota = seating.quota = rounds * len(seating.teams)
        stops = gives_up or cutting_endless_episodes(batch)

        def is_over(steps: int) -> bool:
            return not seating.envs_short_of_quota() or stops(steps // quota)

        play_until(
            is_over, player, batch, collector, lambda _: records.append(seating.take_records())
        )
    return np.concatenate(records), seating.envs_short_of_quota()


def _figures(results: np.ndarray, earned: np.ndarray, by_seat: bool, is_whole: bool) -> Log:
    """`earned` is the sum of the player's returns, and of its rival's in the same seats."""
    games = max(float(results.sum()), 1e-9)
    score = float(points_of(results)) / games
    low, high = interval(score, games * (SEAT_GAME_WORTH if by_seat else 1))
    counts = [round(x) if is_whole and not by_seat else x for x in results.tolist()]
    own, rivals = (earned / games).tolist()
    return dict(zip(("wins", "draws", "losses"), counts, strict=True)) | {
        "games": round(games),
        "score": score,
        "score_low": low,
        "score_high": high,
        "elo": lead_of(score),
        "mean_return": own,
        "rival_return": rivals,
    }


def interval(score: float, games: float) -> tuple[float, float]:
    """Wilson's. Draws only narrow the true one."""
    doubt = Z**2 / games
    reach = math.sqrt(doubt * score * (1 - score) + doubt**2 / 4)
    low, high = ((score + doubt / 2 + side * reach) / (1 + doubt) for side in (-1, 1))
    return max(low, 0), min(high, 1)
