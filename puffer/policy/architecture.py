"""All that it takes to rebuild a policy, short of its weights."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from puffer.config.schema import BUILT_IN_NETWORKS, Config, PolicySettings
from puffer.envs.vector.parts import View
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput

NORMALIZED_OBS_CLIP = 10.0
USUAL_CHANNELS, USUAL_KERNEL = (16, 32), 3
FLOAT32_MAX = float(np.finfo(np.float32).max)  # stands for no bound, which JSON cannot spell
WIDEST_BOX = 1e9  # a wider one is taken to be unbounded
MAX_IDS = 1 << 20
SPACE_FIELDS = ("obs_shape", "obs_dtype", "action_sizes", "continuous", "masked")
_AS_SET = (
    "network",
    "hidden_size",
    "num_layers",
    "encoder",
    "activation",
    "layer_norm",
    "scale_actions",
)
_CONV_KEYS = ("conv_channels", "conv_kernels", "conv_strides", "conv_padding", "conv_blocks")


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
    encoder: str = "linear"
    conv_channels: tuple[int, ...] = ()
    conv_kernels: tuple[int, ...] = ()
    conv_strides: tuple[int, ...] = ()
    conv_padding: bool = False
    conv_blocks: int = 0
    channels_first: bool = False
    embedding_size: int = 0
    first_id: int = 0
    ids: int = 0
    activation: str = "auto"
    layer_norm: bool = False
    separate_critic: bool = False
    critic_only_inputs: int = 0
    # How the policy's actions become the env's: see `action_units`, and Spaces.
    scale_actions: bool = False
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()
    action_starts: tuple[int, ...] = ()
    action_shape: tuple[int, ...] = ()
    views: tuple[View, ...] = ()

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> "Architecture":
        """Refuses a network that does not fit the observation."""
        policy, wanted = config.policy, config.train.normalize_obs
        ids = policy.encoder == "embedding" or _has_own_embedding(policy, spaces)
        normalized = not (spaces.is_scaled or ids) if wanted is None else wanted
        clip = NORMALIZED_OBS_CLIP if normalized else None
        _refuse_unused(policy)
        fields = {key: getattr(policy, key) for key in _AS_SET} | _critic_fields(policy, spaces)
        fields |= {
            key: getattr(spaces, key)
            for key in (*SPACE_FIELDS, "action_starts", "action_shape", "views")
        }
        low, high = np.clip(spaces.action_bounds, -FLOAT32_MAX, FLOAT32_MAX).tolist()
        fields |= {"action_low": tuple(low), "action_high": tuple(high)}
        fields |= _conv_fields(policy, spaces) if policy.encoder == "conv" else {}
        fields |= _embedding_fields(policy, spaces) if policy.encoder == "embedding" else {}
        return cls(obs_clip=clip, **fields)

    def settings(self) -> PolicySettings:
        """Those that give this network again."""
        fields = {key: getattr(self, key) for key in (*_AS_SET, "critic_only_inputs")}
        fields |= {"critic": "separate"} if self.separate_critic else {}
        fields |= {"embedding_size": self.embedding_size} if self.embedding_size else {}
        if self.encoder == "conv":
            fields |= {key: getattr(self, key) for key in _CONV_KEYS}
            fields["conv_layout"] = "channels_first" if self.channels_first else "channels_last"
        return PolicySettings(**fields)

    @property
    def spans_box(self) -> np.ndarray:
        """For each dimension of the action: the policy's -1 to 1 is the env's low to high."""
        if not (self.scale_actions and self.action_low):
            return np.zeros(len(self.action_sizes), bool)
        spans: np.ndarray = np.subtract(self.action_high, self.action_low) <= WIDEST_BOX
        return spans

    @functools.cached_property
    def action_units(self) -> np.ndarray:
        """[dims, 2]: the env gets the first plus the second times the policy's action. Shared."""
        units = np.tile(np.array([0, 1], np.float32), (len(self.action_sizes), 1))
        for dim in np.flatnonzero(self.spans_box):
            low, high = self.action_low[dim], self.action_high[dim]
            units[dim] = (high + low) / 2, (high - low) / 2
        return units

    def in_env_units(self, actions: np.ndarray) -> np.ndarray:
        """Of continuous actions [..., dims], unclipped."""
        centre, radius = self.action_units.T
        converted: np.ndarray = centre + radius * actions
        return converted

    @property
    def towers(self) -> int:
        return 2 if self.separate_critic else 1

    @property
    def obs_size(self) -> int:
        return math.prod(self.obs_shape)

    @property
    def outputs(self) -> int:
        """Logits, or means."""
        return sum(self.action_sizes)

    @property
    def is_built_in(self) -> bool:
        """It has a list of layers, and so runs in C."""
        return self.network in BUILT_IN_NETWORKS


def picture_of(obs_shape: tuple[int, ...], channels_first: bool) -> tuple[int, int, int]:
    """Channels, height and width."""
    if len(obs_shape) == 2:
        return 1, obs_shape[0], obs_shape[1]
    first, middle, last = obs_shape
    return (first, middle, last) if channels_first else (last, first, middle)


