"""Notices for a run that is going wrong."""

import gymnasium
import numpy as np
import pytest
from support import DUEL, ENVS, PROBE, SMALL

import puffer
from puffer.training.progress import Timings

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
        "pendulum",
        {"train.learning_rate": 0.1, "train.replay_ratio": 8, "train.gamma": 0}
        | {"train.clip_coef": 5, "policy.layer_norm": True},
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


@pytest.mark.parametrize(("rating", "times"), [(0, 1), (300, 0)])
def test_in_self_play_the_rating_says_whether_a_high_kl_did_harm(
    rating, times, caplog, monkeypatch
):
    monkeypatch.setattr("puffer.training.symptoms.HIGH_KL", -1)
    monkeypatch.setattr("puffer.training.symptoms.RISE", float("inf"))
    fixed = property(lambda _: rating, lambda *_: None)
    monkeypatch.setattr("puffer.selfplay.league.League.rating", fixed, raising=False)
    puffer.train(DUEL, SMALL | {"selfplay.enabled": True, "train.total_timesteps": 12_000})
    assert caplog.text.count("KL is far too high") == times


def test_a_run_that_has_solved_its_task_gets_none(caplog):
    settings = {"env.terminate_at": 1, "env.first_arm": 5, "train.learning_rate": 0.3}
    summary = puffer.train(PROBE, LONGER | settings | {"train.ent_coef": 0})
    assert summary["loss/entropy"] < 0.01 and summary["env/score"] == 5 and not caplog.messages


@pytest.mark.parametrize(
    ("env", "settings", "times"),
    [
        ("pendulum", {}, 1),
        ("cartpole", {}, 1),
        ("cartpole", {"policy.network": "lstm"}, 0),
        ("pendulum", {"vec.total_agents": 1 << 14, "train.minibatch_size": 1 << 14}, 0),  # quick
        ("pendulum", {"load_model_path": "start"}, 0),  # SAC would refuse those weights
    ],
)
def test_ppo_says_once_that_sac_suits_a_slow_env(monkeypatch, caplog, env, settings, times):
    puffer.train(env, SMALL, run_dir="start")
    monkeypatch.setattr(Timings, "log", lambda _: {"perf/collect": 60.0, "perf/learn": 5.0})
    with caplog.at_level("INFO", "puffer"):
        puffer.train(env, SMALL | settings)
    assert caplog.text.count("--train.algorithm=sac") == times


def endless_vector():
    return gymnasium.vector.SyncVectorEnv([Endless] * 2)


class Endless(Greedy):
    def step(self, action):
        return np.float32([0]), float(action[0]), False, False, {}


@pytest.mark.parametrize(("env", "is_advised"), [(Endless, True), (endless_vector, False)])
def test_a_time_limit_is_advised_only_where_it_can_be_set(env, is_advised, caplog):
    settings = SMALL | {"vec.total_agents": 2, "train.horizon": 64, "train.total_timesteps": 4000}
    puffer.train(env, settings)
    assert "no episode has ended" in caplog.text
    assert ("--env.max-steps" in caplog.text) == is_advised


@pytest.mark.parametrize(
    ("settings", "times"),
    [({"env.cyclic": True}, 1), ({}, 0), ({"env.cyclic": True, "selfplay.enabled": True}, 0)],
)
def test_self_play_is_advised_where_the_scores_cancel(settings, times, caplog):
    puffer.train(DUEL, SMALL | settings)
    assert caplog.text.count("--selfplay.enabled") == times
