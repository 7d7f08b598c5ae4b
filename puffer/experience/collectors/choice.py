"""Building the collector that train.collector names."""

import functools
from collections.abc import Callable
from typing import Any

from puffer._core.bindings import STRIP_ROWS
from puffer.config.devices import acting_place
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.native import NativeEnvs
from puffer.errors import BadInput
from puffer.experience.collectors.base import Collector, CollectorState
from puffer.experience.collectors.by_team import TeamsCollector
from puffer.experience.collectors.fused import FusedCollector
from puffer.experience.collectors.in_workers import WorkersCollector
from puffer.experience.collectors.stepped import SteppedCollector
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


def _in_c(batch: EnvBatch, carried: CollectorState) -> type[Collector]:
    if batch.config.train.collector == "stepped" or carried.expert_plays:
        return SteppedCollector
    if isinstance(batch.envs, NativeEnvs):
        return FusedCollector
    # Opponents are seated by the block, which several workers may share.
    plays_alone = getattr(batch.envs, "workers", 0) and can_share() and not carried.games
    return WorkersCollector if plays_alone else SteppedCollector


def _by_team(batch: EnvBatch, carried: CollectorState) -> Callable[[int], Collector]:
    if batch.config.train.collector == "fused":
        raise BadInput(
            "train.collector = fused cannot run policy.sharing = team: use auto or stepped"
        )
    makers: list[Any] = [*map(collector_factory, batch.teams, carried.teams)]
    return lambda buffer: TeamsCollector(batch, carried, buffer, [make(buffer) for make in makers])


def collector_factory(batch: EnvBatch, carried: CollectorState) -> Callable[[int], Collector]:
    """Gives a function of the buffer."""
    if batch.teams:
        return _by_team(batch, carried)
    settings, place = batch.config.train, acting_place(batch.config, batch.envs.spaces.obs_parts)
    needs_torch = obstacle_to_c(carried.shape.architecture, place)
    if carried.opponents:
        needs_torch = needs_torch or obstacle_to_c(carried.opponents.architecture, place)
    obstacle = needs_torch if batch.envs.is_native else "an env written in Python"
    if obstacle and settings.collector == "fused":
        raise BadInput(f"train.collector = fused cannot run {obstacle}: use auto or stepped")
    if not needs_torch:
        return functools.partial(_in_c(batch, carried), batch, carried)
    device = torch_device(place, settings)
    from puffer.experience.collectors.in_torch import TorchCollector

    return functools.partial(TorchCollector, batch, carried, device=device)
