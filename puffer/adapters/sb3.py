"""Our envs as a Stable-Baselines3 VecEnv."""

import time
from typing import Any

import numpy as np

from puffer.adapters.shared import copied, make_unseeded, single_agent
from puffer.api import StrPath
from puffer.errors import import_extra

import_extra("stable_baselines3", "sb3")

from stable_baselines3.common.monitor import Monitor  # noqa: E402
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn  # noqa: E402


def make_vec_env(
    env: StrPath, num_envs: int = 1, seed: int | None = None, **options: Any
) -> "PufferVecEnv":
    """Other keywords are `render_mode`, and those of `puffer.make`."""
    envs = PufferVecEnv(env, num_envs, **options)
    if seed is not None:
        envs.seed(seed)
    return envs


class PufferVecEnv(VecEnv):
    """It reports episodes as a Monitor would. The envs' attributes are this object's."""

    def __init__(
        self, env: StrPath, num_envs: int, render_mode: str | None = None, **options: Any
    ) -> None:
        self._envs = envs = single_agent(
            make_unseeded(env, num_envs, render_mode, autoreset="same_step", **options)
        )
        self.render_mode = render_mode
        super().__init__(num_envs, envs.single_observation_space, envs.single_action_space)
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        self._started = time.monotonic()
        self._actions = np.zeros(0)
        self._info: dict[str, np.ndarray] = {}

    def reset(self) -> Any:
        obs, self._info = self._envs.reset(self._seeds[0])  # from which every env gets a stream
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return copied(obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, terminated, truncated, self._info = self._envs.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        ended = terminated | truncated
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in truncated.tolist()]
        for index in np.flatnonzero(ended):
            infos[index]["terminal_observation"] = copied(self._info["final_obs"], index)
            infos[index]["episode"] = {
                "r": float(self._returns[index]),
                "l": int(self._lengths[index]),
                "t": time.monotonic() - self._started,
            }
        self._returns[ended] = self._lengths[ended] = 0
        return copied(obs), rewards.copy(), ended, infos

    def action_masks(self) -> np.ndarray:
        """[envs, choices], for maskable algorithms."""
        return self._info["action_mask"].copy()

    def get_images(self) -> list[np.ndarray]:
        return [self._envs.render(index) for index in range(self.num_envs)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name}: give an env's parameters to make_vec_env")

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **options: Any
    ) -> list[Any]:
        methods = {"action_masks": self.action_masks, "render": self.get_images}
        if method_name not in methods:
            raise AttributeError(f"these envs have no method {method_name}")
        results = methods[method_name]()
        return [results[index] for index in self._get_indices(indices)]  # type: ignore[index]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def close(self) -> None:
        self._envs.close()
