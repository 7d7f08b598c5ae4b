"""An env's own form of observations and actions, as plain data that a weights file can hold."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Path = tuple[str | int, ...]  # a key for each dict, and an index for each tuple
MASK_KEYS = "action_mask", "legal_action_mask"  # the second is EnvPool's


class Misfit(ValueError):
    """An env gave something that does not fit its spaces. The message says all there is to say."""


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

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def name(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)

    @property
    def label(self) -> str:
        return label_of(self.path)

    @property
    def numbers(self) -> int:
        return sum(self.choices) or self.size

    def rows(self, batch: Any, owner: str = "obs", unread: Any = False) -> np.ndarray:
        """Gives [envs, numbers], each row as gymnasium.spaces.flatten would. Some envs end their
        episodes outside their spaces, which is allowed in the rows that are flagged `unread`."""
        name = owner + self.name
        return self._encoded(self._found_in(batch, name) if self.path else batch, name, unread)

    def given_rows(self, batch: Any) -> np.ndarray:
        """As `rows`; but the part may also lie under its label, and be as the policy reads it."""
        name = "obs" + self.name
        given = self._found_in(batch, name, by_label=True)
        is_array = isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
        if is_array and given.shape[1:] in ((self.numbers,), *[self.shape] * bool(self.fields)):
            rows: np.ndarray = given.reshape(len(given), self.numbers)
            return np.ones_like(rows) if set(self.choices) == {1} else rows
        return self._encoded(given, name, False)

    def values(self, batch: Any) -> np.ndarray:
        """Of an action. Gives [envs, size]."""
        name = "action" + self.name
        return self._flat(self._found_in(batch, name, by_label=True), name)

    def _found_in(self, batch: Any, name: str, by_label: bool = False) -> Any:
        if by_label and isinstance(batch, Mapping) and self.label in batch:
            return batch[self.label]
        try:
            return self.within(batch)
        except (LookupError, TypeError):
            raise Misfit(f"it gave no {name}") from None

    def _flat(self, given: Any, name: str) -> np.ndarray:
        try:
            array = np.asarray(given)
        except ValueError:
            raise Misfit(f"{name} does not always have its space's shape, {self.shape}") from None
        if array.dtype.kind not in "biuf":
            raise Misfit(f"{name} must be numbers, not {array.ravel()[:1].tolist()!r:.200}")
        if not array.ndim:
            raise Misfit(f"{name} must be a batch, and is one number")
        if array.shape[1:] != self.shape and not _is_same_layout(array.shape[1:], self.shape):
            raise Misfit(f"{name} has the shape {array.shape[1:]}, and its space {self.shape}")
        return array.reshape(len(array), self.size)

    def _encoded(self, given: Any, name: str, unread: Any) -> np.ndarray:
        if self.fields:
            return self._things(given, name)
        rows = self._flat(given, name)
        if not self.choices:
            return rows
        each = zip((rows - self.starts).T, self.choices, strict=True)
        flags = [column[:, None] == np.arange(count) for column, count in each]
        if np.count_nonzero(whole := np.hstack(flags)) < rows.size:
            for at, row in np.argwhere([~(x.any(axis=1) | unread) for x in flags])[:1]:
                bounds = f"{self.starts[at]} to {self.starts[at] + self.choices[at] - 1}"
                raise Misfit(f"{name} holds {rows[row, at]:g}, outside its space of {bounds}")
        return whole

    def _things(self, sequences: Sequence[Any], name: str) -> np.ndarray:
        slots = np.zeros((len(sequences), *self.shape), np.float32)
        for own, given in zip(slots, sequences, strict=True):
            try:
                things = given if self.is_stacked else list(given)
                count = len(self.fields[0].within(things))
            except (LookupError, TypeError):
                raise Misfit(f"{name} is no sequence of its space's things") from None
            if count > len(own):
                raise Misfit(
                    f"{name} has {count:,} things, and {len(own):,} slots: raise policy.set_slots, "
                    "unless a Pick is among them: then raise its rows"
                )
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

    @functools.cached_property
    def is_flat(self) -> bool:
        """An observation is one row of numbers, which is stored as it comes."""
        first = self.observation[0]
        return len(first.shape) == 1 and not (first.path or first.choices)

    @property
    def is_nested(self) -> bool:
        return bool(self.observation[0].path)

    @functools.cached_property
    def action_starts(self) -> np.ndarray:
        return np.hstack([part.starts or np.zeros(part.size, int) for part in self.action])

    def observation_rows(self, batch: Any, unread: Any = False) -> np.ndarray:
        """Takes a vector env's observation, or a list of single ones. Gives [envs, obs_size]."""
        columns = [part.rows(batch, "obs", unread) for part in self.observation]
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def given_rows(self, batch: Any) -> np.ndarray:
        """As `observation_rows`, from a user. It also takes what `puffer.make` gives, and one array
        of the parts side by side: as the env gives them, or as the policy reads them."""
        parts = self.observation
        if self.is_nested and isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
            rows = batch.reshape(len(batch), math.prod(batch.shape[1:]))
            if rows.shape[1] == self.obs_size != sum(part.size for part in parts):
                return rows
            batch = self._by_label(rows)
        columns = [part.given_rows(batch) for part in parts]
        if odd := [x for x, own in zip(parts, columns, strict=True) if len(own) != len(columns[0])]:
            raise Misfit(f"obs{odd[0].name} is not in a batch like the rest")
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def _by_label(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([part.size for part in self.observation])
        if rows.shape[1] != ends[-1]:
            one_hot = f", or {self.obs_size} with one-hot choices" * int(ends[-1] != self.obs_size)
            raise Misfit(
                f"an observation has {rows.shape[1]} numbers, and its space's parts side by side "
                f"have {ends[-1]}{one_hot}"
            )
        labels = (part.label for part in self.observation)
        return dict(zip(labels, np.split(rows, ends[:-1], axis=1), strict=True))

    def stored_rows(self, batch: Any, unread: Any = False) -> np.ndarray:
        """Takes what `observation_rows` does. Gives the rows as an Interface stores them."""
        if not self._has_bytes:
            return self.observation_rows(batch, unread)
        columns: list[np.ndarray] = []
        for part in self.observation:
            rows = part.rows(batch, "obs", unread)
            typed = np.ascontiguousarray(rows, np.uint8 if part.as_bytes else np.float32)
            if part.as_bytes and rows.dtype != np.uint8 and not np.array_equal(typed, rows):
                raise Misfit(f"the space of obs{part.name} is of uint8, and it has others")
            columns += [] if part.as_bytes else [_padding(columns, len(rows))]
            columns.append(typed.view(np.uint8))
        is_mixed = len(columns) > len(self.observation)
        return np.hstack([*columns, _padding(columns, len(rows))] if is_mixed else columns)

    def mask_flags(self, mask: Any) -> np.ndarray:
        """Gives one for each choice. The mask is flat, or nested as the action is, as Gymnasium's
        `sample` takes it. None allows all."""
        is_plain = isinstance(mask, np.ndarray) and mask.size == self.choices
        if is_plain and mask.dtype.char in "?bB":  # runs every step
            return np.ravel(mask)
        return _flags(self.action, mask, ())

    def mask_rows(self, batch: Any, count: int) -> np.ndarray:
        """Takes a vector env's masks, or a list of single ones. Gives [count, choices]."""
        if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf" and batch.ndim:
            is_plain = batch.size == count * self.choices and len(batch) == count
            if is_plain and batch.min(initial=0) == 0:
                return batch.reshape(count, -1).astype(bool)
        if isinstance(batch, tuple) and all(map(_is_flat, batch)):  # as `call` gives them
            batch = list(batch)
        try:
            masks = [row_of(batch, row) for row in range(count)]
        except (LookupError, TypeError):
            masks = []
        if not masks or (isinstance(batch, list | np.ndarray) and len(batch) != count):
            raise Misfit(f"there must be {count:,} masks, one for each observation")
        return np.array([*map(self.mask_flags, masks)], bool)

    def action_rows(self, batch: Any) -> np.ndarray:
        """Takes actions in either of those ways. Gives [envs, dims], with choices from 0."""
        columns = [part.values(batch) for part in self.action]
        if len(set(map(len, columns))) > 1:
            raise Misfit("the parts of the actions are batches of unlike lengths")
        counted: np.ndarray = np.hstack(columns) - self.action_starts
        return counted

    def action_batch(self, rows: np.ndarray, convert: Callable[[Any], Any] = np.asarray) -> Any:
        """From [envs, dims] to what a vector env takes. Each array goes through `convert`."""
        arrays = self._action_arrays(rows)
        if self.action[0].path:
            return _nest(self.action, [*map(convert, arrays)])
        return convert(arrays[0])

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


def label_of(path: Path) -> str:
    """A part's name in settings and files."""
    return ".".join(map(str, path)) or "_" * len(path)


def row_of(batch: Any, row: int) -> Any:
    """A vector env gives a dict or a tuple as one of arrays. In `info`, `_key` has the rows that
    gave `key`."""
    if isinstance(batch, Mapping):
        given = (key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][row])
        flags = {f"_{key}" for key in batch}
        return {key: row_of(batch[key], row) for key in given if key not in flags}
    if isinstance(batch, tuple):
        return tuple(row_of(each, row) for each in batch)
    return None if batch is None else batch[row]


