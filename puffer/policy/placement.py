"""Where a policy acts and where it learns: each in C, or on one of torch's devices."""

import sys
from typing import TYPE_CHECKING, NamedTuple

from puffer.config.schema import BUILT_IN_NETWORKS, Config, TrainSettings
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of
from puffer.report.announce import announce

if TYPE_CHECKING:
    import torch

# Up to about this many weights in its hidden layers, a network acts sooner in C, beside its envs,
# than a GPU could be sent their observations and answer.
SMALL_NETWORK = 1 << 18
MATRICES_IN_A_LAYER = {"mlp": 1, "mingru": 3, "lstm": 8}


class Place(NamedTuple):
    key: str  # the setting that chose the device
    device: str


def learning_place(settings: TrainSettings) -> Place:
    return Place("train.device", settings.device)


def acting_place(config: Config) -> Place:
    policy = config.policy
    if config.train.acting_device:
        return Place("train.acting_device", config.train.acting_device)
    if policy.network in BUILT_IN_NETWORKS and policy.encoder != "conv":
        matrices = policy.num_layers * MATRICES_IN_A_LAYER[policy.network]
        if matrices * policy.hidden_size**2 <= SMALL_NETWORK:
            return Place("train.acting_device", "cpu")
    return learning_place(config.train)


def obstacle_to_c(architecture: Architecture, place: Place) -> str:
    """The setting that needs torch; empty if none does."""
    if not architecture.is_built_in:
        return f"policy.network = {architecture.network}"
    return f"{place.key} = {place.device}" if place.device != "cpu" else ""


def torch_device(place: Place, settings: TrainSettings) -> "torch.device":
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
