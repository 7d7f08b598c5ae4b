"""An env's own form of observations and actions, as plain data that a weights file can hold."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Path = tuple[str | int, ...]  # a key for each dict, and an index for each tuple
MASK_KEYS = "action_mask", "legal_action_mask"  # the second is EnvPool's


class Misfit(ValueError):
    """An env gave something that does not fit its spaces. The message says all there is to say."""


class OutsideSpace(UserWarning):
    """Some envs end their episodes so, and the policy can still tell it from any other value."""


@dataclass(frozen=True)
class Part:
    """One array of a space, which may lie within dicts and tuples."""

    path: Path
    shape: tuple[int, ...]
    dtype: str
    choices: tuple[int, ...] = ()  # of each element, if it is a choice
    starts: tuple[int, ...] = ()  # and the first of them
    # A Sequence's shape is [slots, fields]. A thing's fields are these parts, and then a 1.
    fields: tuple["Part", ...] = ()
    is_stacked: bool = False  # it comes as a batch does, and not as a tuple of things
    as_bytes: bool = False  # it is stored so, beside floats

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)

    @property
    def numbers(self) -> int:
        return sum(self.choices) or self.size

    def rows(self, batch: Any, owner: str = "obs") -> np.ndarray:
        """Gives [envs, numbers], each row as gymnasium.spaces.flatten would."""
        name = owner + self.name if self.path else owner
        try:
            given = self.within(batch)
        except (LookupError, TypeError):
            raise Misfit(f"it gave no {name}") from None
        if self.fields:
            return self._things(given, name)
        try:
            array = np.asarray(given)
        except ValueError:
            raise Misfit(f"{name} does not always have its space's shape, {self.shape}") from None
        if array.shape[1:] != self.shape and not _is_same_layout(array.shape[1:], self.shape):
            raise Misfit(f"{name} has the shape {array.shape[1:]}, and its space {self.shape}")
        rows = array.reshape(len(array), -1)
        if not self.choices:
            return rows
        each = zip((rows - self.starts).T, self.choices, strict=True)
        flags = np.hstack([column[:, None] == np.arange(count) for column, count in each])
        if np.count_nonzero(flags) < rows.size:
            warnings.warn(
                f"{name} lies outside its space, and is read as none of its values", OutsideSpace, 1
            )
        return flags

    def _things(self, sequences: Sequence[Any], name: str) -> np.ndarray:
        slots = np.zeros((len(sequences), *self.shape), np.float32)
        for own, given in zip(slots, sequences, strict=True):
            try:
                things = given if self.is_stacked else list(given)
                count = len(self.fields[0].within(things))
            except (LookupError, TypeError):
                raise Misfit(f"{name} is no sequence of its space's things") from None
            if count > len(own):
                raise Misfit(f"{name} has {count:,} things, and policy.set_slots is {len(own):,}")
            if count:
                fields = (part.rows(things, f"{name}[i]") for part in self.fields)
                own[:count] = np.hstack([*fields, np.ones((count, 1))])
        return slots.reshape(len(slots), -1)

    def within(self, whole: Any) -> Any:
        """A list stands for many, each by itself."""
        for key in self.path:
            whole = [_item(x, key) for x in whole] if isinstance(whole, list) else _item(whole, key)
        return whole


@dataclass(frozen=True)
class View:
    """How one kind of agent sees and acts. The policy has each space's parts side by side."""

    observation: tuple[Part, ...]
    action: tuple[Part, ...]
    masked: bool = False  # by the env itself
    agents: tuple[str, ...] = ()  # their names, where an env has several

    @functools.cached_property
    def obs_size(self) -> int:
        return sum(part.numbers for part in self.observation)

    @functools.cached_property
    def choices(self) -> int:
        return sum(sum(part.choices) for part in self.action)

    @functools.cached_property
    def _has_bytes(self) -> bool:
        return any(part.as_bytes for part in self.observation)

    @property
    def is_nested(self) -> bool:
        return bool(self.observation[0].path)

    @functools.cached_property
    def action_starts(self) -> np.ndarray:
        return np.hstack([part.starts or np.zeros(part.size, int) for part in self.action])

    def observation_rows(self, batch: Any) -> np.ndarray:
        """Takes a vector env's observation, or a list of single ones. Gives [envs, obs_size]."""
        columns = [part.rows(batch) for part in self.observation]
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def stored_rows(self, batch: Any) -> np.ndarray:
        """Takes what `observation_rows` does. Gives the rows as an Interface stores them."""
        if not self._has_bytes:
            return self.observation_rows(batch)
        columns: list[np.ndarray] = []
        for part in self.observation:
            rows = part.rows(batch)
            typed = np.ascontiguousarray(rows, np.uint8 if part.as_bytes else np.float32)
            if part.as_bytes and rows.dtype != np.uint8 and not np.array_equal(typed, rows):
                raise Misfit(f"the space of obs{part.name} is of uint8, and it has others")
            columns += [] if part.as_bytes else [_padding(columns, len(rows))]
            columns.append(typed.view(np.uint8))
        is_mixed = len(columns) > len(self.observation)
        return np.hstack([*columns, _padding(columns, len(rows))] if is_mixed else columns)

    def mask_parts(self, mask: Any) -> Any:
        """A dict of masks becomes a tuple, in the order of the choices."""
        if not isinstance(mask, Mapping):
            return mask
        choices = [part for part in self.action if part.choices]
        try:
            return tuple(part.within(mask) for part in choices)
        except (LookupError, TypeError):
            names = ", ".join(f"mask{part.name}" for part in choices)
            raise Misfit(f"a mask that is a dict must have {names}") from None

    def action_rows(self, batch: Any) -> np.ndarray:
        """Takes actions in either of those ways. Gives [envs, dims], with choices from 0."""
        rows = np.hstack([_rows(part.within(batch)) for part in self.action])
        if rows.shape[1] != len(self.action_starts):
            raise ValueError(f"an action has {len(self.action_starts)} numbers")
        counted: np.ndarray = rows - self.action_starts
        return counted

    def action_batch(self, rows: np.ndarray, convert: Callable[[Any], Any] = np.asarray) -> Any:
        """From [envs, dims] to what a vector env takes. Each array goes through `convert`."""
        return _nest(self.action, [convert(each) for each in self._action_arrays(rows)])

    def each_action(self, rows: np.ndarray) -> Sequence[Any]:
        """From [envs, dims] to what each env takes."""
        arrays: list[Any] = self._action_arrays(rows)
        if not self.action[0].path:
            return list(arrays[0])
        return [_nest(self.action, each) for each in zip(*arrays, strict=True)]

    def _action_arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        if len(self.action) == 1 and not any((only := self.action[0]).starts):  # runs every step
            return [rows.reshape(len(rows), *only.shape).astype(only.dtype)]
        arrays, first, rows = [], 0, rows + self.action_starts
        for part in self.action:
            own = rows[:, first : (first := first + part.size)]
            arrays.append(own.reshape(len(rows), *part.shape).astype(part.dtype))
        return arrays


