"""Building the collector that train.collector names, and the feed that collector.mode does."""

import functools
import logging
from collections.abc import Callable

from puffer._core.bindings import ALL_BUFFERS, STRIP_ROWS
from puffer.config.defaults import acting_place
from puffer.config.schema import Config
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput
from puffer.experience.by_team import TeamsCollector, TeamShape
from puffer.experience.collector import Collector, CollectorState, FusedCollector
from puffer.experience.feeds import Feed, FixedLagFeed, SyncFeed
from puffer.experience.in_workers import WorkersCollector
from puffer.experience.rollout import SegmentShape
from puffer.experience.stepped import SteppedCollector, TurnCollector
from puffer.experience.window import NoThreads, WindowFeed
from puffer.policy.lineup import Lineup, Networks
from puffer.policy.placement import obstacle_to_c, state_size, torch_device
from puffer.policy.weights import Version
from puffer.store.state import State
from puffer.system.machine import round_up
from puffer.system.processes import can_share

logger = logging.getLogger("puffer")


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
    from puffer.experience.in_torch import TorchCollector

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


def open_feed(
    config: Config,
    make_collector: Callable[[int], Collector],
    buffers: int,
    version: Version,
    saved: State,
) -> Feed:
    settings, timeout = config.collector, config.base.stall_timeout
    fits = {
        "rollouts": settings.mode == "fixed_lag"
        and len(saved.get("rollouts", ())) <= settings.max_staleness + 1,
        "segments": settings.mode == "window",
    }
    if any(saved.get(queue) and not fit for queue, fit in fits.items()):
        logger.warning("[collector] has changed, so the checkpoint's queued experience is dropped")
        saved = {}
    if settings.mode == "fixed_lag":
        return FixedLagFeed(
            make_collector(ALL_BUFFERS), version, settings.max_staleness, timeout, saved
        )
    if settings.mode == "window":
        try:
            return WindowFeed(
                [*map(make_collector, range(buffers))], version, settings, timeout, saved
            )
        except NoThreads:
            logger.warning("the system refuses threads, so collecting as in sync mode")
    return SyncFeed(make_collector(ALL_BUFFERS), version)
