"""Writes the tiny runs that later versions must open, and what this version does with them.

usage: python freeze.py FOLDER RUN...     Run it with a release. The runs record FOLDER's path.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

import puffer

TESTS = Path(__file__).resolve().parents[1]

# A minibatch is the whole rollout, so that no later way of shuffling changes an update.
TINY = {
    "vec.total_agents": 16,
    "vec.num_threads": 1,
    "policy.hidden_size": 8,
    "policy.num_layers": 1,
    "train.horizon": 8,
    "train.minibatch_size": 10**6,
    "train.replay_ratio": 2,
    "train.anneal_lr": False,
    "train.optimizer": "adam",
    "train.eps": 1e-4,
    "train.total_timesteps": 1536,
}
SELF_PLAY = {"selfplay.enabled": True, "selfplay.snapshot_interval": 400, "selfplay.pool_share": 1}
SAC = {
    **{key: TINY[key] for key in ("vec.num_threads", "policy.hidden_size", "policy.num_layers")},
    **{"train.algorithm": "sac", "train.total_timesteps": 256, "vec.total_agents": 4},
    **{"sac.batch_size": 16, "sac.learning_starts": 64},
}
SHORT_SWINGS = {"env.max_steps": 20}
SMALL_SETS = {"policy.set_size": 4, "vec.total_agents": 4, "train.total_timesteps": 384}
PANEL = SMALL_SETS | {"policy.set_slots": 3}
RUNS = {
    "tasks": (
        "./chores.c",
        {
            "trace_episodes": True,
            "tasks.min_episodes": 2,
            "tasks.filtered.source": "seeds:0..39",
            "tasks.filtered.easy_threshold": 0.9,
            "tasks.filtered.env.even": 1,
            "tasks.file.source": "file:levels/*.txt",
            "tasks.live.source": "python:frozen_source:tasks",
            "env.size": 4,
        },
    ),
    "fixed_lag": (
        "memory",
        {"collector.mode": "fixed_lag", "policy.network": "mingru", "train.optimizer": "muon"},
    ),
    "box": (
        "pendulum",
        {"train.normalize_obs": True, "train.normalize_rewards": True, "env.max_steps": 20},
    ),
    "lstm": ("memory", {"policy.network": "lstm", "policy.num_layers": 2}),
    "conv": ("squared", {"policy.network": "puffer.networks:SmallConv", "env.size": 5}),
    "gym": ("gym:CartPole-v1", {}),
    "own": ("./masked_quiz.c", {"env.dims": 2, "env.agents": 2, "env.idle": 0.2}),
    "pool": ("pong", SELF_PLAY | {"env.players": 2, "env.max_steps": 12}),
    "turns": ("leduc", SELF_PLAY | {"collector.mode": "fixed_lag", "policy.network": "lstm"}),
    "best": ("cartpole", {"eval.interval": 512, "eval.episodes": 16, "eval.env.gravity": 5}),
    "schedule": ("cartpole", {"schedule.env.gravity": "2..20"}),
    "scaling": ("./boiler.c", {"env.max_steps": 20}),
    "convolution": (
        "squared",
        {"policy.encoder": "conv", "policy.conv_channels": 4, "env.size": 5},
    ),
    "large_picture": (
        "squared",
        {"policy.encoder": "conv", "policy.conv_channels": 1, "env.size": 17}
        | {"train.normalize_obs": False},
    ),
    "embedding": ("squared", {"policy.encoder": "embedding", "env.size": 5}),
    "critic": ("pendulum", {"policy.critic_only_inputs": 1, "env.max_steps": 20}),
    "level_file": ("sokoban", {"env.levels": "one.xsb", "env.max_steps": 9}),
    "pettingzoo": ("pettingzoo:pettingzoo.classic.rps_v2", {"env.max_cycles": 3}),
    "recipe": ("./rover", {"build.libraries": "none", "build.sources": "rover/map.cpp, gain.c"}),
    "sac": ("pendulum", SAC | SHORT_SWINGS),
    "sac_recording": ("pendulum", SAC | SHORT_SWINGS | {"train.imitate": "swings.npz"}),
    "hindsight": ("python:frozen_envs:reach", SAC),
    "taught": ("python:frozen_envs:strong_panel", PANEL | {"train.imitate": "expert"}),
    "past_teacher": ("./maze", {"train.imitate": "expert", "train.total_timesteps": 6144}),
    "recording": ("pendulum", SHORT_SWINGS | {"train.imitate": "swings.npz"}),
    "teams": ("./chase", SELF_PLAY | {"policy.set_size": 4, "env.max_steps": 12}),
    "sets": ("./ghosts", SMALL_SETS | {"env.max_steps": 20, "train.exploration": 0}),
    "exploring": ("mountaincar", {"env.max_steps": 20}),
    "bfloat16": ("cartpole", {"train.precision": "bfloat16", "policy.num_layers": 2}),
    "parts": ("python:frozen_envs:Panel", PANEL | {"env.gain": 2.0, "env.label": "left"}),
    "warm": ("pendulum", SHORT_SWINGS | {"load_model_path": "recording"}),
    "stopped": ("cartpole", {"eval.interval": 512, "eval.episodes": 16, "train.anneal_lr": True}),
}
TEMPLATES = {"maze": [], "chase": ["--kind=teams"], "ghosts": ["--kind=arena"]}
TEAMS = {"teams": ["hunter", "hiders"]}
SIGNALLED_AT = {"stopped": 768}
LIVE_SOURCE = """\
def tasks():
    while True:
        yield from (7, "abc")
