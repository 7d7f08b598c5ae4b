"""Refusing a run that cannot fit in memory, before it starts."""

import math

from puffer._core.bindings import STRIP_ROWS
from puffer.config.schema import Config
from puffer.envs.batch import EnvBatch
from puffer.envs.tasks.pools import BYTES_PER_TASK
from puffer.errors import BadInput
from puffer.experience.rollout import SegmentShape
from puffer.learning.native import most_shards
from puffer.playing.player import PLAYING_BYTES
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of, tensors_of
from puffer.selfplay.league import SNAPSHOTS
from puffer.system.machine import check_fits

MAX_PARAMETERS = 1 << 29  # so that 32 bits can tell their places, padding and all
WEIGHT_COPIES = 12  # with moments, places, transposes, versions and a checkpoint
FEATURE_BYTES = 512  # in a tile

WORKING_BYTES = 40  # for each step of a rollout: advantages, and the learner's passing arrays


def check_network_fits(net: Architecture) -> None:
    """Before anything builds it."""
    check_fits(*_network(net))


def _count_weights(net: Architecture) -> int:
    """A user's module is counted by its heads alone."""
    if not net.is_built_in:
        return net.settings.hidden_size * net.outputs
    return sum(map(math.prod, tensors_of(net).values()))


def _pool_bytes(config: Config, net: Architecture) -> int:
    """Each opponent, and its copy in a checkpoint. Two more are random play and one leaving."""
    settings = config.selfplay
    added = config.train.total_timesteps // (settings.snapshot_interval or math.inf) or SNAPSHOTS
    members = int(min(settings.pool_size, added) + 2) if settings.enabled else 0
    return members * 2 * 4 * _count_weights(net)


def _network(net: Architecture) -> tuple[int, str]:
    layers, size = graph_of(net) if net.is_built_in else (), _count_weights(net)
    width, depth = net.settings.hidden_size, net.settings.num_layers
    what = f"policy.hidden_size = {width:,} with policy.num_layers = {depth}"
    if kinds := sorted({each.kind for each in net.encoders} - {"linear"}):
        what += f" and policy.encoder = {', '.join(kinds)}"
    if size > MAX_PARAMETERS:
        raise BadInput(f"{what} gives {size:,} weights, and the limit is {MAX_PARAMETERS:,}")
    slots = {layer.name: layer.slots for layer in layers}
    tile = FEATURE_BYTES * sum(
        math.prod(x.outputs) * (1 + slots[x.among or x.name]) for x in layers
    )
    return 4 * size * (WEIGHT_COPIES + most_shards(size)) + tile, what


def check_run_fits(
    batch: EnvBatch, shape: SegmentShape, resuming: bool, learners: list[tuple[int, str]]
) -> None:
    """Counts all that comes after the envs, and names the largest part.

    A run must have room to be resumed, when its checkpoint lies beside its state.
    """
    config = batch.config
    collector, agents, horizon = config.collector, config.vec.total_agents, config.train.horizon
    blocks = len(batch.envs.layout.block_envs)
    queues = {"sync": 0, "fixed_lag": blocks * (collector.max_staleness + 1)}
    queued = queues.get(collector.mode, collector.capacity or 2 * blocks) * shape.bytes
    state_size = max(each.state_size for each in shape.teams)
    working = shape.rows * (shape.horizon * WORKING_BYTES + 4 * state_size)
    # Each thread keeps what a strip went through, for the way back in time.
    unrolled = min(batch.pool.threads, 4 * blocks) * STRIP_ROWS * shape.horizon * 24 * state_size
    rollouts = blocks * (shape.bytes + working) + queued + unrolled + 2 * batch.envs.rows.obs.nbytes
    filtered = sum(
        len(s.pools.pool) for s in (batch.dealer.sets if batch.dealer else ()) if s.pools
    )
    copies = 0 if resuming else 1  # on a resume the checkpoint is already counted
    one_batch = blocks * shape.bytes + batch.envs.state_bytes + 2 * batch.envs.rows.obs.nbytes
    plays = config.eval.interval or config.train.stop_score is not None
    parts = [
        *(_network(each.architecture) for each in shape.teams),
        *learners,
        (bool(plays) * max(one_batch, PLAYING_BYTES), "evaluating beside training"),
        (
            sum(_pool_bytes(config, x.architecture) for x in shape.teams),
            "the opponents of selfplay.pool_size",
        ),
        (
            rollouts + copies * (queued + batch.envs.state_bytes),
            f"rollouts of vec.total_agents = {agents:,} by train.horizon = {horizon:,}",
        ),
        (copies * filtered * BYTES_PER_TASK, f"checkpoints of {filtered:,} filtered tasks"),
    ]
    check_fits(sum(size for size, _ in parts), max(parts)[1])
