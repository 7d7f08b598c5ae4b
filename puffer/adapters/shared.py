"""What the adapters have in common."""

import secrets
from typing import Any

import gymnasium
import numpy as np

from puffer.api import StrPath, make
from puffer.envs.vector.vecenv import VecEnv
from puffer.errors import BadInput


def make_unseeded(env: StrPath, num_envs: int, render_mode: str | None, **options: Any) -> VecEnv:
    """Other libraries expect an env that was given no seed to differ from every other."""
    if render_mode not in (None, "rgb_array"):
        raise BadInput(f"render_mode must be rgb_array or None, not {render_mode!r}")
    options.setdefault("seed", secrets.randbits(64))
    return make(env, num_envs, **options)


def single_agent(envs: VecEnv) -> VecEnv:
    if envs.num_agents != envs.num_envs:
        envs.close()
        raise BadInput("this env has several agents: use puffer.adapters.pettingzoo")
    return envs


def copied(obs: Any, rows: Any = slice(None)) -> Any:
    if isinstance(obs, dict):
        return {name: part[rows].copy() for name, part in obs.items()}
    return obs[rows].copy()


def mask_info(info: dict[str, np.ndarray], row: int, space: gymnasium.Space) -> dict[str, Any]:
    """One agent's info, with any mask in the form that its space's `sample` takes."""
    if "action_mask" not in info:
        return {}
    mask = info["action_mask"][row].astype(np.int8)
    if isinstance(space, gymnasium.spaces.Dict):
        sizes = [getattr(part, "n", 0) for part in space.values()]
        each = zip(space, np.split(mask, np.cumsum(sizes[:-1], dtype=int)), strict=True)
        return {"action_mask": {name: own if len(own) else None for name, own in each}}
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        return {"action_mask": tuple(np.split(mask, np.cumsum(space.nvec[:-1])))}
    return {"action_mask": mask}
