"""Notices for a run that is going wrong."""

import gymnasium
import numpy as np
import pytest
from support import ENVS, PROBE, SMALL

import puffer
from puffer.training.timings import Timings

LONGER = SMALL | {"train.total_timesteps": 80_000}


class Greedy(gymnasium.Env):
    """Pays for pushing, but less with every step."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    steps = 0

    def reset(self, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), action[0] - self.steps / 500, True, False, {}


CASES = {
    "no reward yet": (ENVS / "gauntlet/vault.c", {"env.arm": 40, "env.max_steps": 20}),
    "entropy collapsed": (
        "acrobot",
        {
            "train.ent_coef": 0,
            "train.learning_rate": 0.3,
            "train.optimizer": "adam",
            "train.normalize_rewards": False,
            "env.max_steps": 10,
            "train.exploration": 0,
        },
    ),
    "KL is far too high": (
        "cartpole",
        {"train.learning_rate": 0.3, "train.replay_ratio": 8, "train.normalize_rewards": True},
    ),
    "stuck at a bound": (Greedy, {"train.learning_rate": 0.03}),
    "no episode has ended": (PROBE, {}),
}


@pytest.mark.parametrize("notice", CASES)
def test_each_is_said_once_in_a_run_with_a_setting_to_try(notice, caplog):
    env, settings = CASES[notice]
    puffer.train(env, LONGER | settings, run_dir="run")
    puffer.train(None, {"train.total_timesteps": 100_000}, resume="run")
    (said,) = [message for message in caplog.messages if notice in message]
    assert " --" in said


def test_a_run_that_has_solved_its_task_gets_none(caplog):
    settings = {"env.terminate_at": 1, "env.first_arm": 5, "train.learning_rate": 0.3}
    summary = puffer.train(PROBE, LONGER | settings | {"train.ent_coef": 0})
    assert summary["loss/entropy"] < 0.01 and summary["env/score"] == 5 and not caplog.messages


@pytest.mark.parametrize(("env", "times"), [("pendulum", 1), ("cartpole", 0)])
def test_ppo_says_once_that_sac_suits_a_slow_env_with_box_actions(monkeypatch, caplog, env, times):
    monkeypatch.setattr(Timings, "log", lambda _: {"perf/collect": 60.0, "perf/learn": 5.0})
    with caplog.at_level("INFO", "puffer"):
        puffer.train(env, SMALL)
    assert caplog.text.count("--train.algorithm=sac") == times
