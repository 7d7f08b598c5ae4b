"""What the settings that are left to `auto` become."""

from pathlib import Path

import pytest
from support import ENVS, QUIZ, configure

import puffer
from puffer.algorithms.ppo import Ppo
from puffer.config.defaults import Sizes
from puffer.config.ini import read_ini


def sizes(config):
    train = config.train
    minibatch = Ppo.by_spaces(config, Sizes(1, 0)).train.minibatch_size
    return config.vec.total_agents, train.horizon, minibatch, train.replay_ratio


@pytest.mark.parametrize(
    ("env", "steps", "expected"),
    [
        (QUIZ, 2e4, (16, 32, 128, 8)),
        (QUIZ, 1e6, (64, 32, 256, 3)),
        (QUIZ, 1e7, (256, 32, 1024, 1)),
        (QUIZ, 1e8, (1024, 32, 4096, 1)),
        (QUIZ, 1e12, (1024, 32, 4096, 1)),
        ("gym:Pendulum-v1", 1e6, (32, 64, 256, 3)),
        ("gym:Pendulum-v1", 1e7, (32, 256, 1024, 1)),
        ("gym:CartPole-v1", 1e7, (256, 32, 1024, 1)),  # which has a vector form
    ],
)
def test_sizes_follow_the_budget(env, steps, expected):
    assert sizes(configure(env, {"train.total_timesteps": steps})) == expected


def test_the_rest_fit_a_size_that_is_given():
    assert sizes(configure(QUIZ, {"train.horizon": 128})) == (64, 128, 1024, 1)
    assert sizes(configure(QUIZ, {"vec.total_agents": 4096})) == (4096, 32, 8192, 1)
    assert Ppo.by_spaces(configure(QUIZ), Sizes(64 * 64, 0)).policy.hidden_size == 128


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("muon", 0.01, 0.02)),
        ({"train.optimizer": "adam"}, ("adam", 0.003, 0.02)),
        ({"train.learning_rate": 3e-4}, ("muon", 3e-4, 0.02)),
        ({"train.learning_rate": 0.02}, ("muon", 0.02, 0.02)),
    ],
)
def test_a_rate_that_is_given_is_kept_and_leaves_the_optimizer_and_its_guard(given, expected):
    train = configure(QUIZ, given).train
    assert (train.optimizer, train.learning_rate, train.max_kl) == expected


@pytest.mark.parametrize(
    ("env", "expected"),
    [("vault", ("64", "shared")), ("boiler", ("64", "separate"))],
)
def test_a_run_records_them_and_keeps_them_under_a_new_budget(env, expected):
    def recorded():
        return {entry.key: entry.value for entry in read_ini(Path("run/config.ini"))}

    puffer.train(ENVS / "gauntlet" / f"{env}.c", {"train.total_timesteps": 500}, run_dir="run")
    first = recorded()
    assert (first["policy.hidden_size"], first["policy.critic"]) == expected
    assert (first["vec.total_agents"], first["train.learning_rate"]) == ("16", "0.01")
    puffer.train(None, {"train.total_timesteps": 1e7}, resume="run", callback=lambda log: False)
    assert recorded() == first | {"train.total_timesteps": "10000000"}
