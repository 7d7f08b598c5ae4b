"""The native backend: a whole update in one call to C, on the worker pool."""

import array
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from puffer._core import bindings
from puffer.config.schema import TrainSettings
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Descended, Step, Term, sums_of
from puffer.policy.packing import Packing
from puffer.policy.weights import PackedWeights, Weights
from puffer.ranks import Reduce

# A minibatch is split for the threads by sizes alone, so their number never changes a sum.
# Each shard has a gradient of its own, to clear and to add up.
SHARD_ROWS = 512
MAX_SHARDS = 64
SHARD_FLOATS = 1 << 25  # for all of them together, but that there are always two
# A small minibatch is cut finer, for up to 16 threads, while each shard still repays its hand-off.
FINE_SHARDS = 16
FINE_SHARD_ROWS = (64, 256)
FINE_SHARD_PRODUCTS = 1 << 18  # rows times parameters, which sets the rows within that range
# A gradient of this many floats leaves a core's cache, and takes more rows to repay adding it up.
LARGE_GRADIENT, LARGE_SHARD_ROWS = 1 << 17, 128
LINE_FLOATS = bindings.CACHE_LINE // 4


def _power_of_two_below(wanted: float, low: int, high: int) -> int:
    return 1 << int(math.log2(min(max(wanted, low), high)))


def most_shards(parameters: int) -> int:
    return _power_of_two_below(SHARD_FLOATS / parameters, 2, MAX_SHARDS)


@functools.lru_cache(maxsize=4)
def _shards(rows: int, parameters: int) -> int:
    fine_rows = _power_of_two_below(2 * FINE_SHARD_PRODUCTS / parameters, *FINE_SHARD_ROWS)
    fine_rows = LARGE_SHARD_ROWS if parameters > LARGE_GRADIENT else fine_rows
    wanted = max(min(rows / fine_rows, FINE_SHARDS), rows / SHARD_ROWS)
    return _power_of_two_below(wanted, 1, MAX_SHARDS)


class NativeBackend:
    name = "native"

    def __init__(
        self,
        packing: Packing,
        weights: Weights,
        settings: TrainSettings,
        pool: bindings.Pool,
    ) -> None:
        self.packing, self._settings, self._pool = packing, settings, pool
        self._weights = PackedWeights.of(packing, weights).copy()
        self._moments = {n: PackedWeights(packing, scaling=False) for n in ("momentum", "variance")}
        floats = packing.parameters + bindings.CACHE_LINE  # the sums, and a line apart
        self._shards = aligned_zeros(
            (most_shards(floats), floats - floats % LINE_FLOATS), np.float32
        )
        uses_muon = settings.optimizer == "muon"
        self.core = bindings.Descent(
            pool,
            packing.core,
            self._weights.array,
            self._moments["momentum"].array,
            self._moments["variance"].array,
            self._shards,
            packing.muon_blocks if uses_muon else [],
            packing.first_vector if uses_muon else 0,
        )

    def shards_for(self, rows: int) -> int:
        return min(_shards(rows, self.packing.parameters), len(self._shards))

    def in_c(self, step: Step) -> tuple[float, float, float, float, int]:
        settings = self._settings
        return step.learning_rate, settings.momentum, settings.beta2, settings.eps, step.number

    def descend(
        self,
        terms: Sequence[Term],
        minibatches: Sequence[np.ndarray],
        step: Step,
        reduce: Reduce | None = None,
    ) -> Descended:
        source, settings, sums = terms[0].source, self._settings, sums_of(terms)
        steps = source.terminated.shape[1] if source.initial_state.size else 1
        used_rows = max(source.used_rows.tolist())  # numpy's code has left the cache by now
        rows = len(minibatches[0]) * min(used_rows, bindings.STRIP_ROWS) * steps
        done = self.core.descend(
            terms,
            b"".join(minibatches),  # type: ignore[arg-type]
            array.array("q", itertools.accumulate(map(len, minibatches), initial=0)),
            self.shards_for(rows),
            self.in_c(step),
            settings.max_grad_norm or math.inf,
            (sums.index(step.limit[0]), step.limit[1]),
            step.probed_pieces,
            step.tapers,
            reduce and (lambda: reduce(self._shards[0, : self.packing.parameters + len(sums)])),
        )
        return Descended(*done)

    def reassess(self, rollout: Rollout, final_state: np.ndarray | None = None) -> None:
        rollout.core.reassess(self._pool, self._weights.array, final_state)

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self._weights.set_scaling(offset, scale)

    def clamp(self, name: str, low: float | np.ndarray, high: float | np.ndarray) -> None:
        array, places = self._weights.array, self.packing.places[name]
        array[places] = np.minimum(np.maximum(array[places], low), high)  # `clip` is slower

    def normalize(self, matrix: str, bias: str) -> None:
        rows, biases = (self._weights.array[self.packing.span(name)] for name in (matrix, bias))
        squares = float(np.square(rows).sum())
        factor = math.sqrt(len(self.packing.places[bias]) / squares) if squares else 1
        rows *= factor
        biases *= factor

    def weights(self) -> Weights:
        return self._weights.copy()

    def moments(self) -> dict[str, dict[str, np.ndarray]]:
        return {name: dict(moment) for name, moment in self._moments.items()}

    def load_moments(self, moments: dict[str, Weights]) -> None:
        for name, moment in self._moments.items():
            moment.load(moments[name])
