"""Any two features work together, or are refused by name before any work.

A seeded draw of the pairs runs. With PAIRS=all in the environment, all do.
"""

import itertools
import multiprocessing
import os
import random
import signal
from pathlib import Path

import blend
import numpy as np
import pytest
from support import ENVS, run, trained, weights_of

import puffer
from puffer._core import bindings
from puffer.cli import export
from puffer.envs.cpu import current_isa
from puffer.errors import BadInput

DRAWN = 24
TEAMS = {"env.teams": True, "policy.sharing": "team"}
FEATURES = {
    "algorithm": {
        "sac": {"train.algorithm": "sac", "sac.batch_size": 16, "sac.updates_per_step": 0.05}
    },
    "precision": {"bfloat16": {"train.precision": "bfloat16", "policy.hidden_size": 32}},
    "network": {
        "lstm": {"policy.network": "lstm"},
        "mingru": {"policy.network": "mingru"},
        "policy.network": {"policy.network": "blend:Plain"},
    },
    "backend": {"torch": {"train.backend": "torch"}},
    "parts": {"parts": {"env.parts": True}},
    "teams": {
        "team": TEAMS,
        "selfplay": {"env.teams": True, "selfplay.enabled": True, "policy.sharing": "all"},
        "team, selfplay": TEAMS | {"selfplay.enabled": True},
    },
    "tasks": {"task": {"tasks.a.source": "seeds:0..99", "tasks.a.easy_threshold": 0.9}},
    "mode": {mode: {"collector.mode": mode} for mode in ("fixed_lag", "window")},
    "imitation": {
        "expert": {"train.imitate": "expert"},
        "recording": {"train.imitate": "shown.npz"},
    },
    "evaluation": {"eval": {"eval.interval": 256, "eval.episodes": 8, "train.stop_score": 1}},
    "env": {
        "Python": {"base.env": "python:blend:make", "env.vectorizer": "sync"},
        "workers": {"base.env": "python:blend:make", "env.vectorizer": "workers"},
    },
}
# What is refused, and words that say so.
REFUSED = {
    ("sac", "lstm"): "sac cannot train a recurrent",
    ("sac", "mingru"): "sac cannot train a recurrent",
    ("sac", "team"): "sac cannot train a policy for each team",
    ("sac", "selfplay"): "sac cannot train by self-play",
    ("sac", "team, selfplay"): "sac cannot train by self-play",
    ("bfloat16", "policy.network"): "with policy.network = .*, train.precision must be",
    ("bfloat16", "torch"): "with train.backend = torch, train.precision must be",
    ("team", "recording"): "a recording cannot teach policy.sharing = team",
    ("team, selfplay", "recording"): "a recording cannot teach policy.sharing = team",
    ("task", "Python"): "task sets .* need a C env",
    ("task", "workers"): "task sets .* need a C env",
}
BASE = {
    "base.env": str(ENVS / "blend.c"),
    "vec.total_agents": 16,
    "train.horizon": 8,
    "vec.num_threads": 2,
}
BASE |= {"policy.hidden_size": 16, "train.total_timesteps": 1024, "checkpoint_interval": 2}

SETTINGS = {name: own for group in FEATURES.values() for name, own in group.items()}
PAIRS = [
    pair
    for a, b in itertools.combinations(FEATURES.values(), 2)
    for pair in itertools.product(a, b)
]
CHOSEN = PAIRS if os.environ.get("PAIRS") == "all" else random.Random(0).sample(PAIRS, DRAWN)


def record(settings):
    own = {key: settings.get(f"env.{key}", False) for key in ("parts", "teams")}
    with puffer.make(settings["base.env"], 16, **own) as envs:
        obs, _ = envs.reset()
        rows = (
            np.hstack([x.reshape(len(x), -1) for x in obs.values()])
            if isinstance(obs, dict)
            else obs.copy()
        )
    flags = np.arange(len(rows)) % 4
    outcomes = {"rewards": -flags, "terminations": flags == 3, "episode_starts": flags == 0}
    np.savez("shown.npz", observations=rows, actions=np.zeros((len(rows), 1)), **outcomes)


@pytest.mark.parametrize("pair", CHOSEN, ids=" with ".join)
def test_a_pair_trains_survives_a_kill_evaluates_and_exports(pair):
    settings = BASE | SETTINGS[pair[0]] | SETTINGS[pair[1]]
    if "bfloat16" in pair and not bindings.bfloat16_on(current_isa()):
        pytest.skip("this CPU has no bfloat16")
    if "recording" in pair:
        record(settings)
    if pair in REFUSED:
        with pytest.raises(BadInput, match=REFUSED[pair]):
            puffer.train(None, settings, run_dir="run")
        assert not Path("run").exists()
        return

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["puffer.training.session", "puffer.learning.autograd"])
    child = context.Process(target=blend.train_until_killed, args=(Path.cwd(), None, settings, 3))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert puffer.train(resume="run")["stop_reason"] == "total_timesteps"
    if not {"window", "Python", "workers"} & set(pair):
        assert weights_of("run") == trained(None, settings, run_dir="whole")

    score = puffer.evaluate("run", episodes=16)["score"]
    assert -10 < score < 0
    arguments = [
        "run",
        "--out=policy.h",
        *["--team=1"] * (settings.get("policy.sharing") == "team"),
    ]
    if "policy.network" in pair:
        with pytest.raises(BadInput, match="runs only in torch: export it with --format=onnx"):
            export.export_command(arguments)
        return
    assert export.export_command(arguments) == 0
    Path("main.c").write_text('#include "policy.h"\nint main(void) { return !policy_self_test(); }')
    assert run(["cc", "main.c", "-lm"]).returncode == run(["./a.out"]).returncode == 0
