"""Playing two policies against each other."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from puffer.config.entries import Entry
from puffer.playing.episodes import play_until, share_rounds
from puffer.playing.player import Player
from puffer.playing.saved_player import saved_player
from puffer.playing.scripted import SCRIPTS, scripted_player
from puffer.policy.files import read_as_given
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.selfplay.ratings import lead_of
from puffer.selfplay.seating import DRAWS, Rival, random_player, teams_of
from puffer.store.run_folder import find_weights

Z = 1.96  # for an interval of 95%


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


def play_match(
    player: Player, games: int, gives_up: Callable[[int], bool] = lambda steps: False
) -> Log:
    """Every env plays as many games as every other, and as many in each seat.

    `gives_up` is as for `play_episodes`. A game that is then under way is a draw.
    """
    with player.borrowed_envs(1) as sample:
        teams = int(teams_of(sample).max()) + 1
    envs, rounds = share_rounds(math.ceil(games / teams), player.most_envs)
    with player.borrowed_envs(envs) as batch:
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
