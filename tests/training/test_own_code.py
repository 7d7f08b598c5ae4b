"""Training a user's Gymnasium env, or a user's network."""

import json
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from support import PUFFER, SMALL, cli, spawn

import puffer
from puffer.config.schema import PolicySettings
from puffer.envs.python.gym_spaces import spaces_of
from puffer.networks import SmallConv

OBSERVATIONS = {
    "box": spaces.Box(0, 1, (2, 3), np.float64),
    "bytes": spaces.Box(0, 255, (3, 2), np.uint8),
    "discrete": spaces.Discrete(4, start=-1),
    "dict": spaces.Dict(
        a=spaces.MultiDiscrete([2, 3], start=[1, 5]),
        b=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1, ())]),
    ),
}
ACTIONS = {
    "box": spaces.Box(-0.1, 0.2, (2, 2)),
    "bytes": spaces.Discrete(3, start=7),
    "discrete": spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]),
    "dict": spaces.MultiBinary(3),
}


class Strict(gymnasium.Env):
    def __init__(self, kind="box", pay=1):
        self.observation_space = OBSERVATIONS.get(kind, spaces.Text(3))
        self.action_space = ACTIONS.get(kind, ACTIONS["box"])
        self.pay = pay

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 1 / self.pay, False, False, {}


gymnasium.register("Strict-v0", Strict, max_episode_steps=3)


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_observations_flatten_as_gymnasium_flattens_them(kind):
    space, batched = OBSERVATIONS[kind], batch_space(OBSERVATIONS[kind], 5)
    batch = batched.sample()
    assert np.array_equal(
        spaces_of(space, spaces.Discrete(2), PolicySettings()).views[0].observation_rows(batch),
        [spaces.flatten(space, each) for each in iterate(batched, batch)],
    )


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_any_spaces_train(kind):
    summary = puffer.train(
        "gym:Strict-v0", SMALL | {"env.kind": kind, "env.pay": 0.5, "vec.num_buffers": 2}
    )
    assert (summary["env/score"], summary["env/episode_length"]) == (6, 3)
    assert summary["episodes"] == 32 * (64 // 3) and "env/perf" not in summary


@pytest.mark.parametrize("vectorizer", ["auto", "sync"])
def test_cartpole_learns_evaluates_and_resumes(vectorizer):
    summary = puffer.train(
        "gym:CartPole-v1", {"train.stop_score": 150, "env.vectorizer": vectorizer}
    )
    assert summary["stop_reason"] == "stop_score" and puffer.evaluate(episodes=20)["score"] > 150
    more = {"train.stop_score": None, "train.total_timesteps": summary["agent_steps"] + 1}
    assert puffer.train("gym:CartPole-v1", more, resume="latest")["epoch"] == summary["epoch"] + 1


def test_envs_may_have_processes_of_their_own():
    result = cli(
        "train",
        "gym:Pendulum-v1",
        "--env.vectorizer=async",
        "--vec.total-agents=2",
        "--train.total-timesteps=500",
        "--env.max-steps=20",
        "--run-dir=run",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(Path("run/summary.json").read_text())["env/episode_length"] == 20


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        ("gym:CartPol-v1", {}, ValueError, "cannot make gym:CartPol-v1"),
        ("gym:Strict-v0", {"env.colour": 1}, ValueError, "colour"),
        ("gym:Strict-v0", {"env.kind": "text"}, ValueError, "observations must be"),
        ("gym:Strict-v0", {"env.pay": 0}, RuntimeError, "in buffer 0 raised ZeroDivisionError"),
        ("cartpole", {"policy.network": "nowhere:Net"}, ValueError, "cannot import nowhere:Net"),
        ("cartpole", {"policy.network": SmallConv}, ValueError, "needs a picture"),
    ],
)
def test_a_fault_in_the_users_code_is_named(env, settings, error, message):
    with pytest.raises(error, match=message):
        puffer.train(env, SMALL | settings)