def _item(holder: Any, key: str | int) -> Any:
    """A key that is neither text nor a number is known by its text."""
    try:
        return holder[key]
    except KeyError:
        named = {str(each): each for each in holder} if isinstance(holder, Mapping) else {}
        return holder[named.get(str(key), key)]


def _is_same_layout(given: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """One of them may be flat, and axes of 1 move nothing."""
    first, second = ([side for side in shape if side != 1] for shape in (given, declared))
    is_flat = min(len(first), len(second)) < 2
    return first == second or (is_flat and math.prod(first) == math.prod(second))


def _padding(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Up to where a float may start."""
    return np.zeros((rows, -sum(each.shape[1] for each in columns) % 4), np.uint8)


def _rows(batch: Any) -> np.ndarray:
    return np.asarray(batch).reshape(len(batch), -1)


def _nest(parts: Sequence[Part], values: Sequence[Any], depth: int = 0) -> Any:
    if len(parts[0].path) == depth:
        return values[0]
    groups: dict[str | int, tuple[list[Part], list[Any]]] = {}
    for part, value in zip(parts, values, strict=True):
        own_parts, own_values = groups.setdefault(part.path[depth], ([], []))
        own_parts.append(part)
        own_values.append(value)
    nested = {key: _nest(*group, depth + 1) for key, group in groups.items()}
    return tuple(nested.values()) if isinstance(parts[0].path[depth], int) else nested
