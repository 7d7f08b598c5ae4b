"""Reading recorded play, from a .npz file or a Minari dataset, and checking it against the env."""

import difflib
import hashlib
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from puffer._core.bindings import mark_progress
from puffer.envs.vector.expert import first_illegal
from puffer.envs.vector.protocol import Envs
from puffer.errors import BadInput, explained, import_extra, suggestion
from puffer.system.machine import check_fits

REQUIRED, OPTIONAL = ("observations", "actions"), ("episode_starts", "action_masks")
OUTCOMES = "rewards", "terminations"
JOIN = " (join episodes end to end, with np.concatenate)"
COPIES = 3  # of the data, while it is checked and converted


class Demonstrations(NamedTuple):
    """Each array leads with the step."""

    obs: np.ndarray  # flat, and of the env's type
    actions: np.ndarray  # float32 [steps, dims] in the env's units, but that choices count from 0
    masks: np.ndarray
    ends: np.ndarray  # the step is its episode's last
    outcomes: tuple[np.ndarray, np.ndarray] | None  # rewards and terminations, if asked for

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in *self[:-1], *(self.outcomes or ()):
            digest.update(np.ascontiguousarray(array).ravel().data)
        return digest.hexdigest()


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
    except BadInput as error:
        raise BadInput(f"{name} does not fit {envs.name}: {error}") from None


def _read_npz(path: str, optional: tuple[str, ...]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_fits(COPIES * sum(each.file_size for each in archive.infolist()), path)
        with np.load(path, allow_pickle=False) as file:
            if missing := next((key for key in REQUIRED if key not in file), None):
                held = ", ".join(file) or "nothing"
                raise BadInput(f"{path} has no array named {missing}: it has {held}")
            for key in (key for key in optional if key not in file):
                if near := difflib.get_close_matches(key, list(file), cutoff=0.85):
                    raise BadInput(f"{path} has an array named {near[0]}: name it {key}")
            return {key: _array(path, file, key) for key in REQUIRED + optional if key in file}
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
        raise BadInput(f"in {path}, {key} is no array of numbers{JOIN}") from None


def _read_minari(name: str) -> dict[str, Any]:
    """Only a dataset that is on this machine: nothing is downloaded."""
    minari, observations, actions, starts = import_extra("minari", "minari"), [], [], []
    outcomes: dict[str, list[np.ndarray]] = {key: [] for key in OUTCOMES}
    try:
        dataset = minari.load_dataset(name)
        for episode in dataset:
            observations.append(episode.observations)
            actions.append(episode.actions)
            starts.append(np.arange(len(episode)) == 0)
            for key, each in outcomes.items():
                each.append(getattr(episode, key))
            mark_progress()
        if not starts:
            raise ValueError("it has no episodes")
        arrays = _joined(observations), np.concatenate(actions), np.concatenate(starts)
    except FileNotFoundError:
        hint = suggestion(name, minari.list_local_datasets()) or ": get it with minari download"
        folder = minari.storage.get_dataset_path()
        raise BadInput(f"there is no Minari dataset {name!r} in {folder}{hint}") from None
    except (OSError, ValueError, KeyError, ImportError) as error:
        raise BadInput(f"cannot read the Minari dataset {name}: {error}") from None
    played = dict(zip(("observations", "actions", "episode_starts"), arrays, strict=True))
    return played | {key: np.concatenate(each) for key, each in outcomes.items()}


def _joined(episodes: list[Any]) -> Any:
    """Without each episode's last observation, on which nobody acted."""
    if isinstance(first := episodes[0], dict):
        return {key: _joined([each[key] for each in episodes]) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined(list(part)) for part in zip(*episodes, strict=True))
    return np.concatenate([each[:-1] for each in episodes])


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


def _flags(key: str, array: Any, steps: int, shape: tuple[int, ...]) -> np.ndarray:
    rows = _rows(key, array, steps, shape)
    if not np.array_equal(rows, flags := rows.astype(bool)):
        raise BadInput(f"{key} must be true or false")
    return flags


def _fitted(given: Mapping[str, Any], envs: Envs, recurrent: bool) -> Demonstrations:
    spaces, dims = envs.spaces, len(envs.spaces.action_sizes)
    if not (steps := len(np.atleast_1d(given["actions"]))):
        raise BadInput("it has no steps")
    own_shape = spaces.action_shape or ((dims,) if dims > 1 or spaces.has_numbers else ())
    actions = _rows("actions", given["actions"], steps, own_shape).astype(np.float32)
    actions -= np.array(spaces.action_starts or 0, np.float32)
    raw = _rows("observations", envs.as_rows(given["observations"]), steps, spaces.obs_shape)
    try:
        obs = spaces.as_stored(raw)
    except ValueError as error:
        raise BadInput(f"{error}, as the env's are") from None
    masks = np.ones((steps, spaces.mask_size), bool)
    if spaces.masked and "action_masks" in given:
        masks = _flags("action_masks", given["action_masks"], steps, (spaces.mask_size,))
    stray = _far_outside(actions, *np.array(spaces.action_bounds)) if spaces.has_numbers else None
    if fault := first_illegal(spaces, actions, masks) or stray:
        raise BadInput(f"in actions[{fault[0]}], {fault[1]}")
    if spaces.obs_size > 1 < steps and (obs.min(axis=0) == obs.max(axis=0)).all():
        raise BadInput("all its observations are the same (copy each one as you record it)")
    return Demonstrations(
        obs, actions, masks, np.append(_starts(given, steps, recurrent)[1:], True), None
    )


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
