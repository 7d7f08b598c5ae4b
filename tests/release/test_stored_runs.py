"""What releases stored must open for good. freeze.py wrote it; never write it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from safetensors.numpy import load_file
from support import ROOT, rows_of

import puffer

every_run = pytest.mark.parametrize(
    "run", ["tasks", "fixed_lag", "box", "lstm", "conv", "gym", "own"]
)


@pytest.fixture(autouse=True)
def format_1(in_empty_folder):
    shutil.copytree(ROOT / "tests/data/format-1", ".", dirs_exist_ok=True)


def facts_of(run):
    with safetensors.safe_open(f"{run}.expected", "np") as file:
        return json.loads(file.metadata()["facts"])


@every_run
def test_the_policy_gives_its_recorded_outputs(run):
    policy, state, expected = puffer.load_policy(run), None, load_file(f"{run}.expected")
    for obs in expected["obs"]:
        outputs, values, state = policy(torch.tensor(obs), state)
    np.testing.assert_allclose(outputs.detach(), expected["outputs"], atol=1e-5)
    np.testing.assert_allclose(values.detach(), expected["values"], atol=1e-5)


@every_run
def test_evaluation_gives_its_recorded_result(run):
    expected, result = facts_of(run)["evaluation"], puffer.evaluate(run, episodes=64)
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-3)


@every_run
def test_a_resume_goes_where_the_release_went(run, caplog):
    history, expected = rows_of(f"{run}/metrics.jsonl"), facts_of(run)["resumed"]
    budget = {"train.total_timesteps": history[-1]["agent_steps"] + 200}
    summary = puffer.train(None, budget, resume=run)
    assert rows_of(f"{run}/metrics.jsonl")[: len(history)] == history
    assert ("restart" in caplog.text) == (run == "gym") and "dropped" not in caplog.text
    for key in expected:
        if key.startswith(("agent_steps", "epoch", "episodes", "env/", "tasks/")):
            assert summary[key] == pytest.approx(expected[key], rel=1e-3), key
    recorded = load_file(f"{run}.expected")
    for name, array in load_file(f"{run}/policy.safetensors").items():
        np.testing.assert_allclose(array, recorded[f"resumed/{name}"], atol=5e-5, err_msg=name)


def test_a_trained_run_keeps_its_skill(caplog):
    assert puffer.evaluate("cartpole")["score"] > 100
    summary = puffer.train(None, {"train.total_timesteps": 102_400}, resume="cartpole")
    assert summary["epoch"] == 200 and summary["env/score"] > 100 and not caplog.text


def test_a_snapshot_goes_on_as_it_did():
    with puffer.make("cartpole", 3) as envs:
        envs.restore(Path("cartpole.snapshot").read_bytes())
        np.testing.assert_allclose(envs.step([1, 0, 1])[0], np.load("cartpole.next.npy"), atol=1e-6)
