"""Playing two policies against each other."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from puffer.config.entries import Entry, last_value
from puffer.envs.batch import open_envs
from puffer.envs.opening import resolve
from puffer.errors import BadInput
from puffer.playing.episodes import play_until, share_rounds
from puffer.playing.player import Player
from puffer.playing.saved_player import saved_player
from puffer.policy.architecture import Architecture
from puffer.policy.files import read_policy
from puffer.policy.initial import initial_weights
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.selfplay.ratings import lead_of
from puffer.selfplay.seating import DRAWS, Rival, random_player, teams_of

Z = 1.96  # for an interval of 95%


def pair_up(
    first: Path | None, second: Path | None, overrides: Sequence[Entry], greedy: bool
) -> Player:
    """Gives the first, with the second as its rival. None stands for random play. They meet in the
    env of the first that has one."""
    path = first or second
    host = saved_player(path, None, overrides, greedy=greedy) if path else _untrained(overrides)
    unskilled = random_player(host.version.weights)
    if second:
        file = read_policy(second, last_value(overrides, "policy.network"))
        host.rival = Rival(str(file.path), file.architecture, file.weights, greedy)
    else:
        host.rival = Rival(host.name, host.architecture, unskilled, False)
    return host if first else dataclasses.replace(host, version=Version(0, unskilled), greedy=False)


def _untrained(overrides: Sequence[Entry]) -> Player:
    if not any(entry.key == "base.env" for entry in overrides):
        raise BadInput("two random players need an env: name one with --env")
    with contextlib.closing(open_envs(resolve(None, None, overrides))) as batch:
        net = Architecture.of(batch.config, batch.envs.spaces)
        return Player(
            "random", batch.config, net, Version(0, initial_weights(net, batch.envs.spaces, 0))
        )


def play_match(
    player: Player, games: int, gives_up: Callable[[int], bool] = lambda steps: False
) -> Log:
    """Every env plays as many games as every other, and as many in each seat.

    `gives_up` is as for `play_episodes`. A game that is then under way is a draw.
    """
    with contextlib.closing(player.open_envs(1)) as sample:
        teams = int(teams_of(sample).max()) + 1
    envs, rounds = share_rounds(math.ceil(games / teams), player.most_envs)
    with contextlib.closing(player.open_envs(envs)) as batch:
        seating = player.seating(batch)
        assert seating
        collector = player.start(batch, seating)
        quota = seating.quota = rounds * teams

        def is_over(steps: int) -> bool:
            return not seating.envs_short_of_quota() or gives_up(steps // quota)

        play_until(is_over, player, batch, collector)
    *counts, earned = seating.take_results()[1].tolist()
    counts[DRAWS] += seating.envs_short_of_quota()
    wins, draws, losses = (round(each) if teams == 2 else each for each in counts)
    games = round(sum(counts))
    score = (wins + draws / 2) / games
    low, high = interval(score, games)
    result: Log = {"wins": wins, "draws": draws, "losses": losses, "games": games, "score": score}
    return result | {
        "score_low": low,
        "score_high": high,
        "elo": lead_of(score),
        "mean_return": earned / games,
    }


def interval(score: float, games: int) -> tuple[float, float]:
    """Wilson's. Draws only narrow the true one."""
    doubt = Z**2 / games
    reach = math.sqrt(doubt * score * (1 - score) + doubt**2 / 4)
    low, high = ((score + doubt / 2 + side * reach) / (1 + doubt) for side in (-1, 1))
    return max(low, 0), min(high, 1)
