"""The recurrent layers in torch: a step at a time for acting, and whole sequences for learning.

`unroll` takes and gives [steps * rows, size], step by step. What it gives for an inactive row means
nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Timeline(NamedTuple):
    """Flags [steps, rows, 1]."""

    active: Tensor  # otherwise the state stays as it is
    fresh: Tensor  # an episode ended at the step before, so the state starts from 0

    @classmethod
    def of(cls, active: Tensor, ended: Tensor) -> "Timeline":
        fresh = torch.cat([torch.zeros_like(ended[:1]), ended[:-1]])
        return cls(active[..., None], fresh[..., None])


def scan_by_steps(kept: Tensor, added: Tensor, state: Tensor) -> Tensor:
    """Gives each h[t] = kept[t] * h[t - 1] + added[t], where `state` is h[-1]."""
    return torch.stack([state := a.addcmul(k, state) for k, a in zip(kept, added, strict=True)])


def scan_by_doubling(kept: Tensor, added: Tensor, state: Tensor) -> Tensor:
    """The same in log2(steps) rounds: more arithmetic, but far fewer launches on a GPU."""
    for span in (1 << power for power in range((len(kept) - 1).bit_length())):
        added = torch.cat([added[:span], added[span:].addcmul(kept[span:], added[:-span])])
        kept = torch.cat([kept[:span], kept[span:] * kept[:-span]])
    return added.addcmul(kept, state)


class MinGRUCell(nn.Linear):
    """MinGRU (Feng et al., 2024) with a highway connection."""

    def __init__(self, size: int) -> None:
        super().__init__(size, 3 * size, bias=False)

    def _gates(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        candidate, update, highway = self(inputs).chunk(3, -1)
        target = torch.where(candidate >= 0, candidate + 0.5, candidate.sigmoid())
        return target, update.sigmoid(), highway.sigmoid()

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        target, update, highway = self._gates(inputs)
        state = torch.lerp(state, target, update)
        return torch.lerp(inputs, state, highway), state

    def unroll(self, inputs: Tensor, state: Tensor, timeline: Timeline) -> Tensor:
        inputs = inputs.unflatten(0, (-1, len(state)))
        target, update, highway = self._gates(inputs)
        update = update * timeline.active
        scan = scan_by_steps if inputs.is_cpu else scan_by_doubling
        states = scan((1 - update) * ~timeline.fresh, update * target, state)
        return torch.lerp(inputs, states, highway).flatten(0, 1)


class LSTMCell(nn.LSTMCell):
    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, cell = self(inputs, state.chunk(2, 1))
        return outputs, torch.cat([outputs, cell], 1)

    def unroll(self, inputs: Tensor, state: Tensor, timeline: Timeline) -> Tensor:
        """torch's own LSTM cannot start an episode in the middle of a sequence."""
        projected = nn.functional.linear(inputs, self.weight_ih, self.bias_ih + self.bias_hh)
        (hidden, cell), outputs = state.chunk(2, 1), []
        steps = projected.unflatten(0, (-1, len(state)))
        for gates, active, goes_on in zip(steps, timeline.active, ~timeline.fresh, strict=True):
            hidden, cell = hidden * goes_on, cell * goes_on
            admit, keep, candidate, show = gates.addmm(hidden, self.weight_hh.T).chunk(4, 1)
            following = (keep.sigmoid() * cell).addcmul(admit.sigmoid(), candidate.tanh())
            outputs.append(show.sigmoid() * following.tanh())
            hidden, cell = outputs[-1].where(active, hidden), following.where(active, cell)
        return torch.cat(outputs)
