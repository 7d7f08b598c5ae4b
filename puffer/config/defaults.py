"""What the settings that are left to `auto` become, and which belong to which algorithm.

They follow from the step budget and the spaces, never from timing or from an env's name.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from puffer.config.schema import (
    BUILT_IN_ALGORITHMS,
    BUILT_IN_NETWORKS,
    PARAMETERS,
    Config,
    TrainSettings,
    is_expert,
)

ENDLESS = 160_000_000  # a larger budget may only mean that something else will stop the run
WIDTH, MOMENTUM = 64, 0.9
# Of self-play's games. A team that is outmatched sees how to finish only against earlier versions.
POOL_SHARE, TEAMS_POOL_SHARE = 0.25, 0.75
# Up to about this many weights in its hidden layers, a network acts sooner in C, beside its envs,
# than a GPU could be sent their observations and answer.
SMALL_NETWORK = 1 << 18
MATRICES_IN_A_LAYER = {"mlp": 1, "mingru": 3, "lstm": 8}


def _keys(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


OWN_KEYS = {
    name: [key for key in PARAMETERS if key.startswith(f"{name}.")] for name in BUILT_IN_ALGORITHMS
}
OWN_KEYS["ppo"] += [  # it has no section
    *_keys("train", "minibatch_size replay_ratio gae_lambda clip_coef target_kl max_kl losses"),
    *_keys("train", "warm_start_kl vf_coef vf_clip_coef normalize_advantages exploration"),
    *_keys("train", "ent_coef anneal_ent_coef min_ent_coef_ratio steer_boxes imitate_coef"),
    *_keys("collector", "correct_staleness importance_cap"),
    "train.simulations",
]
# Every algorithm has these, but what suits one does not suit another.
TUNING = [
    *_keys("vec", "total_agents min_blocks"),
    *_keys("policy", "hidden_size num_layers activation layer_norm critic"),
    *_keys("train", "horizon optimizer learning_rate anneal_lr min_lr_ratio momentum beta2 eps"),
    *_keys("train", "max_grad_norm gamma normalize_rewards reward_scale reward_clip"),
    *_keys("collector", "mode max_staleness"),
]


class Settling:
    """The settings that were given, and those that have been chosen since."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.chosen: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        return self.given.get(key, PARAMETERS[key].default)

    def offer(self, key: str, value: object) -> Any:
        """It is taken if the key was left to `auto`. Gives what the key now has."""
        return self.chosen.setdefault(key, value if self[key] is None else self[key])


class Sizes(NamedTuple):
    observation: int
    boxes: int  # the action's dimensions; 0 unless all are boxes
    has_goals: bool = False
    numbers: int = 0  # the action's dimensions that are no choice


class Defaults(ABC):
    """The part of an algorithm's class that the settings need."""

    borrowed_keys: tuple[str, ...] = ()  # of another algorithm's, which it reads too

    @staticmethod
    @abstractmethod
    def by_budget(settings: Settling, steps_singly: bool) -> None:
        """`steps_singly` is for a Python env that has no vector form."""

    @staticmethod
    @abstractmethod
    def by_spaces(config: Config, sizes: Sizes) -> Config:
        """The rest, once the envs are open."""

    @staticmethod
    def swept(config: Config) -> Iterator[tuple[str, str, float, float]]:
        """Those of its own keys that a sweep usually tries, with their distributions and ends."""
        return iter(())


def power_of_two(wanted: float, low: int, high: int) -> int:
    return 1 << round(math.log2(min(max(wanted, low), high)))


def by_budget(
    algorithm: type[Defaults], given: Mapping[str, Any], steps_singly: bool
) -> dict[str, Any]:
    """Gives the values that it settles."""
    algorithm.by_budget(settings := Settling(given), steps_singly)
    settings.offer("train.normalize_rewards", True)
    settings.offer("train.gamma", 0.99)
    settings.offer("policy.num_layers", 2)
    # Reward teaches it too slowly to pay for its cost.
    settings.offer("policy.attention", bool(settings["train.imitate"]))
    settings.offer("policy.layer_norm", settings["policy.network"] in BUILT_IN_NETWORKS)
    if settings["policy.sharing"] == "auto" and not is_expert(
        settings["train.imitate"] or "expert"
    ):
        settings.chosen["policy.sharing"] = "all"  # a recording has no teams
    return settings.chosen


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
