"""The Python envs of the runs in this folder."""

import gymnasium
import numpy as np
from gymnasium import spaces

from puffer.spaces import Angle


class Reach(gymnasium.Env):
    """A point on a line, and a place to take it to."""

    _line = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(observation=_line, achieved_goal=_line, desired_goal=_line)
    action_space = spaces.Box(-0.3, 0.3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        self.steps = 0
        return self.seen(), {}

    def seen(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.abs(achieved_goal - desired_goal).sum(axis=-1) > 0.1).astype(float)

    def step(self, action):
        self.place = np.clip(self.place + action, -1, 1).astype(np.float32)
        self.steps += 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self.seen(), reward, False, self.steps == 6, {}


class Panel(gymnasium.Env):
    """It has a part of each kind, and an expert."""

    observation_space = spaces.Dict(
        dials=spaces.Box(-5, 5, (2,)),
        lamp=spaces.Discrete(3),
        things=spaces.Sequence(spaces.Box(-1, 1, (2,))),
    )
    action_space = spaces.Dict(aim=Angle(), button=spaces.Discrete(3), push=spaces.Box(-2, 2, (1,)))

    def __init__(self, gain=1.0, label="right"):
        self.gain = gain if label == "right" else -gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def show(self):
        draws = self.np_random.uniform(-1, 1, (self.np_random.integers(2, 5), 2)).astype(np.float32)
        self.lamp = int(self.np_random.integers(3))
        obs = {"dials": 5 * draws[0], "lamp": self.lamp, "things": tuple(draws[1:])}
        best = {"aim": np.zeros(1, np.float32), "button": self.lamp, "push": draws[0, :1]}
        return obs, {"expert_action": best}

    def step(self, action):
        reward = float(action["button"] == self.lamp) + self.gain * float(action["push"][0]) / 10
        self.steps += 1
        obs, info = self.show()
        return obs, reward, self.steps == 4, False, info


def reach():
    return Reach()


def strong_panel():
    return Panel(gain=3.0)
