"""Refusing a run that cannot fit in memory, before it starts."""

from puffer.config.schema import Config
from puffer.experience.rollout import SegmentShape
from puffer.learning.native import MAX_SHARDS
from puffer.policy.architecture import Architecture
from puffer.system.machine import check_fits


def check_network_fits(net: Architecture) -> None:
    matrices = {"mlp": 1, "mingru": 3, "lstm": 8}.get(net.network, 0) * net.num_layers
    size = net.hidden_size * (net.obs_size + net.outputs)
    size += (matrices - (net.network == "mlp")) * net.hidden_size**2
    copies = 8 + (MAX_SHARDS if net.runs_in_c else 0)  # gradients, moments and checkpoints
    what = f"policy.hidden_size = {net.hidden_size:,} with policy.num_layers = {net.num_layers}"
    check_fits(4 * size * copies, what)


def check_rollouts_fit(config: Config, shape: SegmentShape, blocks: int) -> None:
    collector, agents = config.collector, config.vec.total_agents
    queued = {"sync": 0, "fixed_lag": blocks * (collector.max_staleness + 1)}
    # A checkpoint copies the queue.
    segments = blocks + 3 * queued.get(collector.mode, collector.capacity or 2 * blocks)
    what = f"rollouts of vec.total_agents = {agents:,} by train.horizon = {shape.horizon:,}"
    check_fits(segments * shape.bytes, what)
