"""Reading recorded play, from a .npz file or a Minari dataset, and checking it against the env."""

import difflib
import hashlib
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from puffer._core.bindings import mark_progress
from puffer.envs.vector.actions import first_illegal
from puffer.envs.vector.parts import MASK_KEYS, Misfit, View, mask_in
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput, explained, import_extra, suggestion
from puffer.system.machine import check_fits

REQUIRED, OPTIONAL = ("observations", "actions"), ("episode_starts", "action_masks")
OUTCOMES = "rewards", "terminations"
JOIN = " (join episodes end to end, with np.concatenate)"
SEPARATOR = "[./]"  # in the name of a part's array, as observations.arm.joints
COPIES = 3  # of the data, while it is checked and converted


class Demonstrations(NamedTuple):
    """Each array leads with the step."""

    obs: np.ndarray  # flat, and of the env's type
    actions: np.ndarray  # float32 [steps, dims] in the env's units, but that choices count from 0
    masks: np.ndarray
    ends: np.ndarray  # the step is its episode's last
    outcomes: tuple[np.ndarray, np.ndarray] | None  # rewards and terminations, if asked for
    has_own_masks: bool = True  # or else they were found in its observations or infos

    def digest(self) -> str:
        digest = hashlib.sha256()
        masks = self.masks if self.has_own_masks else np.ones_like(self.masks)
        for array in self.obs, self.actions, masks, self.ends, *(self.outcomes or ()):
            digest.update(np.ascontiguousarray(array).ravel().data)
        return digest.hexdigest()

    def held_for(self, repeat: int) -> "Demonstrations":
        """Each episode becomes `repeat` of them, which begin a step apart and take every
        `repeat`th. A step earns what those up to the next did."""
        if repeat == 1:
            return self
        steps, lasts = np.arange(len(self.ends)), np.flatnonzero(self.ends)
        last = lasts[np.searchsorted(lasts, steps)]  # of each step's episode
        order, outcomes = np.lexsort((steps % repeat, last)), None
        ends = (steps + repeat > last)[order]
        if self.outcomes:
            so_far = np.append(0, self.outcomes[0].cumsum(dtype=float))
            earned = so_far[np.minimum(steps + repeat, last + 1)] - so_far[:-1]
            outcomes = earned[order].astype(np.float32), ends & self.outcomes[1][last[order]]
        obs, actions, masks = (each[order] for each in (self.obs, self.actions, self.masks))
        return Demonstrations(obs, actions, masks, ends, outcomes, self.has_own_masks)


def read_demonstrations(
    name: str, envs: Envs, recurrent: bool, with_outcomes: bool = False
) -> Demonstrations:
    is_dataset = name.startswith("minari:")
    given = (
        _read_minari(name.removeprefix("minari:"))
        if is_dataset
        else _read_npz(name, OPTIONAL + OUTCOMES * with_outcomes)
    )
    try:
        data = _fitted(given, envs, recurrent)
        return data._replace(outcomes=_outcomes(given, data.ends)) if with_outcomes else data
    except (BadInput, Misfit) as error:
        raise BadInput(f"{name} does not fit {envs.name}: {error}") from None


