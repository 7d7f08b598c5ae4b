"""Which device the settings choose for acting, and which for learning."""

from typing import NamedTuple

from puffer.config.defaults import WIDTH
from puffer.config.schema import Config, TrainSettings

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
    if policy.is_built_in and "conv" not in (policy.encoder, *policy.encoder_of_part.values()):
        matrices = policy.num_layers * MATRICES_IN_A_LAYER[policy.network]
        if matrices * (policy.hidden_size or WIDTH) ** 2 <= SMALL_NETWORK:
            return Place("train.acting_device", "cpu")
    return learning_place(config.train)
