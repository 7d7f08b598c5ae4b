"""A series of updates on the torch backend. In float64, it is the native one's oracle."""

import copy
import math
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import STRIP_ROWS
from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.updates import (
    TEMPERATURE_RATE,
    Batches,
    SoftPolicy,
    Steering,
    TwinError,
    Updated,
    Updates,
)
from puffer.config.schema import Config
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Descended, Loss, Source, Step, Term
from puffer.policy.distribution import Distribution
from puffer.policy.module import Policy, run_heads
from puffer.policy.placement import denormals_flushed
from puffer.policy.weights import Weights


def _lesser(critics: Policy, obs: Tensor, actions: Tensor) -> Tensor:
    first, second = run_heads(critics, torch.cat([obs, actions], 1))[0].values()
    return first.where(first <= second, second)[:, 0]


class TorchUpdates(Updates):
    def __init__(
        self,
        config: Config,
        net: Critics,
        actor: TorchBackend,
        critics: TorchBackend,
        target: Weights,
    ) -> None:
        super().__init__(config, net)
        self._actor, self._critics = actor, critics
        self._target = copy.deepcopy(critics.policy).requires_grad_(False)
        self._target.load(target)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._target.obs_scale)

    @denormals_flushed()
    def run(
        self, batches: Batches, critic_step: Step, actor_step: Step, steering: Steering
    ) -> Updated:
        log_temperature, target_entropy, anchor = steering
        count, actor_count, sums, size = 0, 0, np.zeros(3), self._sac.batch_size
        for records, rewards, discounts, noise in zip(*batches, strict=True):
            seen, following = (self._numbers(records[name]) for name in ("seen", "next"))
            dims, temperature = noise.shape[2], math.exp(log_temperature)
            soft = self._soft_values(following[:, :-dims], noise[0], temperature)
            error = TwinError((rewards + discounts * soft)[None, None])
            if not (done := self._descend(self._critics, seen, error, critic_step, count)).finite:
                break
            sums[:2] += done.sums[1:]
            self._trail()
            if (critic_step.number + count) % self._sac.actor_interval == 0:
                obs = np.ascontiguousarray(seen[:, :-dims])
                slopes = self._action_gradient(seen, noise[1], anchor)
                cost = SoftPolicy(noise[1, None, None], slopes[None, None], temperature)
                done = self._descend(self._actor, obs, cost, actor_step, actor_count)
                if not done.finite:
                    break
                lack = (target_entropy - done.sums[1] / size) / dims
                log_temperature += TEMPERATURE_RATE * min(max(lack, -1), 1)
                sums[2] += done.sums[1]
                actor_count += 1
            count += 1
        return Updated(count, actor_count, log_temperature, *(sums / size).tolist())

    def _numbers(self, rows: np.ndarray) -> np.ndarray:
        return self._net.as_numbers(np.ascontiguousarray(rows).view(self._net.obs_dtype))

    @torch.no_grad()
    def _draw(self, obs: Tensor, noise: np.ndarray) -> tuple[Tensor, Tensor]:
        policy = self._actor.policy
        distribution = Distribution(policy.architecture, policy(obs)[0], None, None)
        return distribution.squash(self._tensor(noise))

    def _soft_values(self, obs: np.ndarray, noise: np.ndarray, temperature: float) -> np.ndarray:
        actions, log_probs = self._draw(given := self._tensor(obs), noise)
        return (_lesser(self._target, given, actions) - temperature * log_probs).cpu().numpy()

    def _action_gradient(self, seen: np.ndarray, noise: np.ndarray, anchor: float) -> np.ndarray:
        given, taken = self._tensor(seen).tensor_split([-noise.shape[1]], 1)
        actions = self._draw(given, noise)[0].requires_grad_()
        value = _lesser(self._critics.policy, given, actions).sum()
        cost = 0.5 * anchor * (actions - taken).square().sum()
        return torch.autograd.grad(value - cost, actions)[0].cpu().numpy()

    def _descend(
        self, backend: TorchBackend, obs: np.ndarray, loss: Loss, first: Step, earlier: int
    ) -> Descended:
        active = np.arange(len(obs))[None, None] < self._sac.batch_size
        source = SimpleNamespace(
            obs=obs[None, None],
            masks=np.zeros((*active.shape, 0), bool),
            active=active,
            terminated=active,
            truncated=active,
            initial_state=np.zeros(0),
        )
        pieces = np.arange(len(obs) // STRIP_ROWS, dtype=np.int32)
        step = first._replace(number=first.number + earlier)
        return backend.descend([Term(cast(Source, source), [loss])], [pieces], step)

    @torch.no_grad()
    def _trail(self) -> None:
        pairs = zip(self._target.parameters(), self._critics.policy.parameters(), strict=True)
        for trailing, leading in pairs:
            trailing.lerp_(leading, self._sac.tau)

    def target(self) -> Weights:
        return self._target.weights()

    def scale_target(self, offset: np.ndarray, scale: np.ndarray) -> None:
        self._target.obs_offset.copy_(torch.from_numpy(offset))
        self._target.obs_scale.copy_(torch.from_numpy(scale))
