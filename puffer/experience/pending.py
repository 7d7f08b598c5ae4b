"""Actions whose outcome is not known when their rollout ends.

An agent that then awaits its turn sees nothing that the critic has learned to value. So its last
action moves to step 0 of the next rollout, where its row is idle, and the actions before that one
bootstrap from its observation. Every action is thus learned from once, with its true successor.
"""

import numpy as np

from puffer.experience.rollout import Rollout, SegmentShape

SEEN = ("obs", "masks", "values")
MOVED = (*SEEN, "actions", "log_probs", "expert_actions")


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

    def exchange(self, rollout: Rollout, blocks: slice) -> None:
        """Gives a new rollout the actions that were held, and takes those that it leaves open."""
        held = {name: array[blocks] for name, array in self.arrays.items()}
        _put_first(rollout, held)
        _take_last(rollout, held)


def _put_first(rollout: Rollout, held: dict[str, np.ndarray]) -> None:
    segments, rows = agents = np.nonzero(held["active"] & ~rollout.active[:, 0])
    first = segments, 0, rows
    for name in held.keys() & {*MOVED, "active"}:
        rollout.arrays[name][first] = held[name][agents]
    rollout.rewards[first] += held["rewards"][agents]
    rollout.initial_state[agents] = held["state"][agents]


def _take_last(rollout: Rollout, held: dict[str, np.ndarray]) -> None:
    horizon, ended = rollout.shape.horizon, rollout.terminated | rollout.truncated
    # Of each row's last action and last ending, counted from 1; 0 where there is none.
    counts = np.arange(1, horizon + 1, dtype=np.int32)[:, None]
    acted_at, ended_at = ((each * counts).max(axis=1) for each in (rollout.active[:, :-1], ended))
    held["active"][:] = ~rollout.active[:, -1] & (acted_at > ended_at)
    segments, rows = agents = np.nonzero(held["active"])
    steps = acted_at[agents] - 1
    last, beyond = (segments, steps, rows), (segments, horizon, rows)
    for name in held.keys() & MOVED:
        held[name][agents] = rollout.arrays[name][last]
    for name in (*SEEN, "active"):
        rollout.arrays[name][beyond] = held[name][agents]
    rollout.active[last] = False
    rewards, since = rollout.rewards[segments, :, rows], np.arange(horizon) >= steps[:, None]
    held["rewards"][agents] = rewards.sum(axis=1, where=since)
    rollout.rewards[segments, :, rows] = np.where(since, 0, rewards)
    # An action at step 0 may have been held before, and then only `initial_state` knows of it.
    is_first = (steps == 0)[:, None]
    held["state"][agents] = np.where(
        is_first, rollout.initial_state[agents], rollout.last_state[agents]
    )
