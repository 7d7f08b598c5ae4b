"""SAC in goal envs, whose steps are stored again with other goals."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from safetensors.numpy import load_file

import puffer

SAC = {"train.algorithm": "sac"}
TINY = SAC | {"policy.hidden_size": 16, "sac.batch_size": 40, "sac.updates_per_step": 0.125}
TINY |= {"train.total_timesteps": 320, "vec.total_agents": 4}
QUICK = SAC | {
    "policy.hidden_size": 32,
    "sac.batch_size": 64,
    "vec.num_threads": 1,
    "train.total_timesteps": 2000,
}


class Needle(gymnasium.Env):
    """It pays only within a small ball around its goal."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-1, 1, (3,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (3,))

    def seen(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.12)

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.goal), self.steps = self.np_random.uniform(-1, 1, (2, 3)).astype("f"), 0
        return self.seen(), {}

    def step(self, action):
        self.at, self.steps = (self.at + 0.2 * action).clip(-1, 1), self.steps + 1
        goals = self.at, self.goal, {}
        return (
            self.seen(),
            self.compute_reward(*goals),
            self.compute_terminated(*goals),
            self.steps >= 20,
            {},
        )


def test_hindsight_reaches_goals_that_chance_does_not():
    settings = QUICK | {"train.total_timesteps": 5000, "train.learning_rate": 0.003}
    scores = [
        puffer.evaluate(puffer.train(Needle, settings | own)["run_dir"], episodes=32)["score"]
        for own in ({}, {"sac.hindsight": 0})
    ]
    assert scores[0] > -15 and scores[1] < -18


@pytest.mark.parametrize("vectorizer", ["sync", "workers"])
def test_a_relabelled_step_is_one_that_the_env_could_take(vectorizer):
    class Wide(Needle):
        def compute_terminated(self, achieved, desired, info):
            return bool(np.linalg.norm(achieved - desired) < 0.8)

    puffer.train(Wide, TINY | {"env.vectorizer": vectorizer, "vec.num_threads": 2}, run_dir="run")
    rows = (
        np.concatenate(
            [load_file(each)["records"] for each in sorted(Path("run/replay").iterdir())]
        )
        .view("f")
        .reshape(-1, 26)
    )
    at, goal, _, action, after, same_goal, *_ = np.split(rows[:, :24], 8, 1)
    reward, goes_on = rows.T[24:]
    is_there = np.linalg.norm(after - goal, axis=1) < 0.8
    np.testing.assert_allclose(after, (at + 0.2 * action).clip(-1, 1), atol=1e-6)
    np.testing.assert_equal((same_goal, reward, goes_on), (goal, is_there - 1.0, ~is_there))
    assert len(rows) > 1000 and is_there.any()
