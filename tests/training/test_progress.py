"""Schedules, over runs whose budget changes."""

import gymnasium
import numpy as np
import pytest
from support import KEEP_ALL, SMALL, rewind, trained

import puffer

MOVING = SMALL | {"schedule.env.gravity": "1.0..11.0", "train.max_kl": 0}
MOVING |= {"train.ent_coef": 0.1, "train.anneal_ent_coef": True}
SAC = {"train.algorithm": "sac", "policy.hidden_size": 8, "sac.batch_size": 16}


def logs_of(env, settings, until=np.inf, **options):
    logs = []

    def keep(log):
        logs.append(log)
        return log["agent_steps"] < until

    puffer.train(env, settings, callback=keep, **options)
    return logs


def column(logs, key):
    return np.array([log[key] for log in logs])


@pytest.mark.parametrize("budgets", [(8192,), (1536,), (100, 8192), (8192, 4096)])
def test_schedules_go_on_from_where_they_are_to_the_new_end(budgets):
    before = logs_of("cartpole", MOVING, until=1024, run_dir="run")
    for budget in budgets[:-1]:
        before += logs_of(None, {"train.total_timesteps": budget}, until=2048, resume="run")
    after = logs_of(None, {"train.total_timesteps": budgets[-1]}, resume="run")
    ends = [before[-1]["agent_steps"], budgets[-1]], [before[-1]["schedule/gravity"], 11]
    assert column(after, "schedule/gravity") == pytest.approx(
        np.interp(column(after, "agent_steps"), *ends)
    )
    assert (np.diff(column(before + after, "ent_coef")) < 0).all()
    assert after[0]["learning_rate"] <= before[-1]["learning_rate"]


def test_only_the_learning_rate_comes_back_in_a_run_that_had_finished():
    rate = logs_of("cartpole", MOVING, run_dir="run")[0]["learning_rate"]
    logs = logs_of(None, {"train.total_timesteps": 20480}, resume="run")
    assert {(log["schedule/gravity"], log["ent_coef"]) for log in logs} == {(11, 0)}
    shares, steps = column(logs, "learning_rate") / rate, column(logs, "agent_steps")
    assert shares[0] == 0 and (np.diff(shares[:8]) > 0).all()
    assert shares[9:] == pytest.approx(np.interp(steps[8:-1] / 20480, (0.3, 1), (1, 0)))


def test_a_finished_run_learns_from_the_steps_that_are_added():
    first = puffer.train("cartpole", {"train.total_timesteps": 30_000}, run_dir="run")
    longer = puffer.train(None, {"train.total_timesteps": 300_000}, resume="run")
    assert first["env/score"] < 200 and longer["env/score"] > 450


def test_an_extended_run_resumes_exactly():
    puffer.train("cartpole", MOVING | KEEP_ALL, run_dir="run")
    whole = trained(None, {"train.total_timesteps": 4096}, resume="run")
    rewind("run", 11)
    assert trained(None, {}, resume="run") == whole


class Late(gymnasium.Env):
    """It has an expert, and pays only once `pays` is set."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    pays = True

    def reset(self, seed=None, options=None):
        return np.zeros(1, "f"), {"expert_action": 0}

    def step(self, action):
        return np.zeros(1, "f"), float(action and Late.pays), True, False, {"expert_action": 0}


@pytest.mark.parametrize("paid_at_first", [True, False])
def test_an_extended_run_lets_its_teacher_go(paid_at_first, monkeypatch):
    monkeypatch.setattr(Late, "pays", paid_at_first)
    settings = SMALL | {"train.imitate": "expert", "env.vectorizer": "sync"}
    last = puffer.train(Late, settings, run_dir="run")["imitation_weight"]
    monkeypatch.setattr(Late, "pays", True)
    logs = logs_of(Late, {"train.total_timesteps": 8192}, resume="run")
    weights = column(logs, "imitation_weight")
    assert (last < 0.1) == paid_at_first and weights.max() <= last and weights[-1] < 0.1


@pytest.mark.parametrize("steps", [1, 2000])
def test_sac_does_not_return_to_its_first_noise(steps):
    puffer.train("pendulum", SAC | {"train.total_timesteps": steps}, run_dir="run")
    longer = {"train.total_timesteps": 20_000}
    assert logs_of(None, longer, until=4000, resume="run")[-1]["loss/entropy"] < 0
