"""A rollout on torch's device, from which minibatches take only the rows that count."""

import math
from collections.abc import Iterator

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
            initial_state=flat(rollout.initial_state[:, None])
            if rollout.shape.state_size
            else None,
        )

    def batches(self, pieces: np.ndarray) -> Iterator[Sequences]:
        """The pieces' active rows; for a recurrent network, their agents that are ever active."""
        horizon, width = self._shape.horizon, self._shape.rows
        starts = (pieces.astype(np.int64)[:, None] * STRIP_ROWS + np.arange(STRIP_ROWS)).ravel()
        # Indices [steps, rows] in arrays of `horizon` steps, and in those with one step more.
        acted = starts + width * np.arange(horizon if self._shape.state_size else 1)[:, None]
        segments = starts // (horizon * width)
        seen = acted + segments * width
        agents = segments * width + starts % width
        kept = np.flatnonzero(self._active[seen].any(axis=0))
        most = CPU_ROWS if self._device.type == "cpu" else len(starts) + 1
        for first in range(0, len(kept), most):
            some = kept[first : first + most]
            yield self._take(acted[:, some], seen[:, some], agents[some])

    def _take(self, acted: np.ndarray, seen: np.ndarray, agents: np.ndarray) -> Sequences:
        def take(rows: Tensor, index: np.ndarray) -> Tensor:
            flat_index = torch.from_numpy(index.ravel()).to(self._device)
            return rows.index_select(0, flat_index).reshape(*index.shape, *rows.shape[1:])

        whole = self._whole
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
            initial_state=None
            if whole.initial_state is None
            else take(whole.initial_state, agents),
        )