@pytest.mark.parametrize("shape", [(5, 5), (3, 40, 30), (40, 30, 3), (4, 4, 16), (1, 1)])
def test_the_conv_example_takes_any_picture(shape):
    assert SmallConv(shape, 7, 2)(torch.zeros(3, *shape)).shape == (3, 7)


@pytest.mark.slow
def test_the_conv_example_learns_from_the_command_line():
    settings = [
        "--policy.network=puffer.networks:SmallConv",
        "--policy.num-layers=1",
        "--env.size=5",
    ]
    assert (
        cli("train", "squared", *settings, "--train.stop-score=0.9", "--run-dir=run").returncode
        == 0
    )
    assert puffer.evaluate("run")["score"] > 0.8


def test_a_local_recurrent_class_trains():
    class Gru(torch.nn.Module):
        def __init__(self, obs_shape, hidden_size, num_layers):
            super().__init__()
            self.state_size, self.cell = hidden_size, torch.nn.GRUCell(obs_shape[0], hidden_size)

        def forward(self, obs, state):
            return (self.cell(obs, state),) * 2

    summary = puffer.train(
        "memory", {"policy.network": Gru, "env.length": 3, "train.stop_score": 0.9}
    )
    assert summary["stop_reason"] == "stop_score" and isinstance(puffer.load_policy().trunk, Gru)


@pytest.mark.parametrize(("name", "score"), [("memory", 0.9), ("pendulum", -300)])
def test_a_native_policy_plays_as_a_torch_module(name, score):
    policy, state = puffer.load_policy(puffer.train(name)["run_dir"]), None
    with puffer.make(name, num_envs=100) as envs:
        obs, _ = envs.reset()
        while not (log := envs.log()):
            actions, state = policy.act(obs, state)
            obs, *_ = envs.step(actions)
    assert isinstance(policy, torch.nn.Module) and log["score"] > score


def test_a_list_reaches_the_env_and_survives_being_saved():
    puffer.train("gym:FrozenLake-v1", SMALL | {"env.desc": ("SG",), "env.is_slippery": False})
    assert puffer.evaluate()["score"] == 1 and puffer.train(resume="latest")["env/score"] == 1


def test_a_signal_to_the_whole_group_still_writes_a_checkpoint():
    settings = ["--env.vectorizer=async", "--vec.total-agents=2", "--run-dir=run"]
    with spawn("train", "gym:Pendulum-v1", *settings, command=["setsid", *PUFFER]) as process:
        assert any("SPS" in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGTERM)
        assert (process.wait(30), process.stderr.read()) == (143, "")
    assert json.loads(Path("run/summary.json").read_text())["stop_reason"] == "SIGTERM"


class ChannelsLast(SmallConv):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.to(memory_format=torch.channels_last)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_networks_memory_format_changes_nothing(optimizer):
    settings = SMALL | {"env.size": 5, "train.optimizer": optimizer, "train.eps": 1e-3}
    settings["train.total_timesteps"] = 256
    plain, last = (
        puffer.load_policy(puffer.train("squared", settings | {"policy.network": kind})["run_dir"])
        for kind in (SmallConv, ChannelsLast)
    )
    torch.testing.assert_close(last.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def test_a_users_lstm_is_in_the_mode_that_cudnn_can_differentiate_and_drops_nothing():
    class Recurrent(torch.nn.Module):
        def __init__(self, obs_shape, hidden_size, num_layers):
            super().__init__()
            self.lstm = torch.nn.LSTM(obs_shape[0], hidden_size, 2, dropout=0.5)
            self.dropout = torch.nn.Dropout()

        def forward(self, obs):
            assert self.lstm.training or not torch.is_grad_enabled()
            return self.dropout(self.lstm(obs[None])[0][0])

    settings = {"policy.network": Recurrent, "train.learning_rate": 0}
    assert puffer.train("cartpole", SMALL | settings)["loss/approx_kl"] < 1e-7
