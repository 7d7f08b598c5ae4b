"""Building the collector that train.collector names."""

import functools
from collections.abc import Callable

from puffer._core.bindings import STRIP_ROWS
from puffer.config.devices import acting_place
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.native import NativeEnvs
from puffer.errors import BadInput
from puffer.experience.collectors.base import Collector, CollectorState
from puffer.experience.collectors.fused import FusedCollector
from puffer.experience.collectors.in_workers import WorkersCollector
from puffer.experience.collectors.stepped import SteppedCollector
from puffer.experience.rollout import SegmentShape
from puffer.policy.architecture import Architecture
from puffer.policy.placement import obstacle_to_c, state_size, torch_device
from puffer.system.shared import can_share
from puffer.system.sizes import round_up


def segment_shape(
    batch: EnvBatch, architecture: Architecture, precision: str = "float32"
) -> SegmentShape:
    envs, settings = batch.envs, batch.config.train
    rows = round_up(int(envs.layout.block_rows.max()), STRIP_ROWS)
    state = state_size(architecture, settings)
    sizes = settings.horizon, rows, state, envs.shortest_limit
    return SegmentShape(architecture, *sizes, settings.imitates_expert, precision)


def _in_c(batch: EnvBatch, carried: CollectorState) -> type[Collector]:
    if batch.config.train.collector == "stepped" or carried.expert_plays:
        return SteppedCollector
    if isinstance(batch.envs, NativeEnvs):
        return FusedCollector
    # Opponents are seated by the block, which several workers may share.
    plays_alone = getattr(batch.envs, "workers", 0) and can_share() and not carried.seating
    return WorkersCollector if plays_alone else SteppedCollector


def collector_factory(batch: EnvBatch, carried: CollectorState) -> Callable[[int], Collector]:
    """Gives a function of the buffer."""
    settings, place = batch.config.train, acting_place(batch.config)
    needs_torch = obstacle_to_c(carried.shape.architecture, place)
    if carried.seating:
        needs_torch = needs_torch or obstacle_to_c(carried.seating.architecture, place)
    obstacle = needs_torch if isinstance(batch.envs, NativeEnvs) else "an env written in Python"
    if obstacle and settings.collector == "fused":
        raise BadInput(f"train.collector = fused cannot run {obstacle}: use auto or stepped")
    if not needs_torch:
        return functools.partial(_in_c(batch, carried), batch, carried)
    device = torch_device(place, settings)
    from puffer.experience.collectors.in_torch import TorchCollector

    return functools.partial(TorchCollector, batch, carried, device=device)
