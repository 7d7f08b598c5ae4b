"""Building the module that `policy.network` names."""

import torch
from torch import nn

from puffer.errors import BadInput
from puffer.system.imports import import_object


def build_own(
    name: str, obs_shape: tuple[int, ...], hidden_size: int, num_layers: int
) -> tuple[nn.Module, int]:
    """Gives the number of features too."""
    kind = import_object(name, "policy.network")
    try:
        trunk = kind(obs_shape, hidden_size, num_layers)
        inputs = [torch.zeros(2, *obs_shape)]
        if state_size := getattr(trunk, "state_size", 0):
            inputs.append(torch.zeros(2, state_size))
        with torch.no_grad():
            result = trunk.eval()(*inputs)
        _, features = (result[0] if state_size else result).shape
    except Exception as error:
        raise BadInput(
            f"policy.network {name} must be an nn.Module built from (obs_shape, hidden_size, "
            f"num_layers) that maps [rows, *obs_shape] to [rows, features]: {error!r}"
        ) from error
    return trunk, features


def has_embedding(name: str, obs_shape: tuple[int, ...], hidden_size: int, num_layers: int) -> bool:
    """Then it reads ids, which scaling would ruin. Leaves torch's random stream as it was."""
    with torch.random.fork_rng(devices=[]):
        trunk, _ = build_own(name, obs_shape, hidden_size, num_layers)
    return any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in trunk.modules())
