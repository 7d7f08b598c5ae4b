"""What `puffer eval` gives: a policy's score, which in a contest is against random play; a GIF."""

import contextlib
import dataclasses
import io
from typing import Any

import numpy as np

from puffer.envs.batch import is_two_player_game
from puffer.errors import BadInput, import_extra
from puffer.playing.episodes import (
    Played,
    can_replay,
    first_seeds,
    held_out,
    noting_repeats,
    play_recorded,
    play_tasks,
)
from puffer.playing.match import figures_of, play_games, play_recorded_games
from puffer.playing.player import Player
from puffer.policy.lineup import Lineup
from puffer.selfplay.referee import RETURNS, SEAT
from puffer.selfplay.seating import scripted_rival
from puffer.system.machine import check_fits

TRIAL_GAMES, TRIAL_LENGTHS = 32, 20  # each may last so many times an agent's mean episode
PRECISION = 1e-4  # of the largest return

PALETTE_SAMPLES = 8
FASTEST_DELAY = 20  # ms; viewers slow down anything faster


def evaluation(
    player: Player, episodes: int, tasks: str | None = None, replay: int | None = None
) -> dict[str, Any]:
    """With the episodes' `scores`, sorted, and their `records`, where those are known."""
    player = _ready_to_replay(player, tasks, replay)
    if _meets_random_play(player):
        return _against_random_play(player, episodes, tasks, replay)
    if tasks is None:
        played = play_recorded(player, episodes, replay)
        records = played.records(player.agents_per_env)
    else:
        played, records = play_tasks(player, tasks)
    result, scores = played.result, sorted(each.score for _, each in played.episodes)
    if "score_std" not in result:
        return noting_repeats(result)
    has_sides = player.team is None and player.agents_per_env > 1
    if has_sides and _may_cancel(scores) and _shares_one_prize(player, result["episode_length"]):
        return _against_random_play(player, episodes, tasks, replay)
    return noting_repeats(result) | {"scores": scores, "records": records}


def _ready_to_replay(player: Player, tasks: str | None, replay: int | None) -> Player:
    if replay is not None and tasks:
        raise BadInput(
            "a task is played again by its own number, as in seeds:7..7: drop the replay"
        )
    if replay is not None and not can_replay(player):
        raise BadInput(
            "these episodes have no seeds: a task set deals them, or the env resets itself"
        )
    config = player.config
    if config.definition.binary or not config.definition.is_light(config.env):
        return player
    # Gymnasium's vector forms have one stream for all their envs.
    player.config = dataclasses.replace(config, env=config.env | {"vectorizer": "sync"})
    player.trained = {
        k: x._replace(asked={*x.asked, "env.vectorizer"}) for k, x in player.trained.items()
    }
    return player


def _meets_random_play(player: Player) -> bool:
    has_sides = player.team is None and player.agents_per_env > 1
    return has_sides and not isinstance(player.architecture, Lineup) and _is_contest(player)


def _is_contest(player: Player) -> bool:
    """By the run's settings, or by what a C env declares."""
    config = player.config
    if not (config.selfplay.enabled or config.definition.binary):
        return False
    with player.borrowed_envs(1) as sample:  # which also fits the network that a rival will share
        return config.selfplay.enabled or is_two_player_game(sample)


def _may_cancel(scores: list[float]) -> bool:
    """Sorted scores do, if their mean is 0, or if each has a counterpart about their mean."""
    values = np.array(scores)
    deviation = min(abs(values.mean()), np.ptp(values + values[::-1]))
    return bool(deviation <= PRECISION * np.abs(values).max())


def _with_random_rival(player: Player) -> Player:
    rival = scripted_rival("random", player.architecture, player.version.weights)
    return dataclasses.replace(player, rival=rival)


