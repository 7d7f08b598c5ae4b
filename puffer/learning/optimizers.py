"""Adam and Muon in torch, over state that the caller owns.

`halted` is a flag on the device, or None. Where it is set, the gradient must be 0, and the step
changes nothing. With it, the rate and the step's number may be on the device too.
"""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from puffer.config.schema import TrainSettings
from puffer.policy.layers import BLOCK_SIDE, Cut, graph_of
from puffer.policy.module import Policy

# Each step is x (a + b x'x + c (x'x)^2), with the least greatest error on what the last one left
# (Amsel et al., 2025). Together they take singular values from 0.011 to 1 to within 0.67 to 1.19.
NEWTON = ((7.5738, -20.8915, 14.7576), (3.6967, -2.8645, 0.5847), (2.4432, -1.7555, 0.3876))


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


def muon_cuts(policy: Policy, parameters: dict[str, Tensor]) -> dict[str, Cut]:
    """For each matrix. A convolution counts as one."""
    matrices = {name: each for name, each in parameters.items() if each.ndim > 1}
    tables = (x for x in policy.modules() if isinstance(x, nn.Embedding))
    by_features = {id(each.weight) for each in tables}  # as Layer.cut says
    cuts = {
        name: Cut.of(x.shape, int(id(x) in by_features or name == "actor.weight"))
        for name, x in matrices.items()
    }
    graph = graph_of(policy.architecture) if policy.architecture.is_built_in else ()
    return cuts | {name: x.cut(name) for x in graph for name in x.tensors if name in matrices}


def muon_step(
    weight: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    cut: Cut,
    beta: float,
    learning_rate: float | Tensor,
    halted: Tensor | None,
) -> None:
    decay = beta if halted is None else momentum.new_ones(()).where(halted, beta)
    momentum.mul_(decay).add_(gradient)
    update = gradient.add(momentum, alpha=beta).flatten(1)
    if halted is not None:
        update.masked_fill_(halted, 0)
    weight.sub_(_by_blocks(update, cut).reshape(weight.shape) * (learning_rate * cut.gain))


def _by_blocks(matrix: Tensor, cut: Cut) -> Tensor:
    if cut.is_whole:
        return orthogonalize(matrix)
    runs = matrix.movedim(cut.axis, 0).unflatten(0, (cut.runs, -1))
    _, length, across = runs.shape
    padded = nn.functional.pad(runs, (0, 0, 0, -length % BLOCK_SIDE))
    blocks = padded.reshape(-1, BLOCK_SIDE, across)
    squares = blocks.square().sum(1, keepdim=True)
    floor = cut.floor * squares.sum(2, keepdim=True) + 1e-30
    blocks = orthogonalize(blocks * (floor / (squares + floor)).sqrt())
    return blocks.reshape(padded.shape)[:, :length].flatten(0, 1).movedim(0, cut.axis)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Pushes every singular value toward 1 (Jordan et al., 2024), in one matrix or a batch."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalize(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for a, b, c in NEWTON:
        gram = x @ x.mT
        x = a * x + (c * gram @ gram + b * gram) @ x
    return x
