"""What a search needs of its env and its networks. The search itself is in csrc/search."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from puffer._core import bindings
from puffer.config.schema import TrainSettings
from puffer.envs.vector.library import AT_ONCE
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.protocol import Envs
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.system.machine import check_fits

# What only play shows, by the bits of csrc/search/model.h.
FAULTS = AT_ONCE, "a game's last rewards do not cancel: have the loser pay what the winner gets"


class Search(NamedTuple):
    simulations: int
    skill: float
    gamma: float
    reward_clip: float  # as the critic learned them, in the env's units

    @classmethod
    def of(cls, train: TrainSettings, skill: float = 1.0) -> "Search":
        is_clipped = train.reward_clip is not None and train.reward_scale
        clip = cast(float, train.reward_clip) / train.reward_scale if is_clipped else math.inf
        return cls(train.simulations, skill, train.gamma, clip)


class Adviser(NamedTuple):
    """As PufAdviser."""

    network: bindings.Network
    weights: np.ndarray
    role: bindings.Role | None
    value_scale: float


def refusal(env: str, obstacle: str) -> BadInput:
    return BadInput(f"{env} cannot be searched: {obstacle}")


def check_network(net: Architecture) -> None:
    moves = math.prod(net.action_sizes)
    obstacles = {
        f"policy.network = {net.settings.network} runs only in torch": not net.is_built_in,
        "its actions are not all choices": net.has_numbers,
        f"its choices make {moves:,} moves, and {bindings.MOST_MOVES:,} are the most": (
            moves > bindings.MOST_MOVES
        ),
    }
    if obstacle := next(filter(obstacles.get, obstacles), ""):
        raise BadInput(f"this policy cannot search: {obstacle}")


def searchable(envs: Envs, networks: Sequence[Architecture]) -> NativeEnvs:
    if not isinstance(envs, NativeEnvs):
        raise refusal(envs.name, "it is written in Python, so its state cannot be copied")
    for variant in {id(each): each for each in envs.variants}.values():
        if obstacle := variant.obstacle_to_search:
            raise refusal(envs.name, obstacle)
    for net in networks:
        check_network(net)
    if len(networks) > 2:
        raise refusal(envs.name, "it has more than two teams")
    if envs.layout.agents > 1 and networks[0].settings.action_repeat > 1:
        raise refusal(envs.name, "several agents hold their actions, with policy.action_repeat")
    return envs


def open_searcher(
    envs: NativeEnvs, advisers: list[Adviser], search: Search, repeat: int
) -> bindings.Searcher:
    simulations, skill, gamma, clip = search
    return bindings.Searcher(envs.core, advisers, simulations, gamma, skill, repeat, clip)


def check_memory(searcher: bindings.Searcher, envs: NativeEnvs, search: Search) -> None:
    """Each buffer may be searched on a thread of its own."""
    threads = envs.layout.buffers
    check_fits(threads * searcher.bytes, f"{search.simulations:,} simulations on {threads} threads")


def check_play(searcher: bindings.Searcher, envs: NativeEnvs) -> None:
    for bit, fault in enumerate(FAULTS):
        if searcher.faults >> bit & 1:
            raise refusal(envs.name, fault)