def _shares_one_prize(player: Player, length: float) -> bool:
    """The teams' returns vary and their sum does not, so against itself any policy scores alike."""
    games = play_games(
        _with_random_rival(player), TRIAL_GAMES, lambda steps: steps > TRIAL_LENGTHS * length
    )
    returns = games.records[:, RETURNS:] * [len(team.agents) for team in games.teams]
    least = PRECISION * np.abs(returns).max()
    return bool(np.ptp(returns.sum(axis=1)) <= least < np.ptp(returns, axis=0).max())


def _against_random_play(
    player: Player, episodes: int, tasks: str | None, replay: int | None
) -> dict[str, Any]:
    if tasks or not can_replay(player):
        games, own = play_games(_with_random_rival(player), episodes, tasks=tasks), None
    else:
        games, own = play_recorded_games(_with_random_rival(player), episodes, replay)
    match, records = figures_of(games), games.records
    scores = np.sort(records[np.arange(len(records)), RETURNS + records[:, SEAT].astype(int)])
    result: dict[str, Any] = {"opponent": "random", "episodes": match["games"]}
    result |= dict.fromkeys(("score", "episode_return"), match["mean_return"])
    result |= {"episode_length": games.mean_length, "score_std": float(scores.std())}
    result |= {f"win_rate{end}": match[f"score{end}"] for end in ("", "_low", "_high")}
    for number, team in enumerate(games.teams):
        if number in records[:, SEAT]:
            result[f"{team.name}/score"] = match[f"seat/{team.name}/mean_return"]
    result |= ({"tasks": len(records)} if tasks else {}) | {"scores": scores.tolist()}
    if own is None:
        return result
    # Its score is the return, by which a game is judged.
    own = [(seed, each._replace(score=each.more["episode_return"])) for seed, each in own]
    return result | {"records": Played({}, own).records(player.agents_per_env)}


def _pictures(
    player: Player, frames: int, every: int, tasks: str | None, replay: int | None
) -> tuple[list[np.ndarray], float]:
    """Gives their rate too. A replay stops with its episode."""
    sets, envs = held_out(player, tasks) if tasks else None, 1
    if replay is not None:
        player = _ready_to_replay(player, tasks, replay)
        player = _with_random_rival(player) if _meets_random_play(player) else player
        envs = player.config.vec.total_agents if player.config.definition.is_own_vector else 1
    with contextlib.closing(player.open_envs(envs, sets, every, recording=True)) as batch:
        first, shown = None, 0
        if replay is not None:
            shown = replay - (first := first_seeds(player, batch, 1, replay)[0])
            batch.envs.set_quota(1)
        collector = player.start(batch, first_seed=first)
        rollout, pictures = collector.new_rollout(), [batch.envs.render(shown)]
        check_fits(2 * frames * pictures[0].nbytes, f"{frames:,} frames")
        while len(pictures) < frames and not (replay is not None and batch.envs.met_quota()):
            collector.collect(rollout, player.version)
            pictures.append(batch.envs.render(shown))
    return pictures, batch.envs.frame_rate


def record_gif(
    player: Player, frames: int, every: int = 1, tasks: str | None = None, replay: int | None = None
) -> bytes:
    """One frame for each `every` steps of one env, over as many episodes as that takes."""
    image = import_extra("PIL.Image", "gif")
    pictures, rate = _pictures(player, frames, every, tasks, replay)
    # One palette for all frames: nothing flickers, and what stands still is stored once.
    samples = np.concatenate(pictures[:: max(len(pictures) // PALETTE_SAMPLES, 1)])
    palette = image.fromarray(samples).quantize(255, image.Quantize.MAXCOVERAGE)
    first, *rest = (
        image.fromarray(each).quantize(palette=palette, dither=image.Dither.NONE)
        for each in pictures
    )
    content, delay = io.BytesIO(), max(round(100 / rate) * 10, FASTEST_DELAY)
    first.save(content, "GIF", save_all=True, append_images=rest, duration=delay, loop=0)
    return content.getvalue()
