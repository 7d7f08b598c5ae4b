"""Building the feed that collector.mode names."""

import logging
from collections.abc import Callable

from puffer._core.bindings import ALL_BUFFERS
from puffer.config.schema import Config
from puffer.experience.collectors.base import Collector
from puffer.experience.feeds.base import Feed, SyncFeed
from puffer.experience.feeds.fixed_lag import FixedLagFeed
from puffer.experience.feeds.window import NoThreads, WindowFeed
from puffer.policy.weights import Version
from puffer.store.state import State

logger = logging.getLogger("puffer")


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
