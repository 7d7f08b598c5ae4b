import dataclasses
import json
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    MASKED_QUIZ,
    PROBE,
    QUIZ,
    SMALL,
    checkpoints_of,
    epochs,
    python,
    rows_of,
    trained,
    weights_of,
)

import puffer
from puffer.config.schema import TrainSettings


@pytest.fixture(params=["native", "torch"])
def backend(request):
    return SMALL | {"train.backend": request.param}


def test_a_budget_below_one_rollout_trains_on_a_whole_one(backend):
    summary = puffer.train(
        "cartpole", backend | {"train.total_timesteps": 1, "train.minibatch_size": 10**9}
    )
    assert (summary["agent_steps"], summary["epoch"], summary["stop_reason"]) == (
        256,
        1,
        "total_timesteps",
    )
    assert summary["loss/grad_norm"] > 0 and summary["backend"] == backend["train.backend"]
    assert json.loads(Path(summary["run_dir"], "summary.json").read_text()) == summary


def test_a_minibatch_of_one_makes_no_nan(backend):
    tiny = {
        "vec.total_agents": 1,
        "train.horizon": 1,
        "train.minibatch_size": 1,
        "train.total_timesteps": 40,
    }
    assert puffer.train("cartpole", backend | tiny)["epoch"] == 40


def test_inactive_rows_are_not_counted(backend):
    summary = puffer.train(QUIZ, backend | {"env.idle": 0.5})
    assert summary["agent_steps"] / summary["epoch"] == pytest.approx(128, abs=10)


@pytest.mark.parametrize("network", ["mlp", "lstm"])
def test_torch_training_repeats_and_leaves_torchs_stream_alone(network):
    settings = SMALL | {"train.backend": "torch", "policy.network": network}
    stream = torch.get_rng_state()
    assert trained("cartpole", settings) == trained("cartpole", settings)
    assert torch.equal(stream, torch.get_rng_state()) and torch.get_num_threads() == 1


CHANGES = {
    "total_timesteps": 1024,
    "stop_score": 0,
    "horizon": 4,
    "minibatch_size": 64,
    "replay_ratio": 1.5,
    "optimizer": "muon",
    "learning_rate": 0.1,
    "anneal_lr": False,
    "min_lr_ratio": 0.5,
    "momentum": 0.5,
    "beta2": 0.5,
    "eps": 0.01,
    "max_grad_norm": 0.01,
    "gamma": 0.5,
    "gae_lambda": 0.5,
    "clip_coef": 1e-4,
    "target_kl": 0,
    "vf_coef": 3,
    "vf_clip_coef": 1e-4,
    "ent_coef": 0.5,
    "anneal_ent_coef": False,
    "min_ent_coef_ratio": 0.5,
    "normalize_advantages": False,
    "normalize_obs": True,
    "normalize_rewards": True,
    "exploration": 1,
    "max_kl": 1e-9,
    "reward_scale": 0.5,
    "reward_clip": 0.01,
}


def test_every_training_setting_changes_the_run(backend):
    placement = {"precision", "backend", "collector", "device", "acting_device", "torch_threads"}
    assert {field.name for field in dataclasses.fields(TrainSettings)} == {
        *CHANGES,
        *placement,
        *(
            "algorithm",
            "minutes",
            "revisions",
            "judge",
            "losses",
            "cuda_graphs",
            "warm_start_kl",
            "simulations",
            "imitate",
            "imitate_share",
            "imitate_coef",
            "obey_masks",
            "steer_boxes",
        ),  # these have their own tests
    }
    settings = backend | {"train.anneal_ent_coef": True, "env.max_steps": 4}
    settings |= {"train.normalize_rewards": False}
    control = trained("cartpole", settings)
    changes = {f"train.{k}": v for k, v in CHANGES.items()} | {
        "policy.num_layers": 3,
        "env.gravity": 1,
    }
    for key, value in changes.items():
        assert trained("cartpole", settings | {key: value}) != control, key


def test_rewards_are_not_clipped_unless_asked(backend):
    bandit = {"env.first_arm": 10, "env.second_arm": 2, "env.terminate_at": 1}
    settings = backend | bandit | {"train.total_timesteps": 10_000, "train.learning_rate": 0.02}
    assert puffer.train(PROBE, settings)["env/score"] > 9.5
    assert 2 <= puffer.train(PROBE, settings | {"train.reward_clip": 1})["env/score"] < 8


QUIZZES = {
    "multi-discrete bytes": (QUIZ, {"env.dims": 2, "env.bytes": True}),
    "gaussian": (QUIZ, {"env.continuous": True, "env.dims": 2, "train.ent_coef": 0}),
    "masked and idle": (MASKED_QUIZ, {"env.agents": 2, "env.idle": 0.3}),
    "far from zero": (
        QUIZ,
        {"env.obs_offset": 1000, "train.normalize_obs": True, "train.normalize_rewards": True},
    ),
    "adam": (QUIZ, {"train.optimizer": "adam"}),
}


@pytest.mark.parametrize(("env", "settings"), QUIZZES.values(), ids=QUIZZES)
def test_every_head_learns(backend, env, settings):
    learning = {"train.total_timesteps": 30_000, "train.learning_rate": 0.02, "train.gamma": 0.3}
    summary = puffer.train(env, backend | learning | settings)
    assert summary["env/perf"] > 0.8
    assert puffer.evaluate(summary["run_dir"])["perf"] == pytest.approx(
        summary["env/perf"], abs=0.05
    )


