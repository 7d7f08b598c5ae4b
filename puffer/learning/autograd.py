"""The torch backend: any network, on any device."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import COMPUTING, MOST_SUMS, mark_progress
from puffer.config.schema import TrainSettings
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Descended, Step, Term, sums_of
from puffer.learning.optimizers import adam_step, muon_cuts, muon_step
from puffer.learning.samples import Batch, Outputs, Samples
from puffer.policy.cuda_graphs import CudaGraphs
from puffer.policy.module import Policy, run_heads
from puffer.policy.placement import denormals_flushed
from puffer.policy.weights import Weights
from puffer.ranks import Reduce

Minibatch = Sequence[Iterable[Batch]]  # of each term


def _schedule(step: Step, minibatches: Sequence[np.ndarray]) -> list[tuple[float, int, float]]:
    """Each one's learning rate, number and limit."""
    return [
        (
            step.learning_rate * (1 - step.tapers * index / len(minibatches)),
            step.number + index,
            step.limit[1] if index else math.inf,
        )
        for index in range(len(minibatches))
    ]


class TorchBackend:
    """On a queued device, a descent that must end early goes on, with steps that change nothing."""

    name = "torch"

    def __init__(
        self, policy: Policy, settings: TrainSettings, guests: dict[str, Tensor] | None = None
    ) -> None:
        """`guests` are the parameters of a user's losses or algorithm, which it trains too."""
        self.policy, self._settings = policy, settings
        self._device = policy.obs_scale.device
        named = dict[str, Tensor](policy.named_parameters()) | (guests or {})
        self._trained = {name: p for name, p in named.items() if p.requires_grad}
        sizes = [parameter.numel() for parameter in self._trained.values()]
        self._gradient = policy.obs_scale.new_zeros(sum(sizes) + MOST_SUMS)
        *parts, self._sums = self._gradient.split([*sizes, MOST_SUMS])
        self._cuts = muon_cuts(policy, named) if settings.optimizer == "muon" else {}
        self._gradients = {}
        for (name, parameter), part in zip(self._trained.items(), parts, strict=True):
            # Fused Adam pairs elements by their place in memory, so all need the same strides.
            parameter.data = torch.empty_like(parameter).copy_(parameter.data)
            gradient = part.as_strided(parameter.shape, parameter.stride())
            parameter.grad = self._gradients[name] = gradient
        self._moments = {
            moment: {name: torch.zeros_like(p) for name, p in self._trained.items()}
            for moment in ("momentum", "variance")
        }
        self._halted = self._sums.new_zeros(1, dtype=torch.bool)
        self._graphs = CudaGraphs("learning", self._device, settings.cuda_graphs)
        if guests is not None:
            self._graphs.give_up("it calls code of your own")
        moments = (each for tensors in self._moments.values() for each in tensors.values())
        changed = (*self._trained.values(), *policy.buffers(), *moments, self._halted)
        self._changed = [each.detach() for each in changed]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @denormals_flushed()
    def descend(
        self,
        terms: Sequence[Term],
        minibatches: Sequence[np.ndarray],
        step: Step,
        reduce: Reduce | None = None,
    ) -> Descended:
        if reduce:
            self._graphs.give_up("ranks exchange each gradient before its step")
        samples = [Samples(term, index, self._graphs) for index, term in enumerate(terms)]
        names = sums_of(terms)
        sizes = [len(sums_of([term])) - bool(index) for index, term in enumerate(terms)]
        sums_of_each = self._sums[: len(names)].split(sizes)
        limited = self._sums[names.index(step.limit[0])]

        def learn(minibatch: Minibatch, *numbers: Any) -> Tensor:
            self._compute_gradient(minibatch, sums_of_each)
            if reduce:
                reduce(self._gradient[: len(self._gradient) - MOST_SUMS + len(names)])
            return self._step(limited, *numbers)

        self._halted.zero_()
        found = []
        for each in self._each(
            step.limit[0], learn, samples, minibatches, _schedule(step, minibatches)
        ):
            found.append(each)
            mark_progress()
            if not self._graphs.is_queued and self._halted:
                break
        after = self._sums.new_zeros(len(names))
        if step.probed_pieces:
            probed = minibatches[0][: step.probed_pieces]
            (after[: sizes[0]],) = self._each("probe", self._probe, samples[:1], [probed], [()])
            if reduce:
                reduce(after)
        read = np.array(torch.cat([after, *found]).tolist())  # the one wait for the device
        records = read[len(names) :].reshape(len(found), -1)
        steps = int(np.count_nonzero(records[:, 0] == 0))
        norms, *sums = records[:steps, 1 : 2 + len(names)].sum(axis=0).tolist()
        finite = steps == len(records) or math.isfinite(records[steps, 1])
        return Descended(steps, norms, sums, finite, read[: len(names)].tolist())

    @denormals_flushed()
    def step_on(self, loss: Tensor, step: Step) -> bool:
        """Gives whether the gradient was finite."""
        self._gradient.zero_()
        self._halted.zero_()
        for name, parameter in self._trained.items():  # a user's optimizer may have unset it
            parameter.grad = self._gradients[name]
        loss.backward()  # type: ignore[no-untyped-call]
        self._step(self._sums[0], step.learning_rate, step.number, math.inf)
        return not self._halted

    def _each(
        self,
        name: str,  # for all that the function depends on, besides the samples
        function: Callable[..., Tensor],
        samples: Sequence[Samples],
        minibatches: Sequence[np.ndarray],
        numbers: Sequence[Sequence[float]],
    ) -> Iterator[Tensor]:
        """Calls it with each Minibatch and its numbers, or replays a graph that has done so."""
        if not self._graphs.in_use:
            each_term = zip(*(each.minibatches(minibatches) for each in samples), strict=True)
            yield from (function(x, *own) for x, own in zip(each_term, numbers, strict=True))
            return

        def of_tensors(pieces: Tensor, own: Tensor) -> list[Tensor]:
            return [function([[each.whole(pieces)] for each in samples], *own)]

        pieces = self._tensor(np.concatenate(minibatches).astype(np.int64))
        rows = self._tensor(np.array(numbers, np.float32))
        key = name, *(each.layout for each in samples)
        for given in zip(pieces.split([len(each) for each in minibatches]), rows, strict=True):
            yield self._graphs.call(key, of_tensors, given, self._changed)[0].clone()

    @torch.no_grad()
    def _probe(self, minibatch: Minibatch) -> Tensor:
        return sum((batch.loss(self.policy)[1] for batch in minibatch[0]), self._sums.new_zeros(()))

    def _compute_gradient(self, minibatch: Minibatch, sums_of_each: Sequence[Tensor]) -> None:
        self._gradient.zero_()
        for index, (batches, own) in enumerate(zip(minibatch, sums_of_each, strict=True)):
            for batch in batches:
                costs, sums = batch.loss(self.policy)
                (costs * batch.active).sum().backward()
                own.add_(sums[1:] if index else sums)  # only the first term's rows are counted
                mark_progress()

    @torch.no_grad()
    def _step(self, limited: Tensor, rate: Any, number: Any, limit: Any) -> Tensor:
        """Gives whether it has halted, the gradient's norm, and the sums. In a graph the numbers
        are tensors."""
        settings, gradient = self._settings, self._gradient[:-MOST_SUMS]
        rows = self._sums[:1].clamp(min=1)
        norm = torch.linalg.vector_norm(gradient) / rows
        self._halted.logical_or_(~(norm < math.inf) | (limited > limit * rows))
        found = torch.cat([self._halted, norm, self._sums])
        halted = self._halted[0] if self._graphs.is_queued else None
        if halted is None and self._halted:
            return found
        gradient.div_(((norm + 1e-6) / (settings.max_grad_norm or math.inf)).clamp(min=1) * rows)
        if halted is not None:
            gradient.masked_fill_(halted, 0)
        tensors = (self._trained, self._gradients, *self._moments.values())
        for_adam = []
        mark_progress(COMPUTING)
        for name, weight in self._trained.items():
            if not weight.requires_grad:  # a user's code has frozen it since
                continue
            if cut := self._cuts.get(name):
                momentum = self._moments["momentum"][name]
                muon_step(
                    weight, self._gradients[name], momentum, cut, settings.momentum, rate, halted
                )
            else:
                for_adam.append(name)
        weights, gradients, momenta, variances = ([t[name] for name in for_adam] for t in tensors)
        if for_adam:
            adam_step(weights, gradients, momenta, variances, settings, rate, number, halted)
        mark_progress()
        return found

    @torch.no_grad()
    @denormals_flushed()
    def reassess(self, rollout: Rollout, final_state: np.ndarray | None = None) -> None:
        used = rollout.active.any(axis=1)  # [segments, rows]
        if not used.any():
            return

        def rows(array: np.ndarray) -> Tensor:
            return self._tensor(array[used])

        def store(array: np.ndarray, values: Tensor) -> None:
            array[used] = values.cpu().numpy()

        state, shape = rows(rollout.initial_state), rollout.shape
        for t in range(shape.horizon + 1):
            active = rows(rollout.active[:, t])
            heads, state = run_heads(self.policy, rows(rollout.obs[:, t]), state, active)
            given = Outputs(self.policy, heads, rows(rollout.masks[:, t]), active)
            store(rollout.values[:, t], given.values)
            if t == shape.horizon:
                break
            log_probs, _ = given.distribution.assess(rows(rollout.actions[:, t]))
            store(rollout.log_probs[:, t], log_probs)
            truncated = rows(rollout.truncated[:, t])
            if truncated.any():
                final_obs = rows(rollout.final_obs[:, t // shape.final_period])
                store(rollout.final_values[:, t], self.policy(final_obs, state, truncated)[1])
            state = state.masked_fill((truncated | rows(rollout.terminated[:, t]))[:, None], 0)
            if final_state is not None:
                store(final_state, state)
            mark_progress()

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self.policy.obs_offset.copy_(torch.from_numpy(offset))
        self.policy.obs_scale.copy_(torch.from_numpy(scale))

    def clamp(self, name: str, low: float | np.ndarray, high: float | np.ndarray) -> None:
        tensor = self._trained[name].data
        tensor.clamp_(min=tensor.new_tensor(low)).clamp_(max=tensor.new_tensor(high))

    def normalize(self, matrix: str, bias: str) -> None:
        rows, biases = self._trained[matrix].data, self._trained[bias].data
        factor = (len(rows) / rows.square().sum()).sqrt().nan_to_num(posinf=1)
        rows.mul_(factor), biases.mul_(factor)

    def weights(self) -> Weights:
        return self.policy.weights()

    def moments(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            moment: {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
            for moment, tensors in self._moments.items()
        }

    def load_moments(self, moments: dict[str, Weights]) -> None:
        for moment, tensors in self._moments.items():
            for name, tensor in tensors.items():
                tensor.copy_(torch.tensor(moments[moment][name]))
