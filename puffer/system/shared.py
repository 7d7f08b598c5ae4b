"""Arrays in memory that another process can map, once it is handed the descriptor."""

import math
import mmap
import os
import resource
import weakref
from collections.abc import Mapping

import numpy as np

from puffer.system.sizes import round_up

Fields = Mapping[str, tuple[tuple[int, ...], str]]  # each array's shape and dtype


def can_share() -> bool:
    """The memory counts as a file, and so against any limit on the size of one."""
    is_unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY
    return hasattr(os, "memfd_create") and is_unlimited


class SharedArrays:
    """They start as zeros, each on a page. Having no name, they do not count against /dev/shm."""

    def __init__(self, fields: Fields, descriptor: int | None = None) -> None:
        """It takes over the `descriptor`, of arrays with the same fields."""
        self.fields = fields
        self.descriptor = os.memfd_create("puffer") if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields.values()]
        starts = np.cumsum([0, *(round_up(size + 1, mmap.PAGESIZE) for size in sizes)]).tolist()
        os.ftruncate(self.descriptor, starts[-1])
        memory = mmap.mmap(self.descriptor, starts[-1])
        self.arrays = {
            name: np.ndarray(shape, dtype, memory, start)
            for (name, (shape, dtype)), start in zip(fields.items(), starts, strict=False)
        }
