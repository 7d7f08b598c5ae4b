"""Building the collector that train.collector names, and the feed that collector.mode does."""

import functools
import logging
from collections.abc import Callable

from puffer._core.bindings import ALL_BUFFERS
from puffer.config.defaults import acting_place
from puffer.config.schema import Config
from puffer.errors import BadInput
from puffer.experience.collector import Collector, CollectorState, FusedCollector
from puffer.experience.feeds import Feed, FixedLagFeed, SyncFeed
from puffer.experience.in_workers import WorkersCollector
from puffer.experience.stepped import SteppedCollector, TurnCollector
from puffer.experience.window import NoThreads, WindowFeed
from puffer.policy.placement import obstacle_to_c, torch_device
from puffer.policy.weights import Version
from puffer.store.state import State
from puffer.system.processes import can_share

logger = logging.getLogger("puffer")


def _needs_torch(carried: CollectorState) -> str:
    """The setting for which one policy does, or its opponents; empty if none."""
    if carried.explore:
        return "a train.algorithm that has `explore`"
    place = acting_place(carried.batch.config, carried.batch.envs.spaces.obs_parts)
    players = (each for each in (carried.shape, carried.opponents) if each)
    return next(filter(None, (obstacle_to_c(each.architecture, place) for each in players)), "")


def is_fused(*policies: CollectorState) -> bool:
    batch = policies[0].batch
    obstacles = [] if batch.envs.is_native else ["an env written in Python"]
    obstacles += ["a teacher that is a function"] * bool(batch.envs.teacher)
    obstacles += map(_needs_torch, policies)
    obstacle, wanted = next(filter(None, obstacles), ""), batch.config.train.collector
    if obstacle and wanted == "fused":
        raise BadInput(f"train.collector = fused cannot run {obstacle}: use auto or stepped")
    if batch.config.train.simulations and (obstacle or wanted == "stepped"):
        raise BadInput(f"a search runs in C, and cannot with {obstacle or 'a stepped collector'}")
    return not obstacle and wanted != "stepped"


def stepped_factory(carried: CollectorState) -> Callable[[int], TurnCollector]:
    config, parts = carried.batch.config, carried.batch.envs.spaces.obs_parts
    if not _needs_torch(carried):
        return functools.partial(SteppedCollector, carried)
    device = torch_device(acting_place(config, parts), config.train)
    from puffer.experience.in_torch import TorchCollector

    return functools.partial(TorchCollector, carried, device=device)


def collector_factory(carried: CollectorState) -> Callable[[int], Collector]:
    """Gives a function of the buffer."""
    if is_fused(carried):
        return functools.partial(FusedCollector, carried)
    has_workers = getattr(carried.batch.envs, "workers", 0) and can_share()
    # Opponents are seated by the block, which several workers may share.
    plays_alone = not (carried.games or carried.expert_plays or _needs_torch(carried))
    if has_workers and plays_alone and carried.batch.config.train.collector != "stepped":
        return functools.partial(WorkersCollector, carried)
    return stepped_factory(carried)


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
