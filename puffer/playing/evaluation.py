"""What `puffer eval` gives: a policy's score, which in a contest is against random play; a GIF."""

import contextlib
import dataclasses
import io
from typing import Any

import numpy as np

from puffer.envs.batch import is_two_player_game
from puffer.errors import import_extra
from puffer.playing.episodes import held_out, play_episodes, play_tasks
from puffer.playing.match import figures_of, play_games
from puffer.playing.player import Player
from puffer.policy.lineup import Lineup
from puffer.selfplay.referee import RETURNS, SEAT
from puffer.selfplay.seating import scripted_rival
from puffer.system.machine import check_fits

TRIAL_GAMES, TRIAL_LENGTHS = 32, 20  # each may last so many times an agent's mean episode
PRECISION = 1e-4  # of the largest return

PALETTE_SAMPLES = 8
FASTEST_DELAY = 20  # ms; viewers slow down anything faster


def evaluation(player: Player, episodes: int, tasks: str | None = None) -> dict[str, Any]:
    """With each episode's `scores`, sorted, where they are known."""
    has_sides = player.team is None and player.agents_per_env > 1
    if has_sides and not isinstance(player.architecture, Lineup) and _is_contest(player):
        return _against_random_play(player, episodes, tasks)
    scores: list[float] = []
    if tasks is None:
        result = play_episodes(player, episodes, scores=scores)
    else:
        result = play_tasks(player, tasks, scores)
    if "score_std" not in result:
        return result
    if has_sides and _may_cancel(scores) and _shares_one_prize(player, result["episode_length"]):
        return _against_random_play(player, episodes, tasks)
    return result | {"scores": scores}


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


def _against_random_play(player: Player, episodes: int, tasks: str | None) -> dict[str, Any]:
    games = play_games(_with_random_rival(player), episodes, tasks=tasks)
    match, records = figures_of(games), games.records
    scores = np.sort(records[np.arange(len(records)), RETURNS + records[:, SEAT].astype(int)])
    result: dict[str, Any] = {"opponent": "random", "episodes": match["games"]}
    result |= dict.fromkeys(("score", "episode_return"), match["mean_return"])
    result |= {"episode_length": games.mean_length, "score_std": float(scores.std())}
    result |= {f"win_rate{end}": match[f"score{end}"] for end in ("", "_low", "_high")}
    for number, team in enumerate(games.teams):
        if number in records[:, SEAT]:
            result[f"{team.name}/score"] = match[f"seat/{team.name}/mean_return"]
    return result | ({"tasks": len(records)} if tasks else {}) | {"scores": scores.tolist()}


def record_gif(player: Player, frames: int, every: int = 1, tasks: str | None = None) -> bytes:
    """One frame for each `every` steps of one env, over as many episodes as that takes."""
    image = import_extra("PIL.Image", "gif")
    sets = held_out(player, tasks) if tasks else None
    with contextlib.closing(player.open_envs(1, sets, every, recording=True)) as batch:
        collector = player.start(batch)
        rollout, pictures = collector.new_rollout(), [batch.envs.render(0)]
        check_fits(2 * frames * pictures[0].nbytes, f"{frames:,} frames")
        while len(pictures) < frames:
            collector.collect(rollout, player.version)
            pictures.append(batch.envs.render(0))
    # One palette for all frames: nothing flickers, and what stands still is stored once.
    samples = np.concatenate(pictures[:: max(frames // PALETTE_SAMPLES, 1)])
    palette = image.fromarray(samples).quantize(255, image.Quantize.MAXCOVERAGE)
    first, *rest = (
        image.fromarray(each).quantize(palette=palette, dither=image.Dither.NONE)
        for each in pictures
    )
    content, delay = io.BytesIO(), max(round(100 / batch.envs.frame_rate) * 10, FASTEST_DELAY)
    first.save(content, "GIF", save_all=True, append_images=rest, duration=delay, loop=0)
    return content.getvalue()
