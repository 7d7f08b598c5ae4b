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
    puffer.train(DIAL, {"raylib": raylib, "train.gamma": 0, "train.total_timesteps": 100_000})
    result = puffer.evaluate(episodes=100)
    assert result["episodes"] == 100 and 4 < result["score"] <= 5


ECHO, LEVER, LAMP = (ENVS / "pufferlib" / name for name in ("echo.h", "lever", "lamp"))


def test_a_header_in_cxx_gets_its_index_lists_and_their_defaults():
    with puffer.make(ECHO, num_envs=70, seed=5, sizes="7, 8,9") as envs:
        assert envs.reset()[0].tolist() == [[i, 7, 3, 9, 4, 256, 0] for i in range(70)]


@pytest.mark.parametrize("together", [1, 2])
def test_a_mean_of_several_episodes_is_not_given_as_the_score_of_each(together):
    shutil.copytree(LAMP.parent, "lib")
    header = Path("lib/lamp/lamp.h")
    header.write_text(
        header.read_text().replace("log.n += ", f"log.n += {together - 1}, env->log.n += ")
    )
    puffer.train("lib/lamp", {"env.seats": 1, "train.total_timesteps": 20_000})
    result = puffer.evaluate(episodes=16)
    assert result["score"] == pytest.approx(1 / together, abs=0.2)
    assert ("scores" in result) == ("score_std" in result) == (together == 1)


def test_one_call_makes_all_the_envs_of_a_batch():
    with puffer.make(LAMP, num_envs=200, seats=1) as envs:
        for seed in (0, 1):
            obs, info = envs.reset(seed=seed)
            assert obs.tolist() == [[i, 200] for i in range(200)]
        assert info["action_mask"].tolist() == [[1, 1, 0]] * 200
    settings = {"env.seats": 1, "train.total_timesteps": 200_000, "train.normalize_obs": True}
    assert puffer.train(LAMP / "binding.c", settings)["env/score"] > 0.95
    with pytest.raises(ValueError, match=r"needs the setting env\.seats"):
        puffer.make(LAMP)


@pytest.fixture
def checkout(raylib):
    """With PufferLib's own headers, and a demo, none of which may be compiled."""
    shutil.copytree(LEVER, "lib/ocean/lever")
    Path(raylib).rename("lib/raylib-5.5_linux")
    ini = Path("lib/ocean/lever/lever.ini")
    files = {
        "ocean/env_binding.h": "#error theirs",
        "ocean/lever/lever.c": '#include "lever.h"\nint main() {}',
        "ocean/lever/lever.h": '#include "raylib.h"\n#include "far.h"\n'
        + (LEVER / "lever.h").read_text(),
        "vendor/far.h": "",
        "config/default.ini": "[base]\nenv_name = None\n[train]\ngamma = 0\n"
        "novelty = 1\nhorizon = 9",
        "config/lever.ini": "[base]\nenv_name = lever\n[vec]\ntotal_agents = 64\n"
        "[policy]\nnum_layers = 1\n"
        f"[train]\nhorizon = 8\nminibatch_size = 128\ntotal_timesteps = 20000\n{ini.read_text()}",
    }
    ini.unlink()
    for name, text in files.items():
        Path("lib", name).parent.mkdir(exist_ok=True)
        Path("lib", name).write_text(text)


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(
    "given", ["lib/ocean/lever", "lib/ocean/lever/lever.h", "lib/config/lever.ini", None]
)
def test_any_part_of_a_checkout_finds_the_rest(given):
    puffer.train(given, config=None if given else "lib/config/lever.ini", run_dir="run")
    saved = Path("run/config.ini").read_text()
    assert all(line in saved for line in ("gamma = 0.0", "horizon = 8", "advantages = true"))
    for folder in ("ocean", "vendor", "config"):
        shutil.rmtree(f"lib/{folder}")
    assert puffer.evaluate("run")["score"] > 0.95


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"obs_size": "none"}, r"state them: env\.obs_size"), ({"obs_size": 2}, "writes past")],
)
def test_a_binding_of_the_oldest_style_needs_its_true_spaces(settings, message):
    with pytest.raises(ValueError, match=message):
        puffer.make(LEVER, **settings)


@pytest.mark.parametrize(
    ("source", "hook"),
    [
        (LEVER / "binding.c", "MY_SHARED"),
        (LAMP / "binding.c", "MY_VEC_STEP"),
        (LAMP / "binding.c", "MY_USES_TAGS"),
        (Path(FLOCK), "MY_VEC_CLOSE"),
        (Path(FLOCK), "PUF_BACKEND PUF_GPU"),
    ],
)
def test_a_hook_that_is_not_honoured_is_an_error(source, hook):
    copy = shutil.copytree(source.parent, Path("env")) / source.name
    copy.write_text(f"#define {hook}\n{source.read_text()}")
    with pytest.raises(ValueError, match=f"{hook.split()[0]}.* honoured"):
        puffer.make(copy)


def test_a_missing_raylib_is_the_first_line(monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", "nowhere")
    Path("drawn.h").write_text(Path(FLOCK).read_text() + "Color color;")
    assert "raylib was not found" in cli("train", "drawn.h").stderr.partition("\n")[0]


def test_a_broken_env_is_an_error_though_one_of_ours_has_its_name():
    for folder in ("config", "ocean/cartpole"):
        Path(folder).mkdir(parents=True)
    Path("config/cartpole.ini").write_text("[base]\nenv_name = cartpole\n")
    Path("ocean/cartpole/cartpole.h").write_text(Path(FLOCK).read_text() + "int oops = ;")
    with pytest.raises(ValueError, match=r"(?s)cannot compile.*oops"):
        puffer.train(config="config/cartpole.ini")


@pytest.mark.parametrize(("kind", "seen"), [("bf16", -1), ("uint16_t", 0xBF80)])
def test_observations_in_bf16_are_read_as_numbers(kind, seen):
    source = Path(DIAL).read_text().replace('#include "raylib.h"', "#define IsKeyDown(key) 0")
    source = source.replace("(float)(rand_r(&env->rng) % 3 - 1) / 2", "f32_to_bf16(-1)")
    types = f"#include <stdint.h>\ntypedef uint16_t bf16;\ntypedef {kind} obs_t;"
    Path("half.h").write_text(source.replace("typedef float obs_t;", types))
    assert puffer.make("half.h").reset()[0].item() == seen
