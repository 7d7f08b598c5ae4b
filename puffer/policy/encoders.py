"""Choosing the first layers that read each part of an observation, and their sizes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from puffer.config.schema import PolicySettings
from puffer.envs.vector.interface import CHOICE, PICTURE_SIDE, ObsPart
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.policy.picks import readings

USUAL_CHANNELS, USUAL_KERNEL = (16, 32), 3
LARGE_SIDE = 64  # a picture of this is cut to a quarter by one convolution, and not to a half
MAX_IDS = 1 << 20
LEAST_GRID_SIDE = 6  # for `auto`, where no pick is declared
CONV_SIZES = tuple(f"conv_{key}" for key in ("channels", "kernels", "strides", "padding", "blocks"))
_SHAPES = {"conv": "a picture", "set": "rows of things, as [slots, fields]"}
_SHAPES["grid"] = "cells, along two to four axes"
_AXES = {"grid": (2, 3, 4), "conv": (2, 3, 4), "set": (2,)}


@dataclass(frozen=True)
class Encoder:
    kind: str = "linear"  # or grid, conv, embedding or set
    normalized: bool = False  # by running statistics
    channels: tuple[int, ...] = ()  # of each convolution, like the next two
    kernels: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    channels_first: bool = False
    first_id: int = 0
    ids: int = 0

    @property
    def is_spatial(self) -> bool:
        """It reads its part as a picture."""
        return self.kind in ("grid", "conv")


def encoders_of(policy: PolicySettings, spaces: Spaces, normalize: bool | None) -> list[Encoder]:
    """One for each part. Refuses one that does not fit."""
    encoders = []
    for (part, elements, _), kind in zip(spaces.placed, _kinds(policy, spaces), strict=True):
        info, what = spaces.obs_info[elements], part.name or "the observation"
        if kind == "embedding":
            encoders.append(_embedding(what, info[:, :2], part.name in spaces.whole_floats))
            continue
        encoder = Encoder(kind)
        if encoder.is_spatial:
            encoder = replace(encoder, channels_first=_is_channels_first(policy, spaces, part))
        if kind == "conv":
            encoder = _convolutions(what, policy, part.shape, encoder.channels_first)
        wanted = not is_scaled(info) if normalize is None else normalize
        encoders.append(replace(encoder, normalized=wanted))
    return encoders


def _is_channels_first(policy: PolicySettings, spaces: Spaces, part: ObsPart) -> bool:
    """A declared pick's count of cells tells. Or else the two equal sides are the picture's;
    failing that, the channels are the smaller end."""
    is_first = policy.conv_layout == "channels_first"
    if len(part.shape) == 2:
        return is_first
    first, middle, last = part.shape[-3:]
    counts = {pick.rows for pick in spaces.picks if pick.part == part.name}
    if policy.conv_layout != "auto":
        cells = middle * (last if is_first else first)
        if policy.picks != "none" and (other := counts - {cells}):
            raise BadInput(
                f"policy.conv_layout = {policy.conv_layout} gives {part.name or 'the observation'} "
                f"{part.shape} {cells:,} cells, and the env's action picks among {min(other):,}: "
                "set policy.conv_layout = auto, or correct the pick"
            )
        return is_first
    if counts:
        return first * middle not in counts
    return middle == last or (first != middle and first <= last)


def rows_of(policy: PolicySettings, part: ObsPart, encoder: Encoder) -> int:
    """The things or cells of which it gives each its own features, for a pick; or 0."""
    if encoder.kind == "grid" or (policy.conv_padding and set(encoder.strides) == {1}):
        return math.prod(picture_of(part.shape, encoder.channels_first)[1:3])
    return part.shape[0] if encoder.kind == "set" else 0


def _kinds(policy: PolicySettings, spaces: Spaces) -> list[str]:
    named, parts = policy.encoder_of_part, spaces.obs_parts
    if unknown := named.keys() - {part.name for part in parts}:
        listed = ", ".join(part.name for part in parts)[:500]
        has = f"its parts are {listed}" if listed else "it has none, so set policy.encoder"
        raise BadInput(f"policy.encoders: the observation has no part {min(unknown)!r}; {has}")
    for part in parts:
        if not _fits(kind := named.get(part.name, "linear"), part):
            raise BadInput(
                f"policy.encoders: {kind} needs {_SHAPES[kind]}, and the shape of {part.name} is "
                f"{part.shape}"
            )
    if not suits(policy.encoder, spaces):
        shapes = ", ".join(f"{x.name} {x.shape}{' (a set)' * x.is_set}".lstrip() for x in parts)
        raise BadInput(
            f"policy.encoder = {policy.encoder} needs {_SHAPES[policy.encoder]}, and the "
            f"observation's shape is {shapes[:500]}"
        )
    return [_kind(policy, spaces, part, named.get(part.name, policy.encoder)) for part in parts]


def suits(kind: str, spaces: Spaces) -> bool:
    return any(_fits(kind, x) and not (kind == "grid" and x.is_set) for x in spaces.obs_parts)


def _fits(kind: str, part: ObsPart) -> bool:
    return len(part.shape) in _AXES.get(kind, (len(part.shape),))


def _kind(policy: PolicySettings, spaces: Spaces, part: ObsPart, asked: str) -> str:
    """A set's order must never matter by chance, so no shape is taken for one."""
    is_named = part.name in policy.encoder_of_part
    is_passed_over = part.is_set and Encoder(asked).is_spatial and not is_named
    if asked != "auto" and _fits(asked, part) and not is_passed_over:
        return asked
    if part.is_set:
        return "set"
    if not policy.is_built_in:
        return "linear"
    is_sized = any(getattr(policy, key) != getattr(PolicySettings, key) for key in CONV_SIZES)
    if _fits("grid", part) and not is_sized and _has_picked_cells(policy, spaces, part):
        return "grid"
    return "conv" if part.is_picture else "linear"


