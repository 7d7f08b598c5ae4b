"""A series of updates on the torch backend. In float64, it is the native one's oracle."""

import copy
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from puffer._core.bindings import STRIP_ROWS
from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.updates import (
    Batches,
    SoftPolicy,
    Steering,
    Temperatures,
    TwinError,
    Updated,
    Updates,
)
from puffer.config.schema import Config
from puffer.envs.vector.interface import BOX, CHOICE
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Descended, Loss, Source, Step, Term
from puffer.policy.distribution import Distribution
from puffer.policy.module import Policy, run_heads
from puffer.policy.placement import denormals_flushed
from puffer.policy.weights import Weights


def _lesser(
    critics: Policy, obs: Tensor, actions: Tensor, chances: Tensor
) -> tuple[Tensor, Tensor]:
    """The lesser twin's expectation over the choices, and its value of each entry."""
    first, second = run_heads(critics, torch.cat([obs, actions], 1))[0].values()
    one, other = (x[:, -1] + (chances * x[:, :-1]).sum(1) for x in (first, second))
    return one.where(one <= other, other), first.where((one <= other)[:, None], second)[:, :-1]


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
        logs, count, actor_count = np.array(steering.log_temperatures), 0, 0
        sums, size = np.zeros(4), self._sac.batch_size
        for records, rewards, discounts, noise in zip(*batches, strict=True):
            seen, following = (self._numbers(records[name]) for name in ("seen", "next"))
            dims, worth = noise.shape[2], Temperatures(*np.exp(logs).tolist())
            masks, entries = self._masks(records), self._entries(seen[:, -dims:])
            soft = self._soft_values(following[:, :-dims], masks[0], noise[0], worth)
            error = TwinError((rewards + discounts * soft)[None, None], entries[None, None])
            done = self._descend(self._critics, seen, masks[1], [error], critic_step, count)
            if not done.finite:
                break
            sums[:2] += done.sums[1:]
            self._trail()
            if (critic_step.number + count) % self._sac.actor_interval == 0:
                obs = np.ascontiguousarray(seen[:, :-dims])
                slopes, values = self._ask_critics(seen, masks[1], noise[1], steering.anchor)
                values[np.arange(len(values))[:, None], entries] += steering.anchor
                drawn, slopes, values = (each[None, None] for each in (noise[1], slopes, values))
                losses: list[Loss] = [SoftPolicy(drawn, slopes, values, worth)]
                if steering.taught:
                    losses.append(self._imitation(records[None], steering.taught))
                done = self._descend(self._actor, obs, masks[1], losses, actor_step, actor_count)
                if not done.finite:
                    break
                logs += steering.temperature_rate * self._lacks(
                    steering, np.divide(done.sums[1:4], size)
                )
                sums[2:] += done.sums[1] + done.sums[2], done.sums[4] if steering.taught else 0
                actor_count += 1
            count += 1
        return Updated(count, actor_count, tuple(logs.tolist()), *(sums / size).tolist())

    def _lacks(self, steering: Steering, entropies: np.ndarray) -> np.ndarray:
        """Of entropy, in each box and in each choice. `entropies` are SoftPolicy's means."""
        boxes, choices, uniform = entropies
        lacks = steering.box_entropy - boxes, steering.choice_share * uniform - choices
        dims = [len(self._net.policy.dims_of(kind)) or 1 for kind in (BOX, CHOICE)]
        return np.asarray(np.divide(lacks, dims).clip(-1, 1))

    def _numbers(self, rows: np.ndarray) -> np.ndarray:
        return self._net.as_numbers(np.ascontiguousarray(rows).view(self._net.obs_dtype))

    def _entries(self, taken: np.ndarray) -> np.ndarray:
        policy = self._net.policy
        firsts = np.cumsum([0, *policy.choice_sizes])[:-1]
        return np.asarray(firsts + taken[:, policy.dims_of(CHOICE)], np.int32)

    @torch.no_grad()
    def _draw(self, obs: Tensor, masks: np.ndarray, noise: np.ndarray) -> tuple[Tensor, ...]:
        """The actions, the chances, the boxes' log-probabilities and the choices' entropy."""
        policy, net = self._actor.policy, self._net.policy
        allowed = self._tensor(masks).bool() if net.masked else None
        distribution = Distribution(net, policy(obs)[0], None, allowed)
        actions, log_probs = distribution.squash(self._tensor(noise))
        chances, entropy, _ = distribution.weigh()
        return actions, chances, log_probs, entropy

    def _soft_values(
        self, obs: np.ndarray, masks: np.ndarray, noise: np.ndarray, worth: Temperatures
    ) -> np.ndarray:
        actions, chances, log_probs, entropy = self._draw(given := self._tensor(obs), masks, noise)
        value, _ = _lesser(self._target, given, actions, chances)
        return (value + worth.choices * entropy - worth.boxes * log_probs).cpu().numpy()

    def _ask_critics(
        self, seen: np.ndarray, masks: np.ndarray, noise: np.ndarray, anchor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        given, taken = self._tensor(seen).tensor_split([-noise.shape[1]], 1)
        actions, chances, *_ = self._draw(given, masks, noise)
        value, values = _lesser(self._critics.policy, given, actions.requires_grad_(), chances)
        cost = 0.5 * anchor * (actions - taken).square().sum()
        slopes = torch.autograd.grad(value.sum() - cost, actions)[0]
        return slopes.cpu().numpy(), values.detach().cpu().numpy()

    def _descend(
        self,
        backend: TorchBackend,
        obs: np.ndarray,
        masks: np.ndarray,
        losses: list[Loss],
        first: Step,
        earlier: int,
    ) -> Descended:
        active = np.arange(len(obs))[None, None] < self._sac.batch_size
        source = SimpleNamespace(
            obs=obs[None, None],
            masks=masks[None, None],
            active=active,
            terminated=active,
            truncated=active,
            initial_state=np.zeros(0),
        )
        pieces = np.arange(len(obs) // STRIP_ROWS, dtype=np.int32)
        step = first._replace(number=first.number + earlier)
        return backend.descend([Term(cast(Source, source), losses)], [pieces], step)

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