"""


def outputs_of(run, team=None):
    """Over three steps, so that recurrent state counts."""
    policy, state, rng = puffer.load_policy(run, team=team), None, np.random.default_rng(0)
    import torch

    obs = rng.uniform(0, 2, (3, 4, *policy.architecture.obs_shape)).astype(np.float32)
    for each in obs:
        outputs, values, state = policy(torch.tensor(each), state)
    arrays = {"obs": obs, "outputs": outputs.detach().numpy(), "values": values.detach().numpy()}
    return {f"{team}/{key}" if team else key: array for key, array in arrays.items()}


def freeze(name, env, settings):
    def signal_in_time(log):
        if log["agent_steps"] == SIGNALLED_AT[name]:
            signal.raise_signal(signal.SIGINT)

    settings = settings if "train.algorithm" in settings else TINY | settings
    callback = signal_in_time if name in SIGNALLED_AT else None
    with contextlib.suppress(KeyboardInterrupt):
        puffer.train(env, settings, run_dir=name, callback=callback)
    summary = json.loads(Path(name, "summary.json").read_text())
    arrays = {k: v for team in TEAMS.get(name, [None]) for k, v in outputs_of(name, team).items()}
    evaluation = puffer.evaluate(name, episodes=64)
    shutil.copytree(name, "longer")
    longer = puffer.train(
        None, {"train.total_timesteps": summary["agent_steps"] + 200}, resume="longer"
    )
    shutil.rmtree("longer")
    Path(name, "checkpoints", "000000000.safetensors").unlink()
    Path(name, ".lock").unlink()
    facts = json.dumps({"evaluation": evaluation, "resumed": longer})
    safetensors.numpy.save_file(arrays, f"{name}.expected", {"facts": facts})


def freeze_sweep():
    flags = [f"--{key}={value}" for key, value in TINY.items()]
    command = ["puffer", "sweep", "cartpole", "--sweep-dir=sweep", "--sweep.max-runs=2", *flags]
    subprocess.run(command, check=True)
    for path in [*Path("sweep").rglob(".lock"), *Path("sweep").rglob("000000000.safetensors")]:
        path.unlink()


def freeze_snapshot(env):
    with puffer.make(env, 3, seed=5) as envs:
        envs.reset()
        envs.step(np.resize([0, 1, 1], envs.num_agents))
        Path(f"{env}.snapshot").write_bytes(envs.snapshot())
        np.save(f"{env}.next.npy", envs.step(np.resize([1, 0, 1], envs.num_agents))[0])


def record_swings():
    steps = []
    with puffer.make("pendulum", 1, max_steps=20) as envs:
        obs = envs.reset()[0]
        for step in range(60):
            seen, action = obs[0].copy(), np.sign(obs[:, 2:])
            obs, rewards = envs.step(action)[:2]
            steps.append((seen, action[0], rewards[0], False, step % 20 == 0))
    names = "observations", "actions", "rewards", "terminations", "episode_starts"
    np.savez("swings.npz", **dict(zip(names, zip(*steps, strict=True), strict=True)))


def main(folder, *names):
    Path(folder, "levels").mkdir(parents=True)
    os.chdir(folder)
    sources = ("chores.c", "quiz.c", "masked_quiz.c", "gauntlet/boiler.c")
    copies = [shutil.copy(TESTS / "envs" / name, ".") for name in sources]
    shutil.copytree(TESTS / "envs/rover", "rover")
    Path("gain.c").write_text("float gain(void) { return 2; }\n")
    Path("levels/three.txt").write_text("a\nbb\nccc\n")
    Path("one.xsb").write_text("######\n#@ $.#\n######\n")
    Path("frozen_source.py").write_text(LIVE_SOURCE)
    shutil.copy(TESTS / "data/format-2/frozen_envs.py", ".")
    record_swings()
    for name, options in TEMPLATES.items():
        subprocess.run(["puffer", "new", name, *options], check=True)
    for name in names:
        freeze(name, *RUNS[name])
    for source in ("rover", *TEMPLATES):
        shutil.rmtree(source)
    for source in (*copies, "gain.c"):  # each run has its own copy
        Path(source).unlink()
    freeze_sweep()
    for env in ("cartpole", "connect4"):
        freeze_snapshot(env)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    main(*sys.argv[1:])
