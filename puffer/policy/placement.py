"""Whether a policy runs in C, and on which of torch's devices if not."""

import sys
from typing import TYPE_CHECKING

from puffer.config.schema import TrainSettings
from puffer.policy.architecture import Architecture
from puffer.policy.layers import layers_of
from puffer.report.announce import announce

if TYPE_CHECKING:
    import torch


def obstacle_to_c(architecture: Architecture, settings: TrainSettings) -> str:
    """The setting that needs torch; empty if none does."""
    if not architecture.is_built_in:
        return f"policy.network = {architecture.network}"
    return f"train.device = {settings.device}" if settings.device != "cpu" else ""


def torch_device(settings: TrainSettings) -> "torch.device":
    if "torch" not in sys.modules:
        announce("importing torch")
    from puffer.policy.torch_setup import prepare_torch

    return prepare_torch(settings.device, settings.torch_threads)


def state_size(architecture: Architecture, settings: TrainSettings) -> int:
    if architecture.is_built_in:
        return sum(layer.state_size for layer in layers_of(architecture))
    torch_device(settings)
    from puffer.policy.module import build_policy

    return build_policy(architecture).state_size
