"""How envs are grouped into blocks, and blocks into buffers."""

from collections.abc import Sequence

import numpy as np

from puffer._core import bindings

MAX_AGENTS = 2**31 - 1
FEW_BLOCKS = 4


def block_size(envs: int, agents: int, least: int = FEW_BLOCKS) -> int:
    """In envs. A small batch gets small blocks, so that threads have `least` of them to share."""
    rows = next((rows for rows in (64, 32) if envs * agents >= least * rows), 16)
    return max(1, rows // agents)


def split(envs: int, size: int) -> list[int]:
    return [size] * (envs // size) + ([envs % size] if envs % size else [])


class Layout:
    def __init__(self, block_envs: Sequence[int], agents: int, buffers: int) -> None:
        self.agents = agents  # per env
        self.block_envs = np.array(block_envs, np.int32)
        self.block_rows = self.block_envs * agents
        self.first_envs = np.concatenate([[0], np.cumsum(self.block_envs)])  # [blocks + 1]
        self.envs = int(self.first_envs[-1])
        self.rows = self.envs * agents
        self.buffers = min(buffers, len(block_envs))
        starts = np.arange(self.buffers + 1) * len(block_envs) // self.buffers
        self.buffer_starts = starts.astype(np.int32)  # in blocks

    def blocks_of(self, buffer: int) -> slice:
        if buffer == bindings.ALL_BUFFERS:
            return slice(0, len(self.block_envs))
        return slice(int(self.buffer_starts[buffer]), int(self.buffer_starts[buffer + 1]))

    def rows_of(self, buffer: int) -> slice:
        blocks = self.blocks_of(buffer)
        first, end = self.first_envs[[blocks.start, blocks.stop]] * self.agents
        return slice(int(first), int(end))
