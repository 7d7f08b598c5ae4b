"""A class's Gymnasium spaces: as PufSpec has them, and as the arrays that its methods get."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from puffer._core import bindings
from puffer.envs.vector.interface import ACTION_KINDS, ANGLE, BOX, CHOICE
from puffer.errors import BadInput
from puffer.spaces import Angle, Pick, Set

MOST_OBS_PARTS, MOST_AXES, MOST_OBS = 32, 4, 1 << 24
MOST_CHOICES = 1 << 16
_CHOICE, _BOX, _ANGLE = map(ACTION_KINDS.index, (CHOICE, BOX, ANGLE))


class Declared(NamedTuple):
    dtype: np.dtype  # of one agent's
    spec: dict[str, Any]


def _parts_of(space: Any, attribute: str) -> dict[str, spaces.Space]:
    """A space that has no parts is one, without a name."""
    if not isinstance(space, spaces.Space):
        raise BadInput(f"{attribute} must be a Gymnasium space: set it in the class, or in setup")
    if not isinstance(space, spaces.Dict):
        return {"": space}
    if not space.spaces or not all(isinstance(name, str) and name for name in space):
        raise BadInput(f"{attribute} must have parts, each with a name")
    return dict(space.spaces)


def _joined(parts: dict[str, np.dtype]) -> np.dtype:
    return parts[""] if "" in parts else np.dtype(list(parts.items()), align=True)


def _as_box(name: str, space: spaces.Space) -> spaces.Box:
    if isinstance(space, spaces.MultiBinary):
        return spaces.Box(0, 1, space.shape, np.uint8)
    if isinstance(space, Set) and not name:
        raise BadInput("a Set must be a part of a Dict")
    if isinstance(space, spaces.Box) and len(space.shape) <= MOST_AXES:
        return space
    advice = {
        spaces.Discrete: ": for one of n values take MultiBinary(n), and set that flag",
        spaces.MultiDiscrete: ": take a Box of the numbers, or a MultiBinary of flags",
        spaces.Sequence: ": for a list of things take a Set, from puffer.spaces",
    }
    raise BadInput(
        f"{name or 'the observation'} must be a Box of up to {MOST_AXES} axes, or a MultiBinary, "
        f"and not {space}{advice.get(type(space), '')}"
    )


def observation_of(space: Any) -> tuple[Declared, np.ndarray]:
    """Gives its PufObsInfos too."""
    boxes = {name: _as_box(name, x) for name, x in _parts_of(space, "observation_space").items()}
    if len(boxes) > MOST_OBS_PARTS or sum(x.low.size for x in boxes.values()) > MOST_OBS:
        raise BadInput(f"an observation may have {MOST_OBS_PARTS} parts, and 2^24 elements")
    arrays, parts = {}, []
    for name, box in boxes.items():
        kind, shape = "uint8" if box.dtype in (np.uint8, bool) else "float32", box.shape or (1,)
        arrays[name] = np.dtype((kind, shape))
        parts.append((name.encode(), shape, bindings.OBS_TYPES.index(kind), isinstance(box, Set)))
    bounds = np.hstack([(box.low.ravel(), box.high.ravel()) for box in boxes.values()])
    info = np.zeros((bounds.shape[1], 4), np.float32)
    with np.errstate(over="ignore"):
        info[:, :2], info[:, 3] = bounds.T, 1
    return Declared(_joined(arrays), {"obs_parts": parts}), info


def _dimensions(name: str, space: Any) -> list[tuple[int, int, float, float]]:
    """Each one's PufActionType, choices and bounds."""
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        kind = _ANGLE if isinstance(space, Angle) else _BOX
        return [(kind, 0, *x) for x in zip(space.low.flat, space.high.flat, strict=True)]
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or np.any(space.start):
        raise BadInput(
            f"{name or 'the action'} must be a Box of floats, or choices that start at 0, "
            f"and not {space}"
        )
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    return [(_CHOICE, min(size, MOST_CHOICES + 1), -1, 1) for size in sizes.tolist()]


def _action_part(name: str, space: Any) -> tuple[Any, ...]:
    """As a PufActionPart."""
    (kind, size, low, high), *others = dims = _dimensions(name, space)
    if others and (kind == _CHOICE or len(set(dims)) > 1):
        raise BadInput(
            f"a part of an action is one choice, or numbers with the same bounds: split {name}"
        )
    if isinstance(space, Pick):
        rows, each, among = space.rows, space.each, space.among.encode()
        return name.encode(), kind, int(space.n) - rows * each, low, high, among, rows, each
    return name.encode(), kind, size or len(dims), low, high, None, 0, 0


def action_of(space: Any) -> Declared:
    parts = _parts_of(space, "action_space")
    dims = [dim for each in parts.items() for dim in _dimensions(*each)]
    if not 0 < len(dims) <= bindings.MAX_ACTION_DIMS:
        raise BadInput(f"an action must have 1 to {bindings.MAX_ACTION_DIMS} dimensions")
    arrays = {
        name: np.dtype((np.float64 if isinstance(x, spaces.Box) else np.int64, x.shape or ()))
        for name, x in parts.items()
    }
    has_parts = isinstance(space, spaces.Dict | Pick | Angle)
    spec = {
        "action_parts": [_action_part(*each) for each in parts.items()] if has_parts else [],
        "action_dims": [] if has_parts else dims,
        "choices": sum(size for _, size, *_ in dims),
    }
    return Declared(_joined(arrays), spec)
