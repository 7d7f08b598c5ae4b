"""Building the collector that train.collector names."""

import functools
from collections.abc import Callable

from puffer._core.bindings import STRIP_ROWS
from puffer.config.defaults import acting_place
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput
from puffer.experience.collectors.base import Collector, CollectorState
from puffer.experience.collectors.by_team import TeamsCollector
from puffer.experience.collectors.fused import FusedCollector
from puffer.experience.collectors.in_workers import WorkersCollector
from puffer.experience.collectors.stepped import SteppedCollector, TurnCollector
from puffer.experience.rollout import SegmentShape
from puffer.experience.team_rollout import TeamShape
from puffer.policy.lineup import Lineup, Networks
from puffer.policy.placement import obstacle_to_c, state_size, torch_device
from puffer.system.shared import can_share
from puffer.system.sizes import round_up


def segment_shape(batch: EnvBatch, net: Networks, precision: str = "float32") -> SegmentShape:
    envs, settings = batch.envs, batch.config.train
    rows = round_up(int(envs.layout.block_rows.max()), STRIP_ROWS)
    state = 0 if isinstance(net, Lineup) else state_size(net, settings)
    fields = settings.horizon, rows, state, envs.shortest_limit, settings.imitates_expert, precision
    if not isinstance(net, Lineup):
        return SegmentShape(net, *fields)
    teams = zip(batch.teams, net.teams, strict=True)
    return TeamShape(net, *fields, tuple(segment_shape(*each, precision) for each in teams))


def _needs_torch(batch: EnvBatch, carried: CollectorState) -> str:
    """The setting for which one policy does, or its opponents; empty if none."""
    place = acting_place(batch.config, batch.envs.spaces.obs_parts)
    players = (each for each in (carried.shape, carried.opponents) if each)
    return next(filter(None, (obstacle_to_c(each.architecture, place) for each in players)), "")


def _stepped(batch: EnvBatch, carried: CollectorState) -> Callable[[int], TurnCollector]:
    if batch.teams:
        makers = [*map(_stepped, batch.teams, carried.teams)]
        return lambda buffer: TeamsCollector(batch, carried, buffer, [x(buffer) for x in makers])
    if not _needs_torch(batch, carried):
        return functools.partial(SteppedCollector, batch, carried)
    place = acting_place(batch.config, batch.envs.spaces.obs_parts)
    device = torch_device(place, batch.config.train)
    from puffer.experience.collectors.in_torch import TorchCollector

    return functools.partial(TorchCollector, batch, carried, device=device)


def collector_factory(batch: EnvBatch, carried: CollectorState) -> Callable[[int], Collector]:
    """Gives a function of the buffer."""
    wanted = batch.config.train.collector
    reasons = map(_needs_torch, batch.by_policy, carried.teams or [carried])
    needs_torch = next(filter(None, reasons), "")
    obstacle = needs_torch if batch.envs.is_native else "an env written in Python"
    if obstacle and wanted == "fused":
        raise BadInput(f"train.collector = fused cannot run {obstacle}: use auto or stepped")
    if needs_torch or wanted == "stepped":
        return _stepped(batch, carried)
    if batch.envs.is_native:
        return functools.partial(FusedCollector, batch, carried)
    # Teams and opponents are seated by the block, which several workers may share.
    plays_alone = not (batch.teams or carried.games or carried.expert_plays)
    if getattr(batch.envs, "workers", 0) and plays_alone and can_share():
        return functools.partial(WorkersCollector, batch, carried)
    return _stepped(batch, carried)
