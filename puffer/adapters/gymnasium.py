"""Importing this registers puffer/NAME-v0 with Gymnasium, for every bundled single-agent env."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from puffer.adapters.shared import copied, make_unseeded, mask_info, single_agent
from puffer.api import StrPath
from puffer.envs.building.catalog import env_names
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput

_MODES = {
    AutoresetMode.NEXT_STEP: "next_step",
    AutoresetMode.SAME_STEP: "same_step",
    AutoresetMode.DISABLED: "disabled",
}


class PufferEnv(gymnasium.Env):
    """One env. Other keywords are its parameters, and `max_steps`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, env: StrPath, render_mode: str | None = None, **parameters: Any) -> None:
        options = {"num_threads": 1, "autoreset": "disabled", **parameters}
        self._envs = single_agent(make_unseeded(env, 1, render_mode, **options))
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self._envs.frame_rate}
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        obs, info = self._envs.reset(seed)
        return copied(obs, 0), mask_info(info, 0, self.action_space)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, rewards, terminated, truncated, info = self._envs.step([action])
        flags = bool(terminated[0]), bool(truncated[0])
        return copied(obs, 0), float(rewards[0]), *flags, mask_info(info, 0, self.action_space)

    def render(self) -> Any:
        return self._envs.render(0) if self.render_mode else None

    def close(self) -> None:
        self._envs.close()


class PufferVectorEnv(gymnasium.vector.VectorEnv):
    """Many envs. Other keywords are those of `puffer.make`."""

    def __init__(
        self,
        env: StrPath,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        mode = _autoreset_mode(options.pop("autoreset", autoreset_mode))
        if max_episode_steps is not None:
            options["max_steps"] = max_episode_steps
        self._envs = envs = single_agent(
            make_unseeded(env, num_envs, render_mode, autoreset=_MODES[mode], **options)
        )
        self._same_step = mode is AutoresetMode.SAME_STEP
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = PufferEnv.metadata | {"autoreset_mode": mode, "render_fps": envs.frame_rate}
        self.single_observation_space = envs.single_observation_space
        self.single_action_space = envs.single_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """One seed gives each env a stream of its own, which no other seed shares."""
        mask = (options or {}).get("reset_mask")
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        elif seed is not None and any(each is None for each in seed):
            if len(seed) != self.num_envs:
                raise BadInput(f"expected one seed or {self.num_envs}, not {len(seed)}")
            self._envs.reset(mask=mask)
            seeded = np.array([each is not None for each in seed])
            seed, mask = [each or 0 for each in seed], seeded if mask is None else seeded & mask
        obs, info = self._envs.reset(seed, mask)  # type: ignore[arg-type]
        return copied(obs), self._masks(info)

    def step(
        self, actions: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        obs, rewards, terminated, truncated, own_info = self._envs.step(actions)
        info = self._masks(own_info)
        if self._same_step and (ended := terminated | truncated).any():
            final_obs = np.full(self.num_envs, None, object)
            for index in np.flatnonzero(ended):
                final_obs[index] = copied(own_info["final_obs"], index)
            info |= {"final_obs": final_obs, "_final_obs": ended}
            info |= {"final_info": {}, "_final_info": ended.copy()}
        return copied(obs), rewards.copy(), terminated.copy(), truncated.copy(), info

    def _masks(self, info: dict[str, np.ndarray]) -> dict[str, Any]:
        if "action_mask" not in info:
            return {}
        return {
            "action_mask": info["action_mask"].astype(np.int8),
            "_action_mask": np.ones(self.num_envs, bool),
        }

    def render(self) -> Any:
        return tuple(map(self._envs.render, range(self.num_envs))) if self.render_mode else None

    def close_extras(self, **options: Any) -> None:
        if hasattr(self, "_envs"):  # Gymnasium also closes one that failed to build
            self._envs.close()


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode, name in _MODES.items():
        if given in (mode, mode.value, name):
            return mode
    raise BadInput(
        f"autoreset_mode must be an AutoresetMode, or one of {', '.join(_MODES.values())}"
    )


for _name in env_names():
    if EnvLibrary(_name).agents_per_env({}) == 1:
        gymnasium.register(
            f"puffer/{_name}-v0",
            entry_point=f"{__name__}:PufferEnv",
            vector_entry_point=f"{__name__}:PufferVectorEnv",
            kwargs={"env": _name},
        )
