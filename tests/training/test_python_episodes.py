"""Schedules, evaluation, infos, `make` and `check`, on Python envs."""

import json
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import cli

import puffer

SMALL = {"vec.total_agents": 4, "train.horizon": 16, "train.total_timesteps": 4096}
SMALL |= {"vec.num_threads": 2}


class Field(gymnasium.Env):
    """An episode has a step for each cell, and each pays `pay`."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)
    made = steps = 0

    def __init__(self, side=2, pay=1.0):
        self.cells, self.pay = side * side, pay
        Field.made += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.float32([500]), {}

    def step(self, action):
        self.clock, Field.steps = self.clock + 1, Field.steps + 1
        is_over = self.clock >= self.cells
        info = {"is_success": np.True_, "cells": self.cells, "note": "text"} if is_over else {}
        return np.float32([500]), self.pay, is_over, False, info


def vector_of_fields(num_envs, mode="NextStep", side=2):
    return gymnasium.vector.SyncVectorEnv([lambda: Field(side)] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize("vectorizer", ["sync", "workers"])
def test_a_scheduled_argument_reaches_the_constructor(vectorizer):
    lengths = []
    settings = SMALL | {"schedule.env.side": "1..3", "env.vectorizer": vectorizer}
    settings |= {"train.total_timesteps": 8192}
    run = puffer.train(Field, settings, callback=lambda log: lengths.append(log["env/score"]))
    assert (lengths[0], lengths[len(lengths) // 2], lengths[-1]) == (1, 4, 9)
    assert puffer.evaluate(run["run_dir"], episodes=4)["score"] == 9


def test_an_argument_that_is_only_kept_makes_no_env_again():
    Field.made, made = 0, []
    settings = SMALL | {"schedule.env.pay": "1.0..2", "env.vectorizer": "sync"}
    run = puffer.train(Field, settings, callback=lambda log: made.append(Field.made))
    assert made[-2] < 12  # the last score may be played in envs of its own
    assert run["env/score"] == pytest.approx(8, rel=0.05)


def test_a_schedule_that_cannot_take_effect_is_refused():
    with pytest.raises(ValueError, match="a vector env cannot be made again for each side"):
        puffer.train(vector_of_fields, SMALL | {"schedule.env.side": "1..3"})
    with pytest.raises(ValueError, match="no attribute depth"):
        puffer.train(Field, SMALL | {"schedule.env.depth": "1..3"})


def test_evaluations_share_their_envs_and_step_none_that_has_finished():
    def counts(**more):
        Field.made = Field.steps = 0
        puffer.train(Field, SMALL | {"env.vectorizer": "sync", "eval.episodes": 4} | more)
        return np.array([Field.made, Field.steps])

    once, often = (counts(**{"eval.interval": steps}) for steps in (4096, 512))
    assert (often - once).tolist() == [0, 7 * 4 * 4]


class Lottery(Field):
    def reset(self, *, seed=None, options=None):
        seen = super().reset(seed=seed)
        self.cells = int(self.np_random.integers(1, 50))
        return seen


@pytest.mark.parametrize("vectorizer", ["sync", "workers"])
def test_kept_envs_play_the_same_episodes_each_time(vectorizer):
    logs = []
    settings = SMALL | {"env.vectorizer": vectorizer, "eval.interval": 1024, "eval.episodes": 12}
    puffer.train(Lottery, settings, callback=logs.append)
    results = [(log["eval/score"], log["eval/cells"]) for log in logs if "eval/score" in log]
    assert results == [(results[0][0], pytest.approx(results[0][0]))] * 4


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Field, {"env.vectorizer": "sync"}),
        (Field, {"env.vectorizer": "workers"}),
        (vector_of_fields, {"env.mode": "NextStep"}),
        (vector_of_fields, {"env.mode": "SameStep"}),
    ],
)
def test_the_numbers_in_the_last_info_are_logged(env, settings):
    run = puffer.train(env, SMALL | settings)
    assert (run["env/is_success"], run["env/cells"]) == (1, 4)
    assert "env/note" not in run
    assert puffer.evaluate(run["run_dir"], episodes=4)["is_success"] == 1


@pytest.mark.parametrize(
    ("env", "options"),
    [(Lottery, {}), ("cartpole", {}), ("sokoban", {"tasks": "seeds:0..40"}), ("snake", {})],
)
def test_evaluation_gives_each_score_and_their_spread(env, options):
    result = puffer.evaluate("random", env=env, episodes=64, **options)
    assert len(result["scores"]) == result["episodes"]
    assert np.mean(result["scores"]) == pytest.approx(result["score"])
    assert np.std(result["scores"]) == pytest.approx(result["score_std"])
    assert result["score_std"] > 0


def test_the_bar_shows_where_it_is_asked_for_and_in_a_notebook(capsys, monkeypatch):
    puffer.train(Field, SMALL)
    assert not capsys.readouterr().err
    puffer.train(Field, SMALL, progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "100%" in last
    assert "score 4" in last
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    puffer.train(Field, SMALL)
    assert "100%" in capsys.readouterr().err


class Plain(torch.nn.Sequential):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(torch.nn.Linear(1, hidden_size))


class ById(torch.nn.Embedding):
    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__(1001, hidden_size)

    def forward(self, obs):
        return super().forward(obs[:, 0].long())


@pytest.mark.parametrize(("network", "offset"), [(Plain, 500), (ById, 0)])
def test_whole_bounds_are_ids_only_to_an_embedding(network, offset):
    run = puffer.train(Field, SMALL | {"policy.network": network, "train.total_timesteps": 256})
    assert puffer.load_policy(run["run_dir"]).obs_offset.tolist() == [pytest.approx(offset)]


@pytest.mark.parametrize("vectorizer", ["sync", "workers"])
def test_make_steps_the_env_that_gymnasium_makes(vectorizer):
    with puffer.make("gym:CartPole-v1", 3, vectorizer=vectorizer, max_steps=5) as envs:
        with pytest.raises(RuntimeError, match="reset"):
            envs.step([0, 0, 0])
        first = envs.reset(seed=1)[0].copy()
        peer = gymnasium.make("CartPole-v1")
        peer.reset()
        peer.unwrapped.state = first[2].astype(float)
        for action in 0, 1, 1, 0, 1:
            _, _, _, truncated, info = envs.step([0, 1, action])
            expected = peer.step(action)[0]
        assert truncated.all()
        assert info["final_obs"][2] == pytest.approx(expected, abs=1e-6)
        assert envs.log() == {"n": 3, "score": 5, "episode_return": 5, "episode_length": 5}
        assert np.array_equal(envs.reset(seed=1)[0], first)
        assert not np.array_equal(envs.reset()[0], first)
        with pytest.raises(ValueError, match="agent 1's action"):
            envs.step([0, 2, 0])
    with pytest.raises(RuntimeError, match="closed"):
        envs.step([0, 0, 0])


FLAWED = """
import os, gymnasium, numpy as np
class Env(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.float32([2]), {}
    def step(self, action):
        return np.float32([0]), os.urandom(1)[0], True, False, {}
"""


def test_check_takes_a_python_env(tmp_path):
    assert json.loads(cli("check", "gym:CartPole-v1", "--json").stdout)["passed"]
    (tmp_path / "flawed.py").write_text(FLAWED)
    checks = json.loads(cli("check", "python:flawed:Env", "--json").stdout)["checks"]
    failed = [each["check"] for each in checks if each["status"] == "FAILED"]
    assert failed == ["observations in bounds", "a seed repeats"]
