"""Adam and Muon in torch, over state that the caller owns.

`halted` is a flag on the device, or None. Where it is set, the gradient must be 0, and the step
changes nothing. With it, the rate and the step's number may be on the device too.
"""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam

from puffer.config.schema import TrainSettings


def adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    variances: list[Tensor],
    settings: TrainSettings,
    learning_rate: float | Tensor,
    step: int | Tensor,
    halted: Tensor | None,
) -> None:
    """Building an Optimizer would load torch's compiler and make a cache folder; this does not."""
    device = weights[0].device
    fused = device.type == "cpu" or halted is not None
    taken = torch.zeros(len(weights), device=device if fused else "cpu").add_(step - 1)
    adam(
        *(weights, gradients, momenta, variances, [], list(taken)),
        fused=fused,
        capturable=halted is not None,
        found_inf=None if halted is None else halted.float(),
        amsgrad=False,
        beta1=settings.momentum,
        beta2=settings.beta2,
        lr=learning_rate,
        weight_decay=0.0,
        eps=settings.eps,
        maximize=False,
    )


def muon_step(
    weight: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    beta: float,
    learning_rate: float | Tensor,
    halted: Tensor | None,
) -> None:
    """torch.optim.Muon works in bfloat16, and refuses convolutions; this takes them as matrices."""
    decay = beta if halted is None else momentum.new_ones(()).where(halted, beta)
    momentum.mul_(decay).add_(gradient)
    update = gradient.add(momentum, alpha=beta).flatten(1)
    if halted is not None:
        update.masked_fill_(halted, 0)
    rows, columns = update.shape
    rate = learning_rate * math.sqrt(max(1, rows / columns))
    weight.sub_(orthogonalize(update).reshape(weight.shape) * rate)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps (Jordan et al., 2024) push every singular value toward 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
    return x
