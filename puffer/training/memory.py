"""Refusing a run that cannot fit in memory, before it starts."""

from puffer.experience.env_batch import EnvBatch
from puffer.experience.rollout import SegmentShape
from puffer.learning.native import MAX_SHARDS
from puffer.policy.architecture import Architecture
from puffer.system.machine import check_fits
from puffer.tasks.pools import BYTES_PER_TASK

WORKING_BYTES = 40  # for each step of a rollout: advantages, and the learner's passing arrays


def check_network_fits(net: Architecture) -> None:
    """Before anything builds it."""
    check_fits(*_network(net))


def _network(net: Architecture) -> tuple[int, str]:
    matrices = {"mlp": 1, "mingru": 3, "lstm": 8}.get(net.network, 0) * net.num_layers
    size = net.hidden_size * (net.obs_size + net.outputs)
    size += (matrices - (net.network == "mlp")) * net.hidden_size**2
    copies = 8 + (MAX_SHARDS if net.runs_in_c else 0)  # gradients, moments and checkpoints
    what = f"policy.hidden_size = {net.hidden_size:,} with policy.num_layers = {net.num_layers}"
    return 4 * size * copies, what


def check_run_fits(batch: EnvBatch, shape: SegmentShape, resuming: bool) -> None:
    """Counts all that comes after the envs, and names the largest part.

    A run must have room to be resumed, when its checkpoint lies beside its state.
    """
    collector, agents = batch.config.collector, batch.config.vec.total_agents
    blocks = len(batch.envs.layout.block_envs)
    queues = {"sync": 0, "fixed_lag": blocks * (collector.max_staleness + 1)}
    queued = queues.get(collector.mode, collector.capacity or 2 * blocks) * shape.bytes
    working = shape.rows * (shape.horizon * WORKING_BYTES + 4 * shape.state_size)
    rollouts = blocks * (shape.bytes + working) + queued + 2 * batch.envs.rows.obs.nbytes
    filtered = sum(
        len(s.pools.pool) for s in (batch.dealer.sets if batch.dealer else ()) if s.pools
    )
    copies = 0 if resuming else 1  # on a resume the checkpoint is already counted
    parts = [
        _network(shape.architecture),
        (
            rollouts + copies * (queued + batch.envs.state_bytes),
            f"rollouts of vec.total_agents = {agents:,} by train.horizon = {shape.horizon:,}",
        ),
        (copies * filtered * BYTES_PER_TASK, f"checkpoints of {filtered:,} filtered tasks"),
    ]
    check_fits(sum(size for size, _ in parts), max(parts)[1])