def _has_picked_cells(policy: PolicySettings, spaces: Spaces, part: ObsPart) -> bool:
    """Several entries for each cell are moves, which ordinary logits learn sooner."""
    if any(pick.part == part.name for pick in spaces.picks):
        return policy.picks != "none"
    _, height, width, _ = picture_of(part.shape, _is_channels_first(policy, spaces, part))
    taken = {pick.dim for pick in spaces.picks}
    sizes = (spaces.action_sizes[dim] for dim in spaces.dims_of(CHOICE) if dim not in taken)
    is_found = any(each == 1 for size in sizes for each, *_ in readings(size, height * width))
    return is_found and policy.picks == "auto" and min(height, width) >= LEAST_GRID_SIDE


def is_scaled(info: np.ndarray) -> bool:
    """The env says how to scale these elements, or their bounds show that they need none."""
    low, high, offset, scale = info.T
    modest = (np.maximum(-low, high) <= 4) & ((high >= low + 0.5) | (high == low))
    return bool(offset.any() or (scale != 1).any() or modest.all())


def picture_of(shape: tuple[int, ...], channels_first: bool) -> tuple[int, int, int, int]:
    """Planes, height, width, and the channels of a plane. A first of four axes stacks frames."""
    if len(shape) == 2 or channels_first:
        return math.prod(shape[:-2]), shape[-2], shape[-1], 1
    return math.prod(shape[:-3]), shape[-3], shape[-2], shape[-1]


def _convolutions(
    what: str, policy: PolicySettings, shape: tuple[int, ...], first: bool
) -> Encoder:
    _, height, width, _ = picture_of(shape, first)
    channels, strides = policy.conv_channels or USUAL_CHANNELS, policy.conv_strides or (1,)
    kernels = policy.conv_kernels or (0,)
    if not (policy.conv_strides or policy.conv_kernels):
        strides = _shrinking_strides(min(height, width))
        channels += () if policy.conv_channels else channels[-1:] * (len(strides) - len(channels))
        strides = (*strides, *[1] * len(channels))[: len(channels)]
        kernels = tuple(2 * stride if stride > 1 else 0 for stride in strides)
    strides = _one_each(strides, "conv_strides", len(channels))
    sides = list(_one_each(kernels, "conv_kernels", len(channels)))
    for index, stride in enumerate(strides):
        if policy.conv_padding:
            sides[index] = sides[index] or USUAL_KERNEL
            continue
        kernel = sides[index] = sides[index] or min(USUAL_KERNEL, height, width)
        if kernel > min(height, width):
            raise BadInput(
                f"policy.conv_kernels: convolution {index + 1} has a kernel of {kernel}, and its "
                f"picture is only {height} x {width} ({what}'s shape is {shape}); "
                "policy.conv_padding keeps a picture's size"
            )
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return Encoder("conv", False, channels, tuple(sides), strides, first)


def _shrinking_strides(side: int) -> tuple[int, ...]:
    """Those that bring a picture down to a small one."""
    if side <= PICTURE_SIDE:
        return ()
    stride = 4 if side >= LARGE_SIDE else 2
    return stride, *_shrinking_strides(side // stride - 1)


def _one_each(sizes: tuple[int, ...], key: str, count: int) -> tuple[int, ...]:
    if len(sizes) not in (1, count):
        raise BadInput(f"policy.{key} has {len(sizes)} numbers, and policy.conv_channels {count}")
    return sizes * (count // len(sizes))


def are_whole(bounds: np.ndarray) -> bool:
    return bool((np.isfinite(bounds) & (bounds == bounds.round())).all())


def _embedding(what: str, bounds: np.ndarray, is_whole: bool) -> Encoder:
    low, high = float(bounds.min()), float(bounds.max())
    if not are_whole(bounds) or (low < 0 and not is_whole):
        raise BadInput(
            f"an embedding needs ids, with whole bounds: {what} runs from {low:g} to {high:g}"
        )
    if max(-low, high) >= MAX_IDS:
        raise BadInput(f"an embedding takes ids within {MAX_IDS:,} of 0, not {low:g} to {high:g}")
    return Encoder("embedding", first_id=int(low), ids=int(high - low) + 1)