def mask_in(*holders: Any) -> Any:
    """From the first of these observations and infos that has one; or else None."""
    for holder in holders:
        for key in MASK_KEYS if isinstance(holder, dict) else ():
            if holder.get(key) is not None:
                return holder[key]
    return None


def _flags(parts: Sequence[Part], mask: Any, path: Path) -> np.ndarray:
    """For the parts that lie under `path`."""
    count, name = sum(sum(x.choices) for x in parts), "mask" + "".join(f"[{x!r}]" for x in path)
    if mask is None or not count:
        return np.ones(count, bool)
    if len(parts[0].path) > len(path):
        groups = {key: [*x] for key, x in itertools.groupby(parts, lambda x: x.path[len(path)])}
        if isinstance(mask, tuple | list) and len(mask) == len(groups) and not _is_flat(mask):
            mask = dict(zip(groups, mask, strict=True))
        if isinstance(mask, Mapping):
            each = ((own, key) for key, own in groups.items() if any(x.choices for x in own))
            return np.hstack([_flags(x, _under(mask, key, name), (*path, key)) for x, key in each])
    if isinstance(mask, Mapping) and all(str(key).isdecimal() for key in mask):  # a tuple's labels
        mask = [mask[key] for key in sorted(mask, key=int)]
    flags = _side_by_side(mask)
    if flags.dtype.kind not in "biuf" or flags.min(initial=0) < 0:
        raise Misfit(f"{name} must be true where a choice is allowed, not {mask!r:.200}")
    is_binary = len(parts) == 1 and parts[0].dtype == "int8" and set(parts[0].choices) == {2}
    if is_binary and flags.dtype == np.int8 and 2 * len(flags) == count:
        # Gymnasium's for a MultiBinary gives each element's value, or 2 to leave it free.
        return np.stack([flags != 1, flags != 0], axis=1).ravel()
    if len(flags) != count:
        raise Misfit(f"its {name} has {len(flags)} flags for {count} choices")
    return flags


def _under(mask: Mapping[Any, Any], key: str | int, name: str) -> Any:
    """Its keys may also be labels."""
    named, start = {str(each): value for each, value in mask.items()}, f"{key}."
    within = {k.removeprefix(start): x for k, x in named.items() if k.startswith(start)}
    if str(key) not in named and not within:
        raise Misfit(f"a mask that is a dict must have {name}[{key!r}]")
    return named.get(str(key), within)


def _is_flat(mask: Any) -> bool:
    if isinstance(mask, np.ndarray):
        return mask.ndim == 1 and mask.dtype != object
    return isinstance(mask, tuple | list) and all(map(np.isscalar, mask))


def _side_by_side(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and not _is_flat(mask):
        return np.hstack([np.zeros(0, bool), *(_side_by_side(x) for x in mask if x is not None)])
    return np.ravel(mask)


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
