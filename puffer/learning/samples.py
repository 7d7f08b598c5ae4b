"""A source on torch's device, from which minibatches take only the rows that count."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import STRIP_ROWS
from puffer.learning.backend import Loss, Term
from puffer.policy.head import Head
from puffer.policy.module import Policy, unroll

CPU_ROWS = 4096  # go through the network at a time, so that their activations stay in cache


class Outputs(NamedTuple):
    """What a loss sees of some rows. It works in any float type."""

    policy: Policy
    actor: Tensor  # [rows, logits or means]
    values: Tensor
    masks: Tensor
    active: Tensor  # the others hold anything at all, and must not put NaN in a gradient

    @property
    def head(self) -> Head:
        masks = self.masks if self.policy.architecture.masked else None
        return Head(self.policy.architecture, self.actor, self.policy.log_std, masks)


class Batch(NamedTuple):
    """Each is [steps, rows, ...]. Without recurrence there is one step."""

    obs: Tensor
    masks: Tensor
    active: Tensor
    ended: Tensor
    initial_state: Tensor | None  # [rows, state_size]
    arrays: list[list[Tensor | None]]  # of each loss

    def loss(self, policy: Policy, losses: Sequence[Loss]) -> tuple[Tensor, Tensor]:
        """Gives the total and the losses' sums, over active rows."""
        actor, values = unroll(policy, self.obs, self.initial_state, self.active, self.ended)
        outputs = Outputs(policy, actor, values, self.masks.flatten(0, 1), self.active.flatten())
        total, figures = values.new_zeros(()), list[Tensor]()
        for loss, arrays in zip(losses, self.arrays, strict=True):
            rows = (None if each is None else each.flatten(0, 1) for each in arrays)
            own, reported = loss.in_torch(outputs, *rows)
            total, figures = total + own, [*figures, *(each.detach().to(own) for each in reported)]
        counted = torch.where(outputs.active, torch.stack([total, *figures]), 0).sum(1)
        return counted[0], counted[1:].detach()


class Samples:
    def __init__(self, term: Term, device: torch.device) -> None:
        def uploaded(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        source, self._device = term.source, device
        _, self._steps, self._rows = source.terminated.shape
        self._extra_rows = (source.active.shape[1] - self._steps) * self._rows  # in a segment
        self._active, recurs = source.active.reshape(-1), source.initial_state.size
        self._offsets = self._rows * np.arange(self._steps if recurs else 1)[:, None]  # of steps
        self._offsets_on_device = uploaded(self._offsets)
        own = (source.obs, source.masks, source.active, source.terminated | source.truncated)
        self._own = [*map(uploaded, own)]
        self._state = uploaded(source.initial_state).flatten(0, 1) if recurs else None
        self._arrays = [[a if a is None else uploaded(a) for a in x.arrays] for x in term.losses]

    def minibatches(self, pieces_of_each: Sequence[np.ndarray]) -> Iterator[Iterator[Batch]]:
        """Each as a few batches. Their places go to the device in one copy, before the first."""
        chosen = [self._starts(pieces) for pieces in pieces_of_each]
        uploaded = torch.from_numpy(np.concatenate(chosen)).to(self._device)
        for starts in uploaded.split([len(each) for each in chosen]):
            parts = starts.split(CPU_ROWS) if starts.is_cpu else [starts]
            yield (self._take(part) for part in parts if len(part))

    def _starts(self, pieces: np.ndarray) -> np.ndarray:
        """The pieces' active rows; for a recurrent network, their agents that are ever active."""
        starts = (pieces.astype(np.int64)[:, None] * STRIP_ROWS + np.arange(STRIP_ROWS)).ravel()
        segments = starts // (self._steps * self._rows)
        places = starts + segments * self._extra_rows + self._offsets
        kept: np.ndarray = starts[self._active[places].any(axis=0)]
        return kept

    def _take(self, starts: Tensor) -> Batch:
        segments = starts // (self._steps * self._rows)
        by_step = starts + self._offsets_on_device  # [steps, rows]
        by_observation = by_step + segments * self._extra_rows

        def take(array: Tensor) -> Tensor:
            index = by_step if array.shape[1] == self._steps else by_observation
            rows = array.flatten(0, 2).index_select(0, index.flatten())
            return rows.reshape(*index.shape, *array.shape[3:])

        obs, masks, active, ended = map(take, self._own)
        agents = segments * self._rows + starts % self._rows
        state = None if self._state is None else self._state.index_select(0, agents)
        arrays = [[each if each is None else take(each) for each in own] for own in self._arrays]
        return Batch(obs, masks, active, ended, state, arrays)
