"""What an env and its policy must agree on: how observations and actions lie in arrays."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from puffer.envs.vector.parts import View
from puffer.system.machine import round_up

ACTION_KINDS = CHOICE, BOX, ANGLE = "choice", "box", "angle"  # as PufActionType
PICTURE_SIDE, PICTURE_CHANNELS = 16, 32  # the least, and the most


@dataclass(frozen=True)
class ObsPart:
    name: str  # empty for an observation that has no parts
    shape: tuple[int, ...]
    dtype: str  # float32 or uint8
    is_set: bool = False  # the env says that its rows are things in no order

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_picture(self) -> bool:
        """A smaller grid is learned sooner as plain numbers, and a table of floats is none. A first
        of four axes stacks frames."""
        *others, shorter, _ = sorted((1, 1, *self.shape[-3:]))
        is_grid = len(self.shape) in (3, 4) or (len(self.shape) == 2 and self.dtype == "uint8")
        is_thin = max(*others, *self.shape[:-3], 1) <= PICTURE_CHANNELS
        return is_grid and is_thin and shorter >= PICTURE_SIDE and not self.is_set


@dataclass(frozen=True)
class DeclaredPick:
    """A choice whose entry `row * each + j` does the j-th thing with that row of a set, or with
    that cell of a grid. Any other entries follow them all."""

    dim: int  # of the action
    part: str  # of the observation
    rows: int
    each: int


class Placed(NamedTuple):
    part: ObsPart
    elements: slice
    bytes: slice


@dataclass(frozen=True, kw_only=True)
class Interface:
    """An observation's numbers are those of its parts, one after another. It is stored as a C
    struct of them would be; so where their types differ, an array holds its rows as bytes."""

    obs_parts: tuple[ObsPart, ...]
    action_kinds: tuple[str, ...]  # of each dimension
    action_sizes: tuple[int, ...]  # its choices, or 1
    masked: bool
    picks: tuple[DeclaredPick, ...] = ()
    action_starts: tuple[int, ...] = ()  # a Python env's first choices, unless all are 0
    action_shape: tuple[int, ...] = ()  # a Python env's, if it has several axes
    views: tuple[View, ...] = ()  # for each kind of agent; a C env has one only if it has parts

    @functools.cached_property
    def placed(self) -> tuple[Placed, ...]:
        found, first, offset = [], 0, 0
        for part in self.obs_parts:
            unit = np.dtype(part.dtype).itemsize
            offset = round_up(offset, unit)
            elements = slice(first, first := first + part.size)
            found.append(Placed(part, elements, slice(offset, offset := offset + unit * part.size)))
        return tuple(found)

    @property
    def has_parts(self) -> bool:
        return bool(self.obs_parts[0].name)

    @property
    def obs_size(self) -> int:
        return int(self.placed[-1].elements.stop)

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return (self.obs_size,) if self.has_parts else self.obs_parts[0].shape

    @functools.cached_property
    def is_mixed(self) -> bool:
        return len({part.dtype for part in self.obs_parts}) > 1

    @property
    def obs_dtype(self) -> str:
        """As stored."""
        return "uint8" if self.is_mixed else self.obs_parts[0].dtype

    @property
    def obs_bytes(self) -> int:
        return round_up(self.placed[-1].bytes.stop, 4 if self.is_mixed else 1)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (self.obs_bytes,) if self.is_mixed else self.obs_shape

    def _arrays(self, stored: np.ndarray) -> Iterator[np.ndarray]:
        rows = stored.view(np.uint8)
        return (rows[..., each.bytes].view(each.part.dtype) for each in self.placed)

    def by_name(self, stored: np.ndarray) -> dict[str, np.ndarray]:
        """Views of each part, with any leading axes."""
        each = zip(self.obs_parts, self._arrays(stored), strict=True)
        return {part.name: own.reshape(*stored.shape[:-1], *part.shape) for part, own in each}

    def as_numbers(self, stored: np.ndarray) -> np.ndarray:
        return np.concatenate([*self._arrays(stored)], -1) if self.is_mixed else stored

    def name_of(self, element: int) -> str:
        part, own, _ = next(each for each in self.placed if element < each.elements.stop)
        return f"element {element - own.start} of {part.name or 'obs'}"

    def as_stored(self, numbers: np.ndarray) -> np.ndarray:
        """Raises ValueError rather than wrap what is no byte."""
        stored = np.zeros((*numbers.shape[:-1], math.prod(self.stored_shape)), self.obs_dtype)
        for (part, elements, _), own in zip(self.placed, self._arrays(stored), strict=True):
            own[...] = given = numbers[..., elements]
            if part.dtype == "uint8" != given.dtype and not np.array_equal(own, given):
                raise ValueError(
                    f"{part.name or 'observations'} must be whole numbers from 0 to 255"
                )
        return stored

    def dims_of(self, kind: str) -> list[int]:
        return [dim for dim, each in enumerate(self.action_kinds) if each == kind]

    @functools.cached_property
    def has_numbers(self) -> bool:
        """A box or an angle. Its actions are then floats, and so are any choices among them."""
        return any(kind != CHOICE for kind in self.action_kinds)

    @property
    def action_dtype(self) -> str:
        return "float32" if self.has_numbers else "int32"

    @functools.cached_property
    def choice_sizes(self) -> tuple[int, ...]:
        return tuple(self.action_sizes[dim] for dim in self.dims_of(CHOICE))

    def entries_of(self, dim: int) -> range:
        """A choice's, among those of all."""
        first = sum(self.action_sizes[each] for each in self.dims_of(CHOICE) if each < dim)
        return range(first, first + self.action_sizes[dim])

    @property
    def mask_size(self) -> int:
        return sum(self.choice_sizes) if self.masked else 0

    @functools.cached_property
    def output_sizes(self) -> tuple[int, int, int]:
        """A policy gives the choices' logits, then each box's mean, then two for each angle."""
        return sum(self.choice_sizes), len(self.dims_of(BOX)), 2 * len(self.dims_of(ANGLE))

    @property
    def outputs(self) -> int:
        return sum(self.output_sizes)

    def illegal(self, actions: np.ndarray) -> np.ndarray:
        """Flags each of [rows, dims] that is not finite, or is none of its choices."""
        is_choice = (actions >= 0) & (actions < self.action_sizes) & (actions == np.floor(actions))
        legal = np.where(np.equal(self.action_kinds, CHOICE), is_choice, np.isfinite(actions))
        return np.asarray(~legal)
