"""One of our envs as a PettingZoo ParallelEnv."""

import copy
from typing import Any

import gymnasium
import numpy as np

from puffer.adapters.shared import copied, make_unseeded, mask_info
from puffer.api import StrPath
from puffer.errors import BadInput, import_extra

import_extra("pettingzoo", "pettingzoo")

from pettingzoo import ParallelEnv  # noqa: E402

ByAgent = dict[str, Any]


def parallel_env(
    env: StrPath, render_mode: str | None = None, **parameters: Any
) -> "PufferParallelEnv":
    """Other keywords are the env's parameters, and `max_steps`."""
    return PufferParallelEnv(env, render_mode, **parameters)


class PufferParallelEnv(ParallelEnv):  # type: ignore[misc]
    """PettingZoo forbids reviving an agent. So all agents live as long as the env does, and one
    whose own episode has just ended has `respawned` set in its info."""

    def __init__(self, env: StrPath, render_mode: str | None = None, **parameters: Any) -> None:
        options = {"num_threads": 1, "autoreset": "disabled", **parameters}
        self._envs = envs = make_unseeded(env, 1, render_mode, **options)
        self.render_mode = render_mode
        self.metadata = {
            "name": str(env),
            "render_modes": ["rgb_array"],
            "render_fps": envs.frame_rate,
        }
        self.possible_agents = [f"agent_{index}" for index in range(envs.num_agents)]
        self.agents: list[str] = []
        # Each agent has spaces of its own, since a space holds a random stream.
        self.observation_spaces = {
            a: copy.deepcopy(envs.single_observation_space) for a in self.possible_agents
        }
        self.action_spaces = {
            a: copy.deepcopy(envs.single_action_space) for a in self.possible_agents
        }

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        obs, info = self._envs.reset(seed)
        self.agents = list(self.possible_agents)
        return self._observations(obs), self._infos(info, np.zeros(len(self.agents), bool))

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("call reset first")
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise BadInput(f"there is no action for {missing[0]}")
        obs, rewards, terminated, truncated, info = self._envs.step(
            [actions[a] for a in self.agents]
        )
        over = self._envs.num_waiting > 0
        if over:
            self.agents = []
        # An agent that had no episode under way ends as the env did.
        terminations = over & (terminated | (not truncated.any()))
        lists = (each.tolist() for each in (rewards, terminations, over & ~terminations))
        paid, ended, cut = map(self._by_agent, lists)
        infos = self._infos(info, terminated & (not over))
        return self._observations(obs), paid, ended, cut, infos

    def _observations(self, obs: Any) -> ByAgent:
        return {agent: copied(obs, row) for row, agent in enumerate(self.possible_agents)}

    def _by_agent(self, values: Any) -> ByAgent:
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: dict[str, np.ndarray], respawned: np.ndarray) -> ByAgent:
        return self._by_agent(
            {"respawned": bool(respawned[row]), "active": bool(info["active"][row])}
            | mask_info(info, row, self._envs.single_action_space)
            for row in range(len(respawned))
        )

    def render(self) -> np.ndarray | None:
        return self._envs.render(0) if self.render_mode else None

    def close(self) -> None:
        self._envs.close()
