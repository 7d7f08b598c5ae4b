"""What releases stored must open for good. freeze.py wrote it; never write it again."""

import json
import shutil

import numpy as np
import pytest
import safetensors
import torch
from safetensors.numpy import load_file
from support import ROOT, cli, rows_of

import puffer

DATA = ROOT / "tests/data"
RESTARTING = ("gym", "pettingzoo", "recipe")  # their envs have no saved state


def unpack(release):
    shutil.copytree(DATA / release, ".", dirs_exist_ok=True)


@pytest.fixture(params=sorted(DATA.glob("format-*/*.expected")), ids=lambda path: path.stem)
def run(request):
    unpack(request.param.parent)
    return request.param.stem


def facts_of(run):
    with safetensors.safe_open(f"{run}.expected", "np") as file:
        return json.loads(file.metadata()["facts"])


def test_the_policy_gives_its_recorded_outputs(run):
    policy, state, expected = puffer.load_policy(run), None, load_file(f"{run}.expected")
    for obs in expected["obs"]:
        outputs, values, state = policy(torch.tensor(obs), state)
    np.testing.assert_allclose(outputs.detach(), expected["outputs"], atol=1e-5)
    np.testing.assert_allclose(values.detach(), expected["values"], atol=1e-5)


def test_evaluation_gives_its_recorded_result(run):
    expected, result = facts_of(run)["evaluation"], puffer.evaluate(run, episodes=64)
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_a_resume_goes_where_the_release_went(run, caplog):
    history, expected = rows_of(f"{run}/metrics.jsonl"), facts_of(run)["resumed"]
    budget = {"train.total_timesteps": history[-1]["agent_steps"] + 200}
    summary = puffer.train(None, budget, resume=run)
    assert rows_of(f"{run}/metrics.jsonl")[: len(history)] == history
    assert ("restart" in caplog.text) == (run in RESTARTING) and "dropped" not in caplog.text
    for key in expected:
        if key.startswith(("agent_steps", "epoch", "episodes", "env/", "tasks/")):
            assert summary[key] == pytest.approx(expected[key], rel=1e-3), key
    recorded = load_file(f"{run}.expected")
    for name, array in load_file(f"{run}/policy.safetensors").items():
        np.testing.assert_allclose(array, recorded[f"resumed/{name}"], atol=5e-5, err_msg=name)


def test_a_trained_run_keeps_its_skill(caplog):
    unpack("format-1")
    assert puffer.evaluate("cartpole")["score"] > 100
    summary = puffer.train(None, {"train.total_timesteps": 102_400}, resume="cartpole")
    assert summary["epoch"] == 200 and summary["env/score"] > 100 and not caplog.text


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("format-*/*.snapshot")), ids=lambda path: path.stem
)
def test_a_snapshot_goes_on_as_it_did(path):
    with puffer.make(path.stem, 3) as envs:
        envs.restore(path.read_bytes())
        obs = envs.step(np.resize([1, 0, 1], envs.num_agents))[0]
    np.testing.assert_allclose(obs, np.load(path.with_suffix(".next.npy")), atol=1e-6)


def test_a_sweep_goes_on():
    unpack("format-1-added-keys")
    result = cli("sweep", "--config=sweep/best.ini", "--sweep-dir=sweep", "--sweep.max-runs=3")
    assert result.returncode == 0 and result.stdout.startswith("trial 2 "), result.stderr
    assert puffer.evaluate("sweep/trials/0001/run")["score"] > 10
