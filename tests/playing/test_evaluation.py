import json
import shutil
from pathlib import Path

import pytest
from support import (
    KEEP_ALL,
    PROBE,
    SMALL,
    checkpoints_of,
    cli,
    rewind,
    spawn,
    trained,
    weights_of,
)

import puffer


@pytest.mark.parametrize(
    ("fault", "what"), [("nan_obs", "an observation"), ("nan_reward", "a reward")]
)
def test_a_nan_is_named(fault, what):
    puffer.train(PROBE, SMALL | {"env.terminate_at": 3})
    with pytest.raises(RuntimeError, match=f"env probe emitted NaN or infinity in {what} in eval"):
        puffer.evaluate(settings={"env.fault": fault})


@pytest.mark.slow
def test_an_endless_episode_shows_progress_and_the_way_out():
    puffer.train(PROBE, SMALL)
    with spawn("eval", "--episodes=2", "--env.max-steps=2e9") as process:
        line = process.stderr.readline()
        process.kill()
    assert "episodes ended: 0, after" in line and "env.max_steps" in line
    assert puffer.evaluate(settings={"env.max_steps": 7})["episode_length"] == 7


def test_a_checkpoint_plays_and_loads_as_the_policy_of_its_epoch():
    puffer.train("cartpole", SMALL | KEEP_ALL | {"env.gravity": 3}, run_dir="run")
    shutil.copy(checkpoints_of("run")[3], "copied.safetensors")
    results = [puffer.evaluate(path) for path in (checkpoints_of("run")[3], "copied.safetensors")]
    frozen = {"load_model_path": "copied.safetensors", "train.learning_rate": 0}
    loaded = trained("cartpole", SMALL | frozen)
    rewind("run", 3)
    puffer.train(None, {"train.total_timesteps": 1}, resume="run")
    assert results == [puffer.evaluate("run")] * 2 and loaded == weights_of("run")


@pytest.mark.parametrize("env", ["squared", "gym:CartPole-v1"])
def test_weights_outside_their_run_know_their_env(env):
    puffer.train(env, SMALL | {"env.max_steps": 4}, run_dir="run")
    puffer.train("pendulum", SMALL, run_dir="other")
    for place in ("alone.safetensors", "other/guest.safetensors"):
        shutil.copy("run/policy.safetensors", place)
        named = env if env.startswith("gym:") else None
        assert puffer.evaluate(place, episodes=16, env=named) == puffer.evaluate("run", episodes=16)


def test_weights_that_cannot_know_their_env_ask_for_it():
    puffer.train(PROBE, SMALL | {"env.terminate_at": 5}, run_dir="run")
    shutil.copy("run/policy.safetensors", "own.safetensors")
    refusal = cli("eval", "own.safetensors")
    assert refusal.returncode == 2 and "--env" in refusal.stderr
    played = cli("eval", "own.safetensors", f"--env={PROBE}", "--json")
    assert json.loads(played.stdout)["episode_length"] == 5


def test_damaged_weights_are_refused():
    puffer.train("cartpole", SMALL, run_dir="run")
    policy = Path("run/policy.safetensors")
    policy.write_bytes(policy.read_bytes()[:-300] + bytes(8) + policy.read_bytes()[-292:])
    for use in (puffer.evaluate, puffer.load_policy):
        with pytest.raises(ValueError, match="is damaged"):
            use("run")
