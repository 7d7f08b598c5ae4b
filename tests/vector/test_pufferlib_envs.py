"""Envs in PufferLib 5.0's style, unchanged."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import ENVS, cli, record

import puffer

FLOCK, DIAL = (str(ENVS / "pufferlib" / name) for name in ("flock.h", "dial.h"))


def test_patched_observations_masks_rewards_and_logs_arrive():
    rng, flags, earned = np.random.default_rng(0), 0, 0
    with puffer.make(FLOCK, num_envs=37) as envs:
        envs.reset()
        assert envs.num_agents == 111 and envs.log() == {}
        for _ in range(50):
            obs, rewards, terminated, truncated, info = envs.step(rng.integers(2, size=111))
            assert obs.dtype == np.uint8 and np.all(obs.reshape(111, 2, 7).sum(axis=2) == 1)
            assert np.array_equal(info["action_mask"].view(np.uint8), 1 - obs[:, [0, 6]])
            assert set(rewards[terminated]) <= {0, 1} and not (
                rewards[~terminated].any() or truncated.any()
            )
            flags, earned = flags + terminated.sum(), earned + rewards.sum()
        log = envs.log()
        with pytest.raises(ValueError, match="no snapshots"):
            envs.snapshot()
    assert (log["n"], log["first_cell"], log["score"]) == (
        flags,
        3,
        pytest.approx(10 * earned / flags),
    )
    assert "episode_return" not in log


def test_its_rng_is_seeded_for_each_env():
    expected = record(FLOCK, num_envs=50, num_threads=1)
    assert (
        record(FLOCK, num_envs=50, num_threads=3) == expected != record(FLOCK, num_envs=50, seed=1)
    )


def test_it_trains_fused_says_its_limits_once_and_resumes():
    result = cli("train", FLOCK, "--train.collector=fused", "--run-dir=run")
    assert result.returncode == 0 and result.stderr.count("no truncation") == 1
    assert json.loads(cli("eval", "run", "--json").stdout)["perf"] > 0.95
    resumed = cli("train", "--resume=run", "--train.total-timesteps=210000")
    assert resumed.returncode == 0 and "state cannot be saved: episodes restart" in resumed.stderr


def test_its_ini_finds_it_and_it_passes_the_check():
    summary = puffer.train(None, {"train.total_timesteps": 1}, config=FLOCK.replace(".h", ".ini"))
    assert summary["agent_steps"] == 96 * 16
    assert cli("check", FLOCK).returncode == 0


def test_a_missing_key_is_named():
    shutil.copy(FLOCK, "flock.h")
    with pytest.raises(ValueError, match=r"needs the setting env\.motto"):
        puffer.make("flock.h", num_agents=2)


@pytest.fixture
def raylib(monkeypatch):
    """A stand-in with the one function that the env calls."""
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", "ray lib/lib")
    Path("ray lib/include").mkdir(parents=True)
    Path("ray lib/lib").mkdir()
    Path("ray lib/include/raylib.h").write_text(
        "#pragma once\nenum { KEY_SPACE };\nint IsKeyDown(int);\n"
    )
    Path("keys.c").write_text("int IsKeyDown(int key) { return key; }")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "keys.c", "-o", "ray lib/lib/libraylib.so"], check=True
    )
    return "ray lib"


def test_raylib_is_asked_for_then_used_and_remembered_by_the_run(raylib):
    missing = cli("train", DIAL)
    assert missing.returncode == 2 and "--raylib=DIR" in missing.stderr
    settings = {
        "raylib": raylib,
        "train.gamma": 0,
        "train.ent_coef": 0,
        "train.total_timesteps": 400_000,
    }
    puffer.train(DIAL, settings | {"train.learning_rate": 0.02})
    result = puffer.evaluate(episodes=100)
    assert result["episodes"] == 100 and 4 < result["score"] <= 5
