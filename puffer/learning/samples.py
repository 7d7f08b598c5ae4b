"""A rollout on torch's device, from which minibatches take only the rows that count."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import STRIP_ROWS
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Objective
from puffer.learning.loss import Sequences

CPU_ROWS = 4096  # go through the network at a time, so that their activations stay in cache


class Samples:
    def __init__(self, rollout: Rollout, objective: Objective, device: torch.device) -> None:
        def flat(array: np.ndarray) -> Tensor:
            rows = array.reshape(math.prod(array.shape[:3]), *array.shape[3:])
            return torch.from_numpy(rows).to(device)

        self._shape, self._device = rollout.shape, device
        self._active = rollout.active.reshape(-1)
        steps = self._shape.horizon if self._shape.state_size else 1
        self._offsets = self._shape.rows * np.arange(steps)[:, None]  # of a sequence's steps
        self._offsets_on_device = torch.from_numpy(self._offsets).to(device)
        state = flat(rollout.initial_state[:, None]) if self._shape.state_size else None
        self._whole = Sequences(
            obs=flat(rollout.obs),
            masks=flat(rollout.masks),
            active=flat(rollout.active),
            actions=flat(rollout.actions),
            ended=flat(rollout.terminated | rollout.truncated),
            log_probs=flat(rollout.log_probs),
            values=flat(rollout.values),
            advantages=flat(objective.advantages),
            importance=None if objective.importance is None else flat(objective.importance),
            initial_state=state,
        )

    def minibatches(self, pieces_of_each: Sequence[np.ndarray]) -> Iterator[Iterator[Sequences]]:
        """Each as a few batches. Their places go to the device in one copy, before the first."""
        chosen = [self._starts(pieces) for pieces in pieces_of_each]
        uploaded = torch.from_numpy(np.concatenate(chosen)).to(self._device)
        for starts in uploaded.split([len(each) for each in chosen]):
            parts = starts.split(CPU_ROWS) if starts.is_cpu else [starts]
            yield (self._take(part) for part in parts if len(part))

    def _starts(self, pieces: np.ndarray) -> np.ndarray:
        """The pieces' active rows; for a recurrent network, their agents that are ever active."""
        horizon, width = self._shape.horizon, self._shape.rows
        starts = (pieces.astype(np.int64)[:, None] * STRIP_ROWS + np.arange(STRIP_ROWS)).ravel()
        # `active` has one step more in each segment than the arrays that pieces index.
        segments = starts // (horizon * width)
        seen = starts + segments * width + self._offsets
        kept: np.ndarray = starts[self._active[seen].any(axis=0)]
        return kept

    def _take(self, starts: Tensor) -> Sequences:
        def take(rows: Tensor, index: Tensor) -> Tensor:
            return rows.index_select(0, index.flatten()).reshape(*index.shape, *rows.shape[1:])

        horizon, width = self._shape.horizon, self._shape.rows
        earlier = starts // (horizon * width) * width  # agents, in the segments before
        # Indices [steps, rows] in arrays of `horizon` steps, and in those with one step more.
        acted = starts + self._offsets_on_device
        seen, agents = acted + earlier, earlier + starts % width
        whole, state = self._whole, self._whole.initial_state
        return Sequences(
            obs=take(whole.obs, seen),
            masks=take(whole.masks, seen),
            active=take(whole.active, seen),
            actions=take(whole.actions, acted),
            ended=take(whole.ended, acted),
            log_probs=take(whole.log_probs, acted),
            values=take(whole.values, seen),
            advantages=take(whole.advantages, acted),
            importance=None if whole.importance is None else take(whole.importance, acted),
            initial_state=None if state is None else take(state, agents),
        )
