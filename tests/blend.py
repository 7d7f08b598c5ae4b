"""envs/blend.c in Python, and what a child process needs to train it."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import puffer


class Blend(gymnasium.Env):
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, parts=False, lamps=True):
        seen = {"shown": self.action_space, "things": spaces.Sequence(spaces.Box(-1, 1, (2,)))}
        seen |= {"lamps": spaces.Box(0, 255, (4,), np.uint8)} if lamps else {}
        self.observation_space, self.parts = spaces.Dict(seen) if parts else seen["shown"], parts

    def show(self):
        shown = self.shown = self.np_random.uniform(-1, 1, 1).astype("f")
        seen = {"shown": shown, "things": (shown.repeat(2),), "lamps": np.uint8([1, 7, 0, 200])}
        return seen if self.parts else shown, {"expert_action": shown}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        paid, self.steps = -abs(action - self.shown)[0], self.steps + 1
        obs, info = self.show()
        return obs, paid, False, self.steps == 5, info


class Blends(ParallelEnv):
    possible_agents = "first_0", "second_0"

    def __init__(self, parts):
        self.own = {"first_0": Blend(parts), "second_0": Blend(parts, lamps=False)}

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return Blend.action_space

    def each(self, call):
        return [dict(zip(self.own, x, strict=True)) for x in zip(*map(call, self.own), strict=True)]

    def reset(self, seed=None, options=None):
        self.agents = list(self.own)
        return self.each(lambda agent: self.own[agent].reset(seed=seed))

    def step(self, actions):
        results = self.each(lambda agent: self.own[agent].step(actions[agent]))
        self.agents = [agent for agent in self.agents if not results[3][agent]]
        return results


def Plain(shape, size, layers):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), size), nn.ReLU())


def make(parts=False, teams=False):
    return Blends(parts) if teams else Blend(parts)


def train_until_killed(folder, env, settings, epoch):
    os.chdir(folder)

    def maybe_die(log):
        if log["epoch"] == epoch:
            os.kill(os.getpid(), signal.SIGKILL)

    puffer.train(env, settings, run_dir="run", callback=maybe_die)
