"""Experience, in segments that are each one block of envs over one horizon."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.rows import aligned_zeros
from puffer.policy.architecture import Architecture
from puffer.policy.packing import Packing, packing_of
from puffer.system.processes import Fields

MOVED = ("obs", "masks", "values", "actions", "log_probs", "expert_actions", "improved")


@dataclass(frozen=True)
class SegmentShape:
    architecture: Architecture
    horizon: int
    rows: int  # whole strips; those beyond a block's own are never active
    state_size: int
    final_period: int  # a row is truncated at most once in this many steps
    has_expert: bool = False
    precision: str = "float32"  # of the products that play it, and learn from it
    has_improved: bool = False
    has_final_masks: bool = False

    @property
    def packing(self) -> Packing:
        return packing_of(self.architecture, self.precision)

    def fields(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each array of one segment."""
        net = self.architecture
        by_step, by_observation = (self.horizon, self.rows), (self.horizon + 1, self.rows)
        final_slots = (self.horizon - 1) // self.final_period + 1
        actions, width = (*by_step, len(net.action_sizes)), math.prod(net.stored_shape)
        asked = {"expert_actions": (actions, "float32")} if self.has_expert else {}
        if self.has_improved:
            asked["improved"] = (*by_step, sum(net.choice_sizes)), "float32"
        if self.has_final_masks:
            asked["final_masks"] = (final_slots, self.rows, net.mask_size), "bool"
        return asked | {
            "obs": ((*by_observation, width), net.obs_dtype),
            "final_obs": ((final_slots, self.rows, width), net.obs_dtype),
            "masks": ((*by_observation, net.mask_size), "bool"),
            "active": (by_observation, "bool"),
            "values": (by_observation, "float32"),
            "actions": (actions, net.action_dtype),
            "log_probs": (by_step, "float32"),
            "rewards": (by_step, "float32"),
            "final_values": (by_step, "float32"),
            "terminated": (by_step, "bool"),
            "truncated": (by_step, "bool"),
            "initial_state": ((self.rows, self.state_size), "float32"),
            "logs": ((bindings.LOG_SIZE,), "float64"),
            "blocks": ((), "int32"),
            "used_rows": ((), "int32"),
            "versions": ((), "int64"),
        }

    @property
    def bytes(self) -> int:
        return sum(math.prod(s) * np.dtype(dtype).itemsize for s, dtype in self.fields().values())

    @property
    def teams(self) -> Sequence["SegmentShape"]:
        """One for each policy that plays."""
        return [self]

    def new_rollout(self, segments: int, keeps_last_state: bool = False) -> "Rollout":
        fields = Rollout.fields(self, segments, keeps_last_state)
        return Rollout(self, {name: aligned_zeros(*field) for name, field in fields.items()})


Segment = dict[str, np.ndarray]


class Rollout:
    """Each array leads with the segment. Step t acts on obs[t], and earns rewards[t]."""

    obs: np.ndarray  # raw
    # Of a row truncated at step t, in slot t // final_period. A Python env's terminated rows too.
    final_obs: np.ndarray
    masks: np.ndarray
    final_masks: np.ndarray  # if the shape has them: at `final_obs`, where truncated
    active: np.ndarray
    values: np.ndarray
    actions: np.ndarray  # unclipped
    expert_actions: np.ndarray  # if the shape has them: in the env's units, and NaN for none
    improved: np.ndarray  # if the shape has it: a search's policy. `values` are then the search's
    log_probs: np.ndarray
    rewards: np.ndarray  # raw
    final_values: np.ndarray  # where truncated
    terminated: np.ndarray
    truncated: np.ndarray
    initial_state: np.ndarray
    logs: np.ndarray  # sums over the episodes that ended
    blocks: np.ndarray  # which block played the segment
    used_rows: np.ndarray
    versions: np.ndarray  # of the weights that played it
    last_state: np.ndarray  # from before each row's last action; in no segment: see Pending

    def __init__(self, shape: SegmentShape, arrays: Mapping[str, np.ndarray]) -> None:
        self.shape, self.arrays = shape, {name: arrays[name] for name in shape.fields()}
        vars(self).update(arrays)
        self.core = bindings.Segments(
            shape.packing.core, self.arrays, shape.final_period, self.last_state
        )

    @staticmethod
    def fields(shape: SegmentShape, segments: int, keeps_last_state: bool = False) -> Fields:
        own = {name: ((segments, *size), dtype) for name, (size, dtype) in shape.fields().items()}
        kept = segments * keeps_last_state, shape.rows, shape.state_size
        return own | {"last_state": (kept, "float32")}

    @property
    def teams(self) -> Sequence["Rollout"]:
        """One for each policy that played."""
        return [self]

    def all_logs(self) -> np.ndarray:
        """Those of all agents, and then of each team if it has a policy."""
        return self.logs[None]

    def __len__(self) -> int:
        return len(self.blocks)

    def copy_of(self, index: int) -> Segment:
        return {name: array[index, ...].copy() for name, array in self.arrays.items()}

    def assemble(self, segments: Sequence[Segment]) -> None:
        for name, array in self.arrays.items():
            np.stack([segment[name] for segment in segments], out=array)


class Pending:
    """Actions whose outcome is not known when their rollout ends.

    An agent that then awaits its turn sees nothing that the critic has learned to value. So its
    last action moves to step 0 of the next rollout, where its row is idle, and the actions before
    that one bootstrap from its observation. Every action is thus learned from once, with its true
    successor. Threads may exchange with different blocks at once.
    """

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
