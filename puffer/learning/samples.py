"""A term on torch's device, from which minibatches take their rows."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import STRIP_ROWS
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Loss, Term
from puffer.policy.cuda_graphs import CudaGraphs
from puffer.policy.distribution import Distribution
from puffer.policy.module import Heads, Policy, run_heads, unroll

CPU_ROWS = 4096  # go through the network at a time, so that their activations stay in cache


class Outputs(NamedTuple):
    """What a loss sees of some rows. It works in any float type."""

    policy: Policy
    heads: Heads
    masks: Tensor
    active: Tensor  # the others hold anything at all, and must not put NaN in a gradient

    @property
    def values(self) -> Tensor:
        return self.heads["critic"].squeeze(1)

    @property
    def distribution(self) -> Distribution:
        net, log_std = self.policy.architecture, self.policy.log_std
        return Distribution(net, self.heads["actor"], log_std, self.masks if net.masked else None)


class Batch(NamedTuple):
    """Each is [steps * rows, ...]. Without recurrence there is one step."""

    obs: Tensor
    masks: Tensor
    active: Tensor
    losses: list[tuple[Loss, list[Tensor | None]]]  # with their arrays
    initial_state: Tensor | None = None  # [rows, state_size]
    ended: Tensor | None = None

    def loss(self, policy: Policy) -> tuple[Tensor, Tensor]:
        """Gives each row's total; and the sums over active rows of 1 and of the losses' figures."""
        if self.initial_state is None or self.ended is None:
            heads, _ = run_heads(policy, self.obs, None, self.active)
        else:
            shape = -1, len(self.initial_state)
            obs, active, ended = (
                x.unflatten(0, shape) for x in (self.obs, self.active, self.ended)
            )
            heads = unroll(policy, obs, self.initial_state, active, ended)
        outputs = Outputs(policy, heads, self.masks, self.active)
        costs, figures = zip(*(x.in_torch(outputs, *own) for x, own in self.losses), strict=True)
        with torch.no_grad():
            counted = torch.stack([self.active, *(each for own in figures for each in own)])
            sums = counted.where(self.active, 0).sum(1)
        return sum(costs[1:], costs[0]), sums


class Samples:
    """While graphs are in use, each term of one `number` and `layout` lies in the same tensors."""

    def __init__(self, term: Term, number: int, graphs: CudaGraphs) -> None:
        layout: list[Hashable] = []

        def placed(array: Any) -> Any:
            layout.append(None if array is None else (array.shape, array.dtype))
            return None if array is None else graphs.place((number, len(layout)), array)

        def by_row(array: np.ndarray | None) -> Any:
            return None if (tensor := placed(array)) is None else tensor.flatten(0, 2)

        source = term.source
        if isinstance(source, Rollout):  # other sources may be new at each descent
            graphs.pin(source.obs)
        segments, self._steps, self._rows = source.terminated.shape
        self._size = segments * self._steps * self._rows
        self._extra_rows = (source.active.shape[1] - self._steps) * self._rows  # in a segment
        self._active, recurs = source.active.reshape(-1), source.initial_state.size
        self._offsets = self._rows * np.arange(self._steps if recurs else 1)[:, None]  # of steps
        self._own = [*map(by_row, (source.obs, source.masks, source.active))]
        self._state = placed(source.initial_state).flatten(0, 1) if recurs else None
        self._ended = by_row(source.terminated | source.truncated) if recurs else None
        self._offsets_on_device = placed(self._offsets) if recurs else None
        self._losses: list[tuple[Any, list[Tensor | None]]] = []
        for loss in term.losses:
            self._losses.append((copy.copy(loss), [*map(by_row, loss.arrays)]))
            if graphs.in_use:  # a graph would keep Python's numbers as they were at its capture
                numbers = placed(torch.tensor(loss.numbers, dtype=torch.float32))
                self._losses[-1][0].numbers = type(loss.numbers)(*numbers)
        self.layout = (*layout, *(loss.name for loss in term.losses))

    def minibatches(self, pieces_of_each: Sequence[np.ndarray]) -> Iterator[Iterator[Batch]]:
        """Each as a few batches, of only the rows that count. Their places go to the device in
        one copy, before the first."""
        chosen = [self._starts(pieces) for pieces in pieces_of_each]
        uploaded = torch.from_numpy(np.concatenate(chosen)).to(self._own[0].device)
        for starts in uploaded.split([len(each) for each in chosen]):
            parts = starts.split(CPU_ROWS) if starts.is_cpu and len(starts) > CPU_ROWS else [starts]
            yield (self._take(part) for part in parts if len(part))

    def whole(self, pieces: Tensor) -> Batch:
        """Inactive rows stay in, so that its shape does not depend on them."""
        within = torch.arange(STRIP_ROWS, device=pieces.device)
        return self._take((pieces[:, None] * STRIP_ROWS + within).flatten())

    def _starts(self, pieces: np.ndarray) -> np.ndarray:
        """The pieces' active rows; for a recurrent network, their agents that are ever active."""
        starts = (pieces.astype(np.int64)[:, None] * STRIP_ROWS + np.arange(STRIP_ROWS)).ravel()
        segments = starts // (self._steps * self._rows)
        places = starts + segments * self._extra_rows + self._offsets
        kept: np.ndarray = starts[self._active[places].any(axis=0)]
        return kept

    def _take(self, starts: Tensor) -> Batch:
        segments = starts // (self._steps * self._rows)
        by_step, by_observation = starts, starts.add(segments, alpha=self._extra_rows)
        if (offsets := self._offsets_on_device) is not None:
            by_step, by_observation = ((x + offsets).flatten() for x in (by_step, by_observation))

        def take(array: Any) -> Any:
            if array is None or not array.numel():
                return array if array is None else array.new_empty(len(by_step), *array.shape[1:])
            return array.index_select(
                0, by_step if array.shape[0] == self._size else by_observation
            )

        obs, masks, active = map(take, self._own)
        losses = [(loss, [*map(take, arrays)]) for loss, arrays in self._losses]
        if self._state is None:
            return Batch(obs, masks, active, losses)
        state = self._state.index_select(0, segments * self._rows + starts % self._rows)
        return Batch(obs, masks, active, losses, state, take(self._ended))
