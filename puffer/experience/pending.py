"""Actions whose outcome is not known when their rollout ends.

An agent that then awaits its turn sees nothing that the critic has learned to value. So its last
action moves to step 0 of the next rollout, where its row is idle, and the actions before that one
bootstrap from its observation. Every action is thus learned from once, with its true successor.
"""

import numpy as np

from puffer._core import bindings
from puffer.experience.rollout import Rollout, SegmentShape

MOVED = ("obs", "masks", "values", "actions", "log_probs", "expert_actions")


class Pending:
    """Threads may exchange with different blocks at once."""

    def __init__(self, shape: SegmentShape, blocks: int) -> None:
        fields = shape.fields()
        self.arrays = {  # [blocks, rows, ...]
            name: np.zeros((blocks, *fields[name][0][1:]), fields[name][1])
            for name in (*MOVED, "rewards", "active")
            if name in fields
        }
        self.arrays["state"] = np.zeros((blocks, shape.rows, shape.state_size), np.float32)

    def exchange(self, rollout: Rollout, blocks: slice, pool: bindings.Pool) -> None:
        """Gives a new rollout the actions that were held, and takes those that it leaves open."""
        held = {name: array[blocks] for name, array in self.arrays.items()}
        moved = [(rollout.arrays[name], held[name]) for name in MOVED if name in held]
        states = held["state"], rollout.initial_state, rollout.last_state
        rollout.core.exchange_pending(pool, moved, held["active"], held["rewards"], states)