def _read_npz(path: str, optional: tuple[str, ...]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_fits(COPIES * sum(each.file_size for each in archive.infolist()), path)
        with np.load(path, allow_pickle=False) as file:
            stems = {name: re.split(SEPARATOR, name)[0] for name in file}
            if missing := next((key for key in REQUIRED if key not in stems.values()), None):
                held = ", ".join(file) or "nothing"
                raise BadInput(f"{path} has no array named {missing}: it has {held}")
            for key in (key for key in optional if key not in stems.values()):
                if near := difflib.get_close_matches(key, list(stems.values()), cutoff=0.85):
                    raise BadInput(f"{path} has an array named {near[0]}: name it {key}")
            wanted = (name for name, stem in stems.items() if stem in REQUIRED + optional)
            return _by_part(path, {name: _array(path, file, name) for name in wanted})
    except BadInput:
        raise
    except OSError as error:
        raise explained(error, f"train.imitate: cannot read {path}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{path} is no .npz file of arrays of numbers: {error}") from None


def _array(path: str, file: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    try:
        return file[key]
    except ValueError:
        raise BadInput(
            f"in {path}, {key} is no array of numbers, but of Python objects, which only pickle "
            f"could read. Save each part of a dict or a tuple as an array named {key}.NAME, or "
            "flatten them; and join episodes end to end, with np.concatenate"
        ) from None


def _by_part(path: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The arrays of one thing's parts become a dict, by their labels."""
    found: dict[str, Any] = {}
    for name, array in arrays.items():
        stem, *label = re.split(SEPARATOR, name, maxsplit=1)
        if not label:
            found[stem] = array
        elif stem in arrays:
            raise BadInput(f"{path} has both {stem} and {name}: keep the whole, or its parts")
        else:
            own = found.setdefault(stem, {})
            own[label[0]] = own[label[0].replace("/", ".")] = array
    return found


def _read_minari(name: str) -> dict[str, Any]:
    """Only a dataset that is on this machine: nothing is downloaded."""
    minari, episodes = import_extra("minari", "minari"), []
    try:
        for episode in minari.load_dataset(name):
            steps = len(episode)
            own = {key: getattr(episode, key) for key in REQUIRED + OUTCOMES}
            own |= {"episode_starts": np.arange(steps) == 0}
            if (masks := mask_in(episode.infos)) is not None:
                own["in_infos"] = masks
            episodes.append(_first(steps, own))
            mark_progress()
        if not episodes:
            raise ValueError("it has no episodes")
        played: dict[str, Any] = _joined(episodes)
    except FileNotFoundError:
        hint = suggestion(name, minari.list_local_datasets()) or ": get it with minari download"
        folder = minari.storage.get_dataset_path()
        raise BadInput(f"there is no Minari dataset {name!r} in {folder}{hint}") from None
    except (OSError, ValueError, KeyError, ImportError) as error:
        raise BadInput(f"cannot read the Minari dataset {name}: {error}") from None
    return played


def _first(steps: int, given: Any) -> Any:
    """Nobody acted on an episode's last observation."""
    if isinstance(given, dict):
        return {key: _first(steps, each) for key, each in given.items()}
    return tuple(_first(steps, x) for x in given) if isinstance(given, tuple) else given[:steps]


def _joined(episodes: list[Any]) -> Any:
    if isinstance(first := episodes[0], dict):
        return {key: _joined([each[key] for each in episodes]) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined(list(part)) for part in zip(*episodes, strict=True))
    return np.concatenate(episodes)


def _rows(key: str, array: Any, steps: int, *shapes: tuple[int, ...]) -> np.ndarray:
    """Flat rows of finite numbers. Each was of one of `shapes`, or flat."""
    array, size = np.asarray(array), math.prod(shapes[0])
    if array.dtype.kind not in "biuf":
        raise BadInput(f"{key} must be numbers, not {array.dtype}")
    accepted = [*shapes, (size,), *([()] if size == 1 else [])]
    if array.shape not in [(steps, *shape) for shape in accepted]:
        hint = JOIN if key == "actions" and array.ndim > 1 and array.shape[2:] in accepted else ""
        raise BadInput(f"{key} must have shape {(steps, *shapes[0])}, not {array.shape}{hint}")
    rows: np.ndarray = array.reshape(steps, size)
    if len(bad := np.flatnonzero(~(np.abs(rows) <= np.finfo(np.float32).max).all(axis=1))):
        raise BadInput(f"{key}[{bad[0]}] is not finite")
    return rows


def _flags(key: str, array: Any, steps: int, *shapes: tuple[int, ...]) -> np.ndarray:
    rows = _rows(key, array, steps, *shapes)
    if not np.array_equal(rows, flags := rows.astype(bool)):
        raise BadInput(f"{key} must be true or false")
    return flags


def _fitted(given: Mapping[str, Any], envs: Envs, recurrent: bool) -> Demonstrations:
    spaces = envs.spaces
    # Agents of several kinds that share a policy have padded rows, which no one view describes.
    view = spaces.views[0] if len(spaces.views) == 1 else None
    actions = _actions(given["actions"], spaces, view)
    steps, seen = len(actions), _observations(given["observations"], spaces, view)
    if seen.shape[1:] == (spaces.obs_size,) and view and len(seen) != steps:
        raise BadInput(f"it has {len(seen):,} observations for {steps:,} actions")
    raw = _rows("observations", seen, steps, spaces.obs_shape)
    try:
        obs = spaces.as_stored(raw)
    except ValueError as error:
        raise BadInput(f"{error}, as the env's are") from None
    if stray_id := spaces.stray_id(obs):
        raise BadInput(f"in observations[{stray_id[0]}], {stray_id[1]}")
    masks = _masks(given.get("action_masks", given.get("in_infos")), raw, spaces, view)
    stray = _far_outside(actions, *np.array(spaces.action_bounds)) if spaces.has_numbers else None
    if fault := first_illegal(spaces, actions, masks) or stray:
        raise BadInput(f"in actions[{fault[0]}], {fault[1]}")
    if spaces.obs_size > 1 < steps and (obs.min(axis=0) == obs.max(axis=0)).all():
        raise BadInput("all its observations are the same (copy each one as you record it)")
    ends = np.append(_starts(given, steps, recurrent)[1:], True)
    return Demonstrations(obs, actions, masks, ends, None, "action_masks" in given)


def _is_plain(given: Any) -> bool:
    return isinstance(given, np.ndarray) and not given.dtype.names


def _actions(given: Any, spaces: Spaces, view: View | None) -> np.ndarray:
    """Gives [steps, dims], with choices from 0."""
    dims, starts = len(spaces.action_sizes), np.array(spaces.action_starts or 0)
    if not _is_plain(given):
        if not (view and view.action[0].path):
            raise BadInput("its actions are in parts, and the env's are one array")
        given, starts = view.action_rows(given), np.array(0)
    if not (steps := len(np.atleast_1d(given))):
        raise BadInput("it has no steps")
    shapes = [spaces.action_shape or ((dims,) if dims > 1 or spaces.has_numbers else ())]
    if view and view.action[0].path:  # numpy stacks a tuple whose parts are alike
        shapes += [given.shape[1:]] * (math.prod(given.shape[1:]) == dims)
    counted: np.ndarray = _rows("actions", given, steps, *shapes) - starts
    return counted.astype(np.float32)


def _observations(given: Any, spaces: Spaces, view: View | None) -> Any:
    """Gives their numbers as the policy reads them."""
    if not (_is_plain(given) or (view and view.is_nested)):
        raise BadInput("its observations are in parts, and the env's are one array")
    if not view or (_is_plain(given) and (given.dtype.kind not in "biuf" or not given.ndim)):
        return given
    part = view.observation[0]
    is_box = not (part.path or part.choices or part.fields) and part.shape == spaces.obs_shape
    return given if is_box else view.given_rows(given)


def _masks(masks: Any, obs: np.ndarray, spaces: Spaces, view: View | None) -> np.ndarray:
    """They may lie in the observations. Without any, every choice counts as allowed."""
    steps = len(obs)
    if masks is None and spaces.masked and view:
        masks = _masks_among(obs, view)
    if masks is None or not spaces.masked:
        return np.ones((steps, spaces.mask_size), bool)
    if _is_plain(masks) and (not view or masks.size == steps * spaces.mask_size):
        return _flags("action_masks", masks, steps, (spaces.mask_size,), masks.shape[1:])
    if not view:
        raise BadInput("action_masks must be one array")
    return view.mask_rows(masks, steps)


def _masks_among(rows: np.ndarray, view: View) -> Any:
    """The parts of the observations that are masks, by the labels of the action's."""
    ends = np.cumsum([part.numbers for part in view.observation])[:-1]
    own = {
        part.label.partition(".")[2]: (flags[:, 1::2] if part.choices else flags).astype(part.dtype)
        for part, flags in zip(view.observation, np.split(rows, ends, axis=1), strict=True)
        if part.path and part.path[0] in MASK_KEYS
    }
    return own.get("", own or None)


def _outcomes(given: Mapping[str, Any], ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if missing := [key for key in (*OUTCOMES, "episode_starts") if key not in given]:
        raise BadInput(f"learning from its rewards needs an array named {missing[0]}")
    terminations = _flags("terminations", given["terminations"], len(ends), ())[:, 0]
    if len(early := np.flatnonzero(terminations & ~ends)):
        raise BadInput(f"terminations[{early[0]}] is true, but no episode starts after it")
    return _rows("rewards", given["rewards"], len(ends), ())[:, 0].astype(np.float32), terminations


def _starts(given: Mapping[str, Any], steps: int, is_needed: bool) -> np.ndarray:
    if "episode_starts" not in given:
        if is_needed:
            raise BadInput("a recurrent network needs episode_starts")
        return np.zeros(steps, bool)
    starts = _flags("episode_starts", given["episode_starts"], steps, ())[:, 0]
    if not starts[0]:
        raise BadInput("episode_starts must be true at each episode's first step, and so at [0]")
    return starts


def _far_outside(
    rows: np.ndarray, low: np.ndarray, high: np.ndarray, widths: float = 2
) -> tuple[int, str] | None:
    """A sampling policy or a sloppy env strays a little from its box. Other units stray far."""
    slack = widths * np.subtract(high, low, dtype=float) if widths else 0
    for row, dim in np.argwhere((rows < low - slack) | (rows > high + slack))[:1]:
        return row, f"{rows[row, dim]:g} is far outside {low[dim]:g} to {high[dim]:g}"
    return None


def check_units(name: str, data: Demonstrations, envs: Envs) -> None:
    """Of the observations. Bounds count only if the started envs keep to them."""
    low, high = envs.spaces.obs_info.T[:2]
    seen, obs = map(envs.spaces.as_numbers, (envs.rows.obs[envs.rows.active], data.obs))
    if _far_outside(seen.reshape(-1, len(low)), low, high, 0):
        return
    extremes = np.stack([obs.min(axis=0), obs.max(axis=0)])
    if _far_outside(extremes, low, high) and (fault := _far_outside(obs, low, high)):
        raise BadInput(f"{name} does not fit {envs.name}: in observations[{fault[0]}], {fault[1]}")
