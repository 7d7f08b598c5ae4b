"""Building one rank's envs, of whichever kind a Config names."""

import math
from typing import NamedTuple

from puffer._core import bindings
from puffer.config.schema import Config
from puffer.errors import BadInput
from puffer.experience.collectors.base import Envs
from puffer.experience.task_plan import plan_blocks
from puffer.tasks.dealer import Dealer
from puffer.tasks.sources import Shard
from puffer.vector.layout import block_size
from puffer.vector.library import EnvLibrary
from puffer.vector.native import NativeEnvs


class EnvBatch(NamedTuple):
    config: Config  # with the env's extent settled
    envs: Envs
    dealer: Dealer | None


def build_envs(config: Config, shard: Shard, pool: bindings.Pool, recording: bool) -> EnvBatch:
    total = config.vec.total_agents // config.definition.agents_per_env(config.env)
    count, left_over = divmod(total, shard.ranks)
    if left_over:
        raise BadInput(
            f"vec.total_agents gives {total} envs, which {shard.ranks} ranks cannot share equally"
        )
    if not isinstance(config.definition, EnvLibrary):
        return EnvBatch(config, _gym_envs(config, count, recording), None)
    config, blocks, dealer = plan_blocks(config, config.definition, count, shard)
    # With the reset in a step of its own, a recording shows the last state of each episode.
    autoreset = "next_step" if recording else "same_step"
    envs = NativeEnvs(blocks, pool, _buffers(config, len(blocks), pool.threads), autoreset)
    if dealer:
        hands = dealer.hands
        envs.core.set_hands(hands.counts, hands.waiting, hands.running, hands.finished)
    return EnvBatch(config, envs, dealer)


def _gym_envs(config: Config, count: int, recording: bool) -> Envs:
    from puffer.vector.python.gym_envs import GymDefinition, GymEnvs

    assert isinstance(config.definition, GymDefinition)
    if config.task_sets or config.base.trace_episodes:
        raise BadInput("task sets and base.trace_episodes need a C env")
    values = config.env | ({"render_mode": "rgb_array"} if recording else {})
    # Envs in this process cannot step while the policy runs, so more buffers would only cost.
    usual = 2 if values["vectorizer"] == "async" else 1
    blocks = math.ceil(count / block_size(count, 1))
    return GymEnvs(config.definition, values, count, _buffers(config, blocks, usual))


def _buffers(config: Config, blocks: int, usual: int) -> int:
    buffers, settings = config.vec.num_buffers or usual, config.collector
    if settings.mode != "window":
        return buffers
    if settings.capacity and settings.capacity < blocks:
        raise BadInput(f"collector.capacity must hold a batch: at least {blocks} segments")
    # A buffer's segments are collected together, so it may have no more than may be in flight.
    return max(buffers, math.ceil(blocks / (settings.max_in_flight or blocks)))
