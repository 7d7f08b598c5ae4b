import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from support import PROBE, STEP, python

from puffer.adapters.sb3 import make_vec_env


def test_endings_are_reported_as_sb3_expects():
    envs = make_vec_env(PROBE, num_envs=2, seed=0, max_steps=3, odd_terminate_at=3)
    envs.reset()
    steps = [envs.step(np.zeros(2, int)) for _ in range(3)]
    assert [obs[0, STEP] for obs, *_ in steps] == [1, 2, 0]
    _, _, dones, infos = steps[-1]
    assert dones.all() and [info["TimeLimit.truncated"] for info in infos] == [True, False]
    assert (
        infos[0]["terminal_observation"][STEP]
        == infos[0]["episode"]["r"]
        == infos[0]["episode"]["l"]
        == 3
    )


def test_a_seed_repeats():
    first, again, other = (make_vec_env("cartpole", 4, seed).reset() for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.isin(first, other).any()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_ppo_learns_cartpole():
    torch.set_num_threads(1)
    envs = make_vec_env("cartpole", num_envs=64, seed=0)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=32,
        batch_size=512,
        learning_rate=0.003,
        gamma=0.98,
        gae_lambda=0.8,
        seed=0,
        device="cpu",
    )
    model.learn(60_000)
    assert evaluate_policy(model, envs, n_eval_episodes=64)[0] > 400


@pytest.mark.parametrize(
    ("package", "extra"), [("stable_baselines3", "sb3"), ("pettingzoo", "pettingzoo")]
)
def test_a_missing_extra_names_its_install_command(package, extra):
    code = f"""
        import sys
        sys.modules[{package!r}] = None
        try:
            import puffer.adapters.{extra}
        except ImportError as error:
            print(error)
    """
    assert f"pip install 'puffer-runtime[{extra}]'" in python(code)
