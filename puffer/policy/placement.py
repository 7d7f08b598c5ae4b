"""Where a policy acts and where it learns: each in C, or on one of torch's devices."""

import sys
from typing import TYPE_CHECKING

from puffer.config.devices import Place, learning_place
from puffer.config.schema import TrainSettings
from puffer.errors import require_torch
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of
from puffer.report.announce import announce

if TYPE_CHECKING:
    import torch


def obstacle_to_c(architecture: Architecture, place: Place) -> str:
    """The setting that needs torch; empty if none does."""
    if not architecture.is_built_in:
        return f"policy.network = {architecture.settings.network}"
    return f"{place.key} = {place.device}" if place.device != "cpu" else ""


def torch_device(place: Place, settings: TrainSettings) -> "torch.device":
    require_torch("a network of your own, a GPU or train.backend = torch")
    if "torch" not in sys.modules:
        announce("importing torch")
    from puffer.policy.torch_setup import prepare_torch

    return prepare_torch(place.device, settings.torch_threads, place.key)


def state_size(architecture: Architecture, settings: TrainSettings) -> int:
    if architecture.is_built_in:
        return sum(layer.state_size for layer in graph_of(architecture))
    torch_device(learning_place(settings), settings)
    from puffer.policy.module import build_policy

    return build_policy(architecture).state_size