@pytest.mark.parametrize("network", ["mlp", "mingru"])
@pytest.mark.parametrize(("first", "second"), [("native", "torch"), ("torch", "native")])
def test_weights_move_between_backends(network, first, second):
    settings = SMALL | {"policy.network": network}
    puffer.train("pendulum", settings | {"train.backend": first}, run_dir="first")
    frozen = {"train.backend": second, "load_model_path": "first", "train.learning_rate": 0}
    assert trained("pendulum", settings | frozen) == weights_of("first")


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no weights at"), (b"\0" * 4096, "PufferLib's weight files")]
)
def test_a_wrong_weights_path_is_an_error(content, message):
    if content:
        Path("model.bin").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        puffer.train("cartpole", {"load_model_path": "model.bin"})
    assert not Path("runs").exists()


def test_weights_of_another_shape_are_refused():
    puffer.train("cartpole", SMALL)
    with pytest.raises(ValueError, match=r"trunk.encoder.weight is \(16, 4\) there, \(8, 4\) here"):
        puffer.train("cartpole", SMALL | {"load_model_path": "latest", "policy.hidden_size": 8})


@pytest.mark.parametrize("collector", ["fused", "stepped"])
@pytest.mark.parametrize(
    ("fault", "what"), [("nan_obs", "an observation"), ("nan_reward", "a reward")]
)
def test_a_nan_is_traced_to_the_env_and_spares_the_checkpoints(backend, collector, fault, what):
    settings = backend | {"env.fault": fault, "env.fault_after": 20, "checkpoint_interval": 1}
    with pytest.raises(
        RuntimeError, match=f"env probe emitted NaN or infinity in {what} at epoch 3"
    ):
        puffer.train(PROBE, settings | {"train.collector": collector}, run_dir="run")
    assert checkpoints_of("run")[-1].stem == "000000002"
    assert all(np.isfinite(np.frombuffer(data, "f")).all() for data in weights_of("run").values())


def test_an_infinity_never_reaches_the_running_statistics(backend):
    settings = backend | {"env.fault": "infinite_obs", "train.normalize_obs": True}
    with pytest.raises(RuntimeError, match="env probe emitted NaN or infinity in an observation"):
        puffer.train(PROBE, settings | {"train.total_timesteps": 1})


def test_an_overflow_is_traced_to_the_policy(backend):
    with pytest.raises(RuntimeError, match="the policy put NaN or infinity"):
        puffer.train(PROBE, backend | {"env.first_arm": 1e30, "train.normalize_rewards": False})


def test_evaluation_does_not_favour_short_episodes():
    puffer.train(PROBE, SMALL | {"env.terminate_at": 10, "env.odd_terminate_at": 1000})
    for episodes in (64, 2048):
        result = puffer.evaluate(episodes=episodes)
        assert (result["episodes"], result["episode_length"]) == (episodes, 505)


def test_counters_are_exact_past_32_bits(build_trainer):
    trainer = build_trainer("cartpole", SMALL | {"train.total_timesteps": 2**55 + 258})
    trainer.progress.steps = 2**55 + 1
    trainer.start()
    assert sum(1 for _ in epochs(trainer)) == 2
    assert trainer.log()["agent_steps"] == 2**55 + 513


def test_sps_is_steps_over_the_clock(build_trainer, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    trainer = build_trainer("cartpole", SMALL)
    trainer.start()
    for _ in epochs(trainer):
        clock[0] += 4
        assert trainer.log()["SPS"] == 256 / 4


def test_stop_score_needs_a_hundred_episodes():
    summary = puffer.train(PROBE, SMALL | {"env.terminate_at": 8, "train.stop_score": 8})
    assert (summary["stop_reason"], summary["episodes"]) == ("stop_score", 128)


def test_the_history_leaves_out_what_is_not_known_yet():
    puffer.train(PROBE, SMALL | {"env.terminate_at": 40}, run_dir="run")
    first, *_, last = rows_of("run/metrics.jsonl")
    assert "env/score" not in first and (last["env/score"], last["agent_steps"]) == (40, 2048)
    assert {"SPS", "uptime", "epoch", "loss/policy", "perf/learn", "util/cpus"} <= set(first)


def test_a_native_run_never_imports_torch():
    python("""
        import sys, puffer
        puffer.evaluate(puffer.train("memory", {"train.total_timesteps": 1})["run_dir"])
        assert not {"torch", "gymnasium", "rich"} & set(sys.modules)
    """)


@pytest.mark.parametrize(
    "network",
    [
        {"network": "lstm", "hidden_size": 8, "num_layers": 1, "critic": "separate"},
        {"encoder": "conv", "conv_channels": "4,8", "conv_strides": "2,1", "layer_norm": True},
        {"encoder": "embedding", "embedding_size": 3, "activation": "tanh"},
    ],
)
def test_a_warm_start_takes_the_network_of_its_weights(network):
    brief = {"vec.total_agents": 16, "train.total_timesteps": 1}
    first = trained("squared", brief | {f"policy.{k}": v for k, v in network.items()})
    frozen = {"load_model_path": "latest", "train.learning_rate": 0}
    assert trained("squared", brief | frozen) == first
