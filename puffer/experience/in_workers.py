"""The collector for Python envs in workers: each runs the policy itself, for a whole horizon.

The rollout, the weights and the recurrent state lie in shared memory. It gives the same bytes as
the stepped collector.
"""

import functools
import pickle
import weakref
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.experience.collector import Collector, CollectorState
from puffer.experience.rollout import Rollout
from puffer.policy.weights import PackedWeights, Weights
from puffer.system.processes import SharedArrays

if TYPE_CHECKING:
    from puffer.envs.python.batch import PythonEnvs
    from puffer.envs.python.readers.base import Infos, Reader


class Order(NamedTuple):
    """What one worker is to play. Its rows may start and end within segments."""

    shape: bytes  # a SegmentShape, pickled once
    rows: slice  # among the collector's
    segments: np.ndarray  # [rows] where each lies in the rollout
    places: np.ndarray  # [rows] and within its segment
    draw: tuple[int, int, int, int]
    repeat: int


@functools.lru_cache(maxsize=1)
def _rollout_in(memory: SharedArrays, shape: bytes) -> Rollout:
    return Rollout(pickle.loads(shape), memory.arrays)


def play(
    reader: "Reader", order: Order, of_rollout: SharedArrays, beside: SharedArrays
) -> dict[int, "Infos"]:
    """Runs in the worker. Gives the last infos of the episodes that ended, by step."""
    rollout = _rollout_in(of_rollout, order.shape)
    exchange, shape, shared = reader.exchange, rollout.shape, beside.arrays
    first_segment = int(order.segments[0])
    first_rows = np.cumsum([0, *np.bincount(order.segments - first_segment)], dtype=np.int32)
    core = bindings.SteppedBuffer(
        *(bindings.Pool(1), rollout.core, first_segment, first_rows, exchange.rows),
        *(exchange.actions, shared["weights"], shared["state"], order.draw, None),
        (shared["holds"], order.repeat, 1),
        first_row=int(order.places[0]),
        row_by_row=True,
    )
    scores, over, taken = (shared[name][:, order.rows] for name in ("scores", "over", "taken"))
    infos = {}
    for step in range(shape.horizon):
        core.take_turn(step)
        if shape.has_expert:
            rollout.expert_actions[order.segments, step, order.places] = exchange.expert_actions
        if ended := reader.step():
            infos[step] = ended
        scores[step], over[step], taken[step] = exchange.scores, exchange.rows.over, exchange.taken
        exchange.scores.fill(np.nan)
    core.take_turn(shape.horizon)
    return infos


class WorkersCollector(Collector):
    envs: "PythonEnvs"

    def __init__(self, carried: CollectorState, buffer: int) -> None:
        super().__init__(carried, buffer)
        layout, shape = self.envs.layout, self.shape
        self._pickled_shape = pickle.dumps(shape)
        self._rows = layout.rows_of(buffer)
        self._places = np.nonzero(np.arange(shape.rows) < layout.block_rows[self.blocks, None])
        by_step = shape.horizon, self._rows.stop - self._rows.start
        self._beside = SharedArrays(
            {
                "weights": ((shape.packing.core.weight_floats,), "float32"),
                "state": (carried.state[self.blocks].shape, "float32"),
                "holds": (carried.holds[self.blocks].shape, "int32"),
                "scores": (by_step, "float64"),
                "over": (by_step, "bool"),
                "taken": (by_step, "int32"),
            }
        )
        self._memories = weakref.WeakKeyDictionary[Rollout, SharedArrays]()

    def new_rollout(self) -> Rollout:
        memory = SharedArrays(Rollout.fields(self.shape, self.segments, bool(self.carried.pending)))
        rollout = Rollout(self.shape, memory.arrays)
        self._memories[rollout] = memory
        return self._labelled(rollout)

    def load(self, weights: Weights) -> None:
        self._beside.arrays["weights"][:] = PackedWeights.of(self._packing, weights).array

    def _order(self, noise: int, rows: slice) -> Order:
        carried, first = self.carried, self._rows.start
        own = slice(rows.start - first, rows.stop - first)
        segments, places = (each[own] for each in self._places)
        step = int(carried.steps[self.blocks][segments[0]])
        draw = carried.seed, step, carried.first_agent + rows.start, noise
        return Order(self._pickled_shape, own, segments, places, draw, carried.repeats[0])

    def _fill(self, rollout: Rollout, noise: int) -> None:
        state, shared = self.carried.state[self.blocks], self._beside.arrays
        rollout.initial_state[:] = shared["state"][:] = state
        shared["holds"][:] = holds = self.carried.holds[self.blocks]
        memories = self._memories[rollout], self._beside
        order = functools.partial(self._order, noise)
        infos = self.envs.run_in_workers(self.buffer, play, order, memories)
        state[:], holds[:] = shared["state"], shared["holds"]
        segments, places = self._places
        played = rollout.rewards, rollout.terminated, rollout.truncated
        by_step = (each[segments, :, places].T for each in played)
        outcomes = shared["taken"], *by_step, shared["over"], shared["scores"]
        self.envs.count_steps(self.buffer, outcomes, infos)
