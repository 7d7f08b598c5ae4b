"""Giving a saved policy a search, which must know the units of its critic."""

import contextlib
import dataclasses

import numpy as np

from puffer._core import bindings
from puffer.config.schema import PARAMETERS, TrainSettings
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.experience.search import Search, check_network
from puffer.playing.loading import saved_player
from puffer.playing.player import Player
from puffer.policy.files import PolicyFile
from puffer.policy.lineup import each_network

SKILL_SIMULATIONS = 200  # where only a skill is given
TRIED_ENVS, TRIED_STEPS = 2, 256
MEASURED_ENVS, MEASURED_STEPS = 32, 512


def _settled(simulations: int, skill: float | None) -> tuple[int, float]:
    return (simulations, 1.0) if skill is None else (simulations or SKILL_SIMULATIONS, skill)


def searching(player: Player, simulations: int, skill: float | None = None) -> Player:
    simulations, skill = _settled(simulations, skill)
    if not simulations:
        return player
    if not player.version.scales:
        raise BadInput(f"{player.name} has no critic, so it takes no simulations and no skill")
    # A little play refuses at once what cannot be searched.
    player = dataclasses.replace(player, simulations=1, skill=skill)
    _rollout_of(player, TRIED_ENVS, TRIED_STEPS)
    if not all(player.version.scales):
        player.version = player.version._replace(scales=measured_scales(player))
    return dataclasses.replace(player, simulations=simulations)


def search_of(
    file: PolicyFile, simulations: int, skill: float | None
) -> tuple[Search, tuple[float, ...]]:
    """With its critics' scales. It opens the env only if the file does not record those."""
    simulations, skill = _settled(simulations, skill)
    scales, gamma = tuple(x.reward_scale or 0 for x in file.origins), file.origin.gamma
    if not simulations:
        return Search(0, skill, 0, 0), scales
    for net in each_network(file.architecture):
        check_network(net)
    if gamma is None or not all(scales):
        player = saved_player(file.path)
        scales = scales if all(scales) else measured_scales(player)
        gamma = player.config.train.gamma
    keys, saved = ("reward_scale", "reward_clip"), file.run_settings()
    entries = (saved.get(f"train.{key}") for key in keys)
    own = {x.key.removeprefix("train."): x.parse(PARAMETERS[x.key]) for x in entries if x}
    return Search.of(TrainSettings(simulations=simulations, gamma=gamma, **own), skill), scales


def _rollout_of(player: Player, envs: int, steps: int) -> Rollout:
    with contextlib.closing(player.open_envs(envs, horizon=steps)) as batch:
        collector = player.start(batch)
        collector.collect(rollout := collector.new_rollout(), player.version)
    return rollout


def measured_scales(player: Player) -> tuple[float, ...]:
    """Of critics whose file does not record them."""
    alone = dataclasses.replace(player, simulations=0, rival=None, greedy=False)
    rollout = _rollout_of(alone, MEASURED_ENVS, MEASURED_STEPS)
    return tuple(_fitting_scale(x, player.config.train.gamma) for x in rollout.teams)


def _fitting_scale(rollout: Rollout, gamma: float) -> float:
    """The one at which the critic's errors do not follow its values. Errors are linear in it."""
    values, products = rollout.values[:, :-1].astype(float), []
    errors, sums = np.empty_like(rollout.rewards), np.empty((len(rollout), 5))
    pool = bindings.Pool(1)
    for scale in 0, 1:
        rollout.core.estimate_advantages(pool, gamma, 1, scale, np.inf, errors, sums)
        products.append(float((values * errors).sum()))
    without, gain = products[0], products[1] - products[0]
    return -without / gain if without * gain < 0 else 1.0
