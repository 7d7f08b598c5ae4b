"""PPO's loss in torch. It works in any float type, and is the oracle for the C kernels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from puffer.learning.backend import Objective
from puffer.policy.module import MASKED_LOGIT, Policy, unroll

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Sequences(NamedTuple):
    """Rows of experience, each [steps, rows, ...]. Without recurrence there is one step."""

    obs: Tensor
    masks: Tensor
    active: Tensor
    actions: Tensor
    ended: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    importance: Tensor | None
    initial_state: Tensor | None  # [rows, state_size]


def assess(
    policy: Policy, outputs: Tensor, masks: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """Gives the actions' log-probability and the entropy, each [rows]."""
    architecture = policy.architecture
    if architecture.continuous:
        z = (actions.to(outputs) - outputs) * (-policy.log_std).exp()
        normalizer = (policy.log_std + HALF_LOG_TAU).sum()
        entropy = normalizer + 0.5 * architecture.outputs
        return -0.5 * z.square().sum(1) - normalizer, entropy.expand(len(outputs))
    if architecture.masked:
        outputs = outputs.masked_fill(~masks, MASKED_LOGIT)
    log_prob = entropy = outputs.new_zeros(())
    # With the rows last, torch's CPU kernels work across them and not along a few logits.
    by_dim = outputs.T.contiguous().split(architecture.action_sizes)
    for logits, chosen in zip(by_dim, actions.T.long(), strict=True):
        log_probs = logits.log_softmax(0)
        log_prob = log_prob + log_probs.gather(0, chosen[None])[0]
        entropy = entropy - (log_probs.exp() * log_probs).sum(0)
    return log_prob, entropy


def ppo_loss(policy: Policy, batch: Sequences, objective: Objective) -> tuple[Tensor, Tensor]:
    """Gives the loss and the LOSS_SUMS, all summed over active rows."""
    outputs, values = unroll(policy, batch.obs, batch.initial_state, batch.active, batch.ended)
    log_probs, entropy = assess(
        policy, outputs, batch.masks.flatten(0, 1), batch.actions.flatten(0, 1)
    )
    active, advantages = batch.active.flatten(), batch.advantages.flatten().to(values)

    log_ratio = torch.where(active, log_probs - batch.log_probs.flatten(), 0)
    ratio = log_ratio.exp()
    cost = (objective.advantage_shift - advantages) * objective.advantage_scale
    if batch.importance is not None:
        cost = cost * batch.importance.flatten()
    plain = cost * ratio
    clipped = cost * ratio.detach().clamp(1 - objective.clip, 1 + objective.clip)
    policy_loss = torch.where(plain < clipped, clipped, plain)

    change = values - batch.values.flatten()
    error = (change - advantages).square()
    if objective.value_clip < math.inf:
        limited = change.detach().clamp(-objective.value_clip, objective.value_clip)
        clipped_error = (limited - advantages).square()
        error = torch.where(error < clipped_error, clipped_error, error)

    losses = torch.where(active, torch.stack([policy_loss, 0.5 * error, entropy]), 0).sum(1)
    with torch.no_grad():
        kl, outside = (ratio - 1 - log_ratio).sum(), ((ratio - 1).abs() > objective.clip).sum()
        sums = torch.stack([active.sum().to(kl), *losses, kl, outside.to(kl)])
    return losses[0] + objective.value_coef * losses[1] - objective.entropy_coef * losses[2], sums
