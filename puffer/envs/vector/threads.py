"""Starting as many worker threads as the system allows."""

import logging

from puffer._core import bindings
from puffer.system.machine import free_address_space, usable_cpus

THREAD_BYTES = 72 << 20  # of address space: a stack, and an arena of malloc's

logger = logging.getLogger("puffer")


def start_pool(threads: int | None) -> bindings.Pool:
    wanted = threads or usable_cpus().usable
    # Under `ulimit -v`, threads could be started until nothing else had room.
    pool = bindings.Pool(int(max(min(wanted, free_address_space() / 2 / THREAD_BYTES), 1)))
    if pool.threads < wanted:
        logger.warning("the system refuses threads, so using %d of %d", pool.threads, wanted)
    return pool