def _has_own_embedding(policy: PolicySettings, spaces: Spaces) -> bool:
    bounds = spaces.obs_info[:, :2]
    is_whole = spaces.whole_floats or (np.isfinite(bounds) & (bounds == bounds.round())).all()
    if policy.network in BUILT_IN_NETWORKS or not is_whole:
        return False
    from puffer.policy.own_network import has_embedding

    return has_embedding(policy.network, spaces.obs_shape, policy.hidden_size, policy.num_layers)


def _refuse_unused(policy: PolicySettings) -> None:
    built_in = f"policy.network = {', '.join(BUILT_IN_NETWORKS[:-1])} or {BUILT_IN_NETWORKS[-1]}"
    needs: dict[str, str] = {}
    if policy.network not in BUILT_IN_NETWORKS:
        needs |= dict.fromkeys(("encoder", "activation", "layer_norm"), built_in)
    if policy.encoder != "conv":
        needs |= dict.fromkeys((*_CONV_KEYS, "conv_layout"), "policy.encoder = conv")
    if policy.encoder != "embedding":
        needs["embedding_size"] = "policy.encoder = embedding"
    for key, needed in needs.items():
        if getattr(policy, key) != getattr(PolicySettings, key):
            raise BadInput(f"policy.{key} needs {needed}")


def _critic_fields(policy: PolicySettings, spaces: Spaces) -> dict[str, Any]:
    hidden = policy.critic_only_inputs
    if hidden and policy.critic == "shared":
        raise BadInput("policy.critic_only_inputs needs policy.critic = separate")
    if hidden >= spaces.obs_size:
        raise BadInput(
            f"policy.critic_only_inputs = {hidden} leaves the actor none of the observation's "
            f"{spaces.obs_size} elements"
        )
    return {
        "separate_critic": policy.critic == "separate" or hidden > 0,
        "critic_only_inputs": hidden,
    }


def _conv_fields(policy: PolicySettings, spaces: Spaces) -> dict[str, Any]:
    shape, channels = spaces.obs_shape, policy.conv_channels or USUAL_CHANNELS
    if len(shape) not in (2, 3):
        raise BadInput(
            f"policy.encoder = conv needs a picture, and the observation's shape is {shape}"
        )
    first = policy.conv_layout == "channels_first"
    if policy.conv_layout == "auto":
        first = not _looks_channels_last(shape)
    _, height, width = picture_of(shape, first)
    strides = _one_each(policy.conv_strides or (1,), "conv_strides", len(channels))
    kernels = list(_one_each(policy.conv_kernels or (0,), "conv_kernels", len(channels)))
    for index, stride in enumerate(strides):
        if policy.conv_padding:
            kernels[index] = kernels[index] or USUAL_KERNEL
            continue
        kernel = kernels[index] = kernels[index] or min(USUAL_KERNEL, height, width)
        if kernel > min(height, width):
            raise BadInput(
                f"policy.conv_kernels: convolution {index + 1} has a kernel of {kernel}, and its "
                f"picture is only {height} x {width} (the observation's shape is {shape}); "
                "policy.conv_padding keeps a picture's size"
            )
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    sizes = {"conv_channels": channels, "conv_kernels": tuple(kernels), "conv_strides": strides}
    shaping = {"conv_padding": policy.conv_padding, "conv_blocks": policy.conv_blocks}
    return sizes | shaping | {"channels_first": first}


def _looks_channels_last(shape: tuple[int, ...]) -> bool:
    """The two equal sides are the picture's; failing that, the channels are the smaller end."""
    if len(shape) == 2:
        return True
    first, middle, last = shape
    return middle != last and (first == middle or last < first)


def _one_each(sizes: tuple[int, ...], key: str, count: int) -> tuple[int, ...]:
    if len(sizes) not in (1, count):
        raise BadInput(f"policy.{key} has {len(sizes)} numbers, and policy.conv_channels {count}")
    return sizes * (count // len(sizes))


def _embedding_fields(policy: PolicySettings, spaces: Spaces) -> dict[str, Any]:
    bounds = spaces.obs_info[:, :2]
    low, high = float(bounds.min()), float(bounds.max())
    whole = np.isfinite(bounds).all() and (bounds == np.round(bounds)).all()
    if not whole or (low < 0 and not spaces.whole_floats):
        raise BadInput(
            "policy.encoder = embedding needs observations that are ids, with whole bounds: "
            f"these run from {low:g} to {high:g}"
        )
    if max(-low, high) >= MAX_IDS:
        raise BadInput(
            f"policy.encoder = embedding takes ids within {MAX_IDS:,} of 0, not {low:g} to {high:g}"
        )
    return {
        "embedding_size": policy.embedding_size,
        "first_id": int(low),
        "ids": int(high - low) + 1,
    }


def check_ids(architecture: Architecture, obs: np.ndarray) -> None:
    """Bounds cannot tell whether floats are whole, so this looks at some."""
    if architecture.encoder == "embedding" and len(fractions := obs[obs != np.round(obs)]):
        raise BadInput(
            f"policy.encoder = embedding needs observations that are ids, not {fractions[0]:g}"
        )
