"""The torch backend: any network, on any device."""

import math

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import COMPUTING, STRIP_ROWS, mark_progress
from puffer.config.schema import TrainSettings
from puffer.experience.rollout import Rollout
from puffer.learning.backend import LOSS_SUMS, Objective
from puffer.learning.loss import Sequences, assess, ppo_loss
from puffer.learning.optimizers import adam_step, muon_step
from puffer.policy.module import Policy
from puffer.policy.torch_setup import denormals_flushed
from puffer.policy.weights import Weights

# On a CPU, a minibatch goes through in runs of this many strips, whose activations stay in cache.
CPU_STRIPS = 256


class TorchBackend:
    name = "torch"

    def __init__(self, policy: Policy, settings: TrainSettings) -> None:
        self.policy, self._settings = policy, settings
        self._device = policy.obs_scale.device
        self._trained = {name: p for name, p in policy.named_parameters() if p.requires_grad}
        sizes = [parameter.numel() for parameter in self._trained.values()]
        self.gradient = policy.obs_scale.new_zeros(sum(sizes) + len(LOSS_SUMS))
        *parts, self._sums = self.gradient.split([*sizes, len(LOSS_SUMS)])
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

    def aim(self, rollout: Rollout, objective: Objective) -> None:
        def strips(array: np.ndarray) -> Tensor:
            count = math.prod(array.shape[:3]) // STRIP_ROWS
            return self._tensor(array.reshape(count, STRIP_ROWS, *array.shape[3:]))

        self._objective, self._shape = objective, rollout.shape
        self._strips = Sequences(
            obs=strips(rollout.obs),
            masks=strips(rollout.masks),
            active=strips(rollout.active),
            actions=strips(rollout.actions),
            ended=strips(rollout.terminated | rollout.truncated),
            log_probs=strips(rollout.log_probs),
            values=strips(rollout.values),
            advantages=strips(objective.advantages),
            importance=None if objective.importance is None else strips(objective.importance),
            initial_state=strips(rollout.initial_state[:, None])
            if self.policy.state_size
            else None,
        )

    def _gather(self, pieces: Tensor) -> Sequences:
        horizon, across = self._shape.horizon, self._shape.rows // STRIP_ROWS
        steps = torch.arange(horizon if self.policy.state_size else 1, device=self._device)
        segments = pieces // (horizon * across)
        acted = (pieces + across * steps[:, None]).flatten()
        seen = (pieces + across * (segments + steps[:, None])).flatten()

        def take(strips: Tensor, index: Tensor) -> Tensor:
            shape = (len(steps), len(pieces) * STRIP_ROWS, *strips.shape[2:])
            return strips.index_select(0, index).reshape(shape)

        whole, state = self._strips, self._strips.initial_state
        if state is not None:
            state = state[segments * across + pieces % across].flatten(0, 1)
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
            initial_state=state,
        )

    @denormals_flushed()
    def compute_gradient(self, pieces: np.ndarray) -> None:
        self.gradient.zero_()
        run = CPU_STRIPS if self._device.type == "cpu" else len(pieces)
        for some in self._tensor(pieces).long().split(run) if len(pieces) else ():
            loss, sums = ppo_loss(self.policy, self._gather(some), self._objective)
            loss.backward()
            self._sums += sums
            mark_progress()

    @torch.no_grad()
    @denormals_flushed()
    def apply_gradient(self, learning_rate: float, step: int) -> float:
        settings, gradient = self._settings, self.gradient[: -len(LOSS_SUMS)]
        rows = max(float(self._sums[0]), 1)
        norm = float(gradient.norm()) / rows
        if not math.isfinite(norm):
            return norm
        gradient *= min(1, (settings.max_grad_norm or math.inf) / (norm + 1e-6)) / rows
        tensors = (self._trained, self._gradients, *self._moments.values())
        for_adam = []
        mark_progress(COMPUTING)
        for name, parameter in self._trained.items():
            if settings.optimizer == "muon" and parameter.ndim > 1:
                momentum = self._moments["momentum"][name]
                muon_step(
                    parameter, self._gradients[name], momentum, settings.momentum, learning_rate
                )
            else:
                for_adam.append(name)
        weights, gradients, momenta, variances = ([t[name] for name in for_adam] for t in tensors)
        adam_step(weights, gradients, momenta, variances, settings, learning_rate, step)
        mark_progress()
        return norm

    @torch.no_grad()
    @denormals_flushed()
    def reassess(self, rollout: Rollout) -> None:
        def rows(array: np.ndarray) -> Tensor:
            return self._tensor(array).flatten(0, 1)

        def store(array: np.ndarray, values: Tensor) -> None:
            array[...] = values.cpu().numpy().reshape(array.shape)

        state, shape = rows(rollout.initial_state), rollout.shape
        for t in range(shape.horizon + 1):
            outputs, values, state = self.policy(
                rows(rollout.obs[:, t]), state, rows(rollout.active[:, t])
            )
            store(rollout.values[:, t], values)
            if t == shape.horizon:
                break
            log_probs, _ = assess(
                self.policy, outputs, rows(rollout.masks[:, t]), rows(rollout.actions[:, t])
            )
            store(rollout.log_probs[:, t], log_probs)
            truncated = rows(rollout.truncated[:, t])
            if truncated.any():
                final_obs = rows(rollout.final_obs[:, t // shape.final_period])
                store(rollout.final_values[:, t], self.policy(final_obs, state, truncated)[1])
            state = state.masked_fill((truncated | rows(rollout.terminated[:, t]))[:, None], 0)
            mark_progress()

    def set_scaling(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self.policy.obs_offset.copy_(torch.from_numpy(offset))
        self.policy.obs_scale.copy_(torch.from_numpy(scale))

    def weights(self) -> Weights:
        return self.policy.weights()

    def moments(self) -> dict[str, Weights]:
        return {
            moment: {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
            for moment, tensors in self._moments.items()
        }

    def load_moments(self, moments: dict[str, Weights]) -> None:
        for moment, tensors in self._moments.items():
            for name, tensor in tensors.items():
                tensor.copy_(torch.tensor(moments[moment][name]))
