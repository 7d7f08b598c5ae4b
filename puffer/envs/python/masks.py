"""The usual ways in which a Python env says which choices are allowed."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from puffer.envs.python.definitions import wrapper_chain
from puffer.envs.vector.parts import MASK_KEYS, Misfit

MASK, METHOD = MASK_KEYS[0], "action_masks"  # the method is sb3-contrib's

logger = logging.getLogger("puffer")


def mask_in(obs: Any, info: Mapping[str, Any], env: Any = None) -> Any:
    """Gives None if there is none. A vector env's has a row for each of its envs."""
    for holder in info, obs if isinstance(obs, dict) else {}:
        for key in MASK_KEYS:
            if holder.get(key) is not None:
                return holder[key]
    for each in wrapper_chain(env) if env is not None else ():
        if callable(method := getattr(each, METHOD, None)):
            return method()
        if hasattr(each, "env_fns") and all(each.call("has_wrapper_attr", METHOD)):
            return np.array([*map(flat_mask, each.call(METHOD))])
    return None


def flat_mask(mask: Any) -> np.ndarray:
    """Several choices may each have their own, beside a box's None. None alone allows all."""
    if isinstance(mask, tuple | list):
        return np.hstack([flat_mask(part) for part in mask if part is not None])
    return np.ravel(True if mask is None else mask)


def store_mask(into: np.ndarray, mask: Any) -> None:
    flags = flat_mask(mask)
    if mask is not None and len(flags) != len(into):
        raise Misfit(f"its mask has {len(flags)} flags for {len(into)} choices")
    into[:] = flags


@functools.cache
def note_late_masks() -> None:
    logger.warning("%s is ignored, since the first reset gave none that fits the actions", MASK)
