"""All that it takes to rebuild a policy, short of its weights."""

import functools
import math
from dataclasses import dataclass

from puffer._core import bindings
from puffer.building.isa import current_isa
from puffer.config.schema import Config
from puffer.vector.spaces import Spaces

NORMALIZED_OBS_CLIP = 10.0


@dataclass(frozen=True)
class Architecture:
    network: str
    hidden_size: int
    num_layers: int
    obs_shape: tuple[int, ...]
    obs_dtype: str
    obs_clip: float | None  # bounds the scaled observations
    action_sizes: tuple[int, ...]  # all 1 if continuous
    continuous: bool
    masked: bool

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> "Architecture":
        clip = NORMALIZED_OBS_CLIP if config.train.normalize_obs else None
        return cls(
            *(config.policy.network, config.policy.hidden_size, config.policy.num_layers),
            *(spaces.obs_shape, spaces.obs_dtype, clip),
            *(spaces.action_sizes, spaces.continuous, spaces.masked),
        )

    @property
    def obs_size(self) -> int:
        return math.prod(self.obs_shape)

    @property
    def outputs(self) -> int:
        """Logits, or means."""
        return sum(self.action_sizes)

    @property
    def runs_in_c(self) -> bool:
        return self.network in ("mlp", "mingru")

    @functools.cached_property
    def core(self) -> bindings.Network:
        """For a network that does not run in C, this serves for sampling and advantages alone."""
        return bindings.Network(
            current_isa(),
            self.obs_size,
            self.obs_dtype == "uint8",
            self.obs_clip or math.inf,
            self.action_sizes,
            self.continuous,
            self.masked,
            self.hidden_size,
            self.num_layers,
            self.network == "mingru",
        )
