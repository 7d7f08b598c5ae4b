"""Which device the settings choose for acting, and which for learning."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from puffer.config.defaults import WIDTH
from puffer.config.schema import Config, TrainSettings

# Up to about this many weights in its hidden layers, a network acts sooner in C, beside its envs,
# than a GPU could be sent their observations and answer.
SMALL_NETWORK = 1 << 18
MATRICES_IN_A_LAYER = {"mlp": 1, "mingru": 3, "lstm": 8}


class Place(NamedTuple):
    key: str  # the setting that chose the device
    device: str


class Part(Protocol):
    """Of an observation."""

    @property
    def name(self) -> str: ...
    @property
    def is_picture(self) -> bool: ...


def learning_place(settings: TrainSettings) -> Place:
    return Place("train.device", settings.device)


def acting_place(config: Config, parts: Sequence[Part]) -> Place:
    policy, named = config.policy, config.policy.encoder_of_part
    if config.train.acting_device:
        return Place("train.acting_device", config.train.acting_device)
    by_shape = any(x.is_picture and named.get(x.name, policy.encoder) == "auto" for x in parts)
    if policy.is_built_in and not (by_shape or "conv" in (policy.encoder, *named.values())):
        matrices = policy.num_layers * MATRICES_IN_A_LAYER[policy.network]
        if matrices * (policy.hidden_size or WIDTH) ** 2 <= SMALL_NETWORK:
            return Place("train.acting_device", "cpu")
    return learning_place(config.train)
