"""The torch backend: any network, on any device."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import COMPUTING, MOST_SUMS, mark_progress
from puffer.config.schema import TrainSettings
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Descended, Reduce, Step, Term, sums_of
from puffer.learning.optimizers import adam_step, muon_step
from puffer.learning.samples import Batch, Outputs, Samples
from puffer.policy.module import Policy
from puffer.policy.torch_setup import denormals_flushed
from puffer.policy.weights import Weights

# These run ahead of Python, which must not stop to read a result. So an update that has to end
# early goes on, with steps that change nothing. Their fused Adam can be told to skip.
QUEUED_DEVICES = ("cuda",)


class TorchBackend:
    name = "torch"

    def __init__(self, policy: Policy, settings: TrainSettings) -> None:
        self.policy, self._settings = policy, settings
        self._device = policy.obs_scale.device
        self._trained = {name: p for name, p in policy.named_parameters() if p.requires_grad}
        sizes = [parameter.numel() for parameter in self._trained.values()]
        self._gradient = policy.obs_scale.new_zeros(sum(sizes) + MOST_SUMS)
        *parts, self._sums = self._gradient.split([*sizes, MOST_SUMS])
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

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def descend(
        self,
        terms: Sequence[Term],
        minibatches: Sequence[np.ndarray],
        step: Step,
        reduce: Reduce | None = None,
    ) -> Descended:
        samples = [Samples(term, self._device) for term in terms]
        each_term = (each.minibatches(minibatches) for each in samples)
        names, parameters = sums_of(terms), len(self._gradient) - MOST_SUMS
        limited, limit = self._sums[names.index(step.limit[0])], step.limit[1]
        queued = self._device.type in QUEUED_DEVICES
        totals = self._sums.new_zeros(2 + len(names))  # steps, norms, and then the sums
        halted = failed = self._sums.new_zeros((), dtype=torch.bool)
        for index, batches in enumerate(zip(*each_term, strict=True)):
            self._compute_gradient(terms, batches)
            if reduce:
                reduce(self._gradient[: parameters + len(names)])
            rows = self._sums[0].clamp(min=1)
            norm = self._gradient[:parameters].norm() / rows
            failed = failed | (~halted & ~norm.isfinite())
            halted = halted | failed
            if index and limit < math.inf:
                halted = halted | (limited > limit * rows)
            if not queued and halted:
                break
            found = torch.cat(
                [torch.stack([torch.ones_like(norm), norm]), self._sums[: len(names)]]
            )
            totals += found.masked_fill(halted, 0)
            scale = ((self._settings.max_grad_norm or math.inf) / (norm + 1e-6)).clamp(max=1) / rows
            rate = step.learning_rate * (1 - step.tapers * index / len(minibatches))
            self._step(scale, rate, step.number + index, halted if queued else None)
        after = self._sums.new_zeros(len(names))
        if step.probed_pieces:
            (probed,) = samples[0].minibatches([minibatches[0][: step.probed_pieces]])
            self._probe(terms[0], probed, after)
            if reduce:
                reduce(after)
        failure, steps, norms, *sums = torch.cat([failed[None].to(totals), totals, after]).tolist()
        return Descended(round(steps), norms, sums[: len(names)], not failure, sums[len(names) :])

    @torch.no_grad()
    @denormals_flushed()
    def _probe(self, term: Term, batches: Iterable[Batch], into: Tensor) -> None:
        for batch in batches:
            _, sums = batch.loss(self.policy, term.losses)
            into[0] += batch.active.sum()
            into[1 : 1 + len(sums)] += sums

    @denormals_flushed()
    def _compute_gradient(self, terms: Sequence[Term], batches: Sequence[Iterable[Batch]]) -> None:
        self._gradient.zero_()
        first_sum = 1
        for term, own in zip(terms, batches, strict=True):
            count = len(sums_of([term])) - 1
            for batch in own:
                loss, sums = batch.loss(self.policy, term.losses)
                loss.backward()
                self._sums[first_sum : first_sum + count] += sums
                self._sums[0] += batch.active.sum() * (first_sum == 1)
                mark_progress()
            first_sum += count

    @torch.no_grad()
    @denormals_flushed()
    def _step(self, scale: Tensor, learning_rate: float, step: int, halted: Tensor | None) -> None:
        settings = self._settings
        self._gradient.mul_(scale)
        if halted is not None:
            self._gradient.masked_fill_(halted, 0)
        tensors = (self._trained, self._gradients, *self._moments.values())
        for_adam = []
        mark_progress(COMPUTING)
        for name, parameter in self._trained.items():
            if settings.optimizer == "muon" and parameter.ndim > 1:
                momentum = self._moments["momentum"][name]
                muon_step(
                    parameter,
                    self._gradients[name],
                    momentum,
                    settings.momentum,
                    learning_rate,
                    halted,
                )
            else:
                for_adam.append(name)
        weights, gradients, momenta, variances = ([t[name] for name in for_adam] for t in tensors)
        adam_step(weights, gradients, momenta, variances, settings, learning_rate, step, halted)
        mark_progress()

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
            outputs, values, state = self.policy(rows(rollout.obs[:, t]), state, active)
            store(rollout.values[:, t], values)
            if t == shape.horizon:
                break
            given = Outputs(self.policy, outputs, values, rows(rollout.masks[:, t]), active)
            log_probs, _ = given.head.assess(rows(rollout.actions[:, t]))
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
