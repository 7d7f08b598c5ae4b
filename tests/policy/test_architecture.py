"""Choosing a network by its settings."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    KEEP_ALL,
    PLAIN,
    QUIZ,
    SMALL,
    collected,
    configure,
    python,
    rewind,
    trained,
    weights_of,
)
from torch import nn

import puffer
from puffer.networks import SmallConv

PICTURE = {
    "env.obs_size": 105,
    "env.rows": 7,
    "env.columns": 5,
    "env.bytes": True,
    "env.density": 0.15,
}
ENCODERS = {name: PICTURE | {"policy.encoder": name} for name in ("linear", "conv", "embedding")}
every_encoder = pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)
every_trunk = pytest.mark.parametrize("trunk", ["mlp", "mingru", "lstm"])


def features(trunk, obs):
    return trunk(obs.flatten(1), obs.flatten(1), torch.zeros(len(obs), 0))[0]


def test_the_settings_give_the_network_that_one_would_write_in_torch():
    settings = ENCODERS["conv"] | {"policy.conv_channels": "4,6", "policy.conv_strides": "2,1"}
    settings |= {
        "policy.conv_kernels": "3,2",
        "policy.num_layers": 2,
        "policy.layer_norm": True,
        "policy.activation": "tanh",
    }
    policy = puffer.load_policy(puffer.train(QUIZ, SMALL | settings)["run_dir"])
    written = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2), nn.Tanh(), nn.Conv2d(4, 6, 2), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(12, 16), nn.LayerNorm(16), nn.Tanh()),
        *(nn.Linear(16, 16), nn.LayerNorm(16), nn.Tanh()),
    )
    names = {0: "convs.0", 2: "convs.1", 5: "encoder", 6: "norms.0", 8: "layers.0", 9: "norms.1"}
    for index, name in names.items():
        written[index].load_state_dict(policy.trunk.get_submodule(name).state_dict())
    obs = torch.rand(4, 7, 5, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(features(policy.trunk, obs), written(obs.permute(0, 3, 1, 2)))


def test_padding_and_residual_blocks_are_those_that_one_would_write_in_torch():
    settings = {"policy.conv_channels": "4", "policy.conv_kernels": 4, "policy.num_layers": 1}
    settings |= {"policy.conv_padding": True, "policy.conv_blocks": 1} | ENCODERS["conv"]
    trunk = puffer.load_policy(puffer.train(QUIZ, SMALL | PLAIN | settings)["run_dir"]).trunk

    def conv(name, picture):
        module = trunk.get_submodule(name)
        return nn.functional.conv2d(picture, module.weight, module.bias, padding="same")

    obs = torch.rand(4, 7, 5, 3, generator=torch.Generator().manual_seed(0))
    first = conv("convs.0", obs.permute(0, 3, 1, 2)).relu()
    block = (first + conv("blocks.1", conv("blocks.0", first).relu())).relu()
    torch.testing.assert_close(features(trunk, obs), trunk.encoder(block.flatten(1)).relu())


@every_encoder
@every_trunk
def test_any_encoder_and_trunk_learn_in_c(encoder, trunk):
    learning = {"train.total_timesteps": 30_000, "train.learning_rate": 0.01, "train.gamma": 0.3}
    learning |= {"train.optimizer": "muon", "train.ent_coef": 0.03}
    summary = puffer.train(QUIZ, SMALL | encoder | learning | {"policy.network": trunk})
    assert summary["backend"] == "native" and summary["env/perf"] > 0.8


@every_encoder
@every_trunk
def test_weights_repeat_on_any_threads_and_across_a_resume_and_move_to_torch(encoder, trunk):
    settings = SMALL | encoder | {"policy.network": trunk, "policy.critic_only_inputs": 3}
    settings |= {"vec.total_agents": 130, "train.minibatch_size": 1040, "env.idle": 0.1}
    settings |= {"policy.layer_norm": True, "train.total_timesteps": 3000}
    expected = trained(QUIZ, settings | KEEP_ALL | {"vec.num_threads": 1}, run_dir="run")
    for threads in (2, 3, 16):
        assert trained(QUIZ, settings | {"vec.num_threads": threads}) == expected
    rewind("run", 2)
    assert trained(None, {}, resume="run") == expected
    score = puffer.evaluate("run", episodes=32)["score"]
    in_torch = puffer.evaluate("run", {"train.collector": "stepped"}, episodes=32)["score"]
    assert in_torch == pytest.approx(score, abs=0.1)
    frozen = {"train.backend": "torch", "train.learning_rate": 0, "train.total_timesteps": 4500}
    assert trained(None, frozen, resume="run") == weights_of("run") == expected


@every_encoder
@pytest.mark.parametrize("trunk", ["mlp", "lstm"])
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_critic_only_input_changes_values_and_never_actions(
    build_trainer, encoder, trunk, backend
):
    settings = {"policy.network": trunk, "policy.critic_only_inputs": 50, "train.backend": backend}
    trainer = build_trainer(QUIZ, SMALL | encoder | settings)
    rollout, results = collected(trainer), []
    trainer.learner.backend.clamp("critic.weight", 1, 1)  # it starts at 0
    for hidden in (0, 3):
        rollout.obs[..., -50:] = hidden
        trainer.learner.backend.reassess(rollout)
        results.append((rollout.log_probs.copy(), rollout.values.copy()))
    assert np.array_equal(results[0][0], results[1][0])
    assert not np.allclose(results[0][1], results[1][1])


def test_a_users_network_may_have_a_critic_of_its_own():
    settings = PICTURE | {"policy.network": SmallConv, "policy.critic_only_inputs": 15}
    policy = puffer.load_policy(puffer.train(QUIZ, SMALL | settings)["run_dir"])
    obs = torch.zeros(2, 7, 5, 3)
    obs[1, -1] = 3
    outputs, values, _ = policy(obs)
    assert torch.equal(*outputs) and values[0] != values[1]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpole", {"encoder": "conv"}, r"encoder = conv needs a picture.*\(4,\)"),
        ("g2048", {"encoder": "conv", "conv_kernels": 3}, "convolution 2 .* only 2 x 2"),
        ("sokoban", {"encoder": "conv", "conv_strides": "1,1,1"}, "conv_strides has 3 numbers"),
        ("sokoban", {"encoder": "conv", "conv_channels": "16,0"}, "conv_channels must be a list"),
        ("sokoban", {"encoder": "conv", "conv_channels": "16;x"}, "conv_channels must be a list"),
        ("sokoban", {"conv_channels": "16"}, "conv_channels needs policy.encoder = conv"),
        ("cartpole", {"encoder": "embedding"}, "embedding needs ids"),
        ("pendulum", {"encoder": "embedding"}, "embedding needs ids"),
        ("cartpole", {"critic_only_inputs": 4}, "leaves the actor none"),
        ("cartpole", {"critic_only_inputs": 1, "critic": "shared"}, "needs policy.critic = sep"),
        ("squared", {"network": SmallConv, "layer_norm": True}, "layer_norm needs policy.network"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_by_name(env, settings, message):
    with pytest.raises(ValueError, match=message):
        puffer.train(env, {f"policy.{key}": value for key, value in settings.items()})
    assert not Path("runs").exists()


@pytest.mark.parametrize("written", ["16,32", "16, 32", "[16, 32]", "16 32", [16, 32], (16, 32)])
def test_a_list_may_be_written_in_any_usual_way(written):
    assert configure("sokoban", {"policy.conv_channels": written}).policy.conv_channels == (16, 32)


def test_a_gymnasium_envs_integers_are_ids():
    settings = SMALL | {"policy.encoder": "embedding", "policy.embedding_size": 2}
    policy = puffer.load_policy(puffer.train("gym:Blackjack-v1", settings)["run_dir"])
    assert policy.trunk.embedding.weight.shape == (32, 2)


def test_no_built_in_network_imports_torch():
    python("""
        import sys, puffer
        settings = {"policy.encoder": "conv", "policy.network": "lstm", "train.total_timesteps": 1}
        puffer.evaluate(puffer.train("squared", settings)["run_dir"], episodes=4)
        assert "torch" not in sys.modules
    """)


@pytest.mark.parametrize("chosen", [{"encoder": "linear"}, {"encoder": "conv", "conv_strides": 1}])
def test_a_warm_start_takes_the_encoder_that_is_left_to_auto(chosen):
    """Either was the default once, and `auto` would now shrink this picture."""
    settings = SMALL | PICTURE | {"env.obs_size": 17 * 17, "env.rows": 17, "env.columns": 17}
    settings |= {"train.total_timesteps": 256}
    expected = trained(
        QUIZ, settings | {f"policy.{k}": x for k, x in chosen.items()}, run_dir="run"
    )
    frozen = {"base.load_model_path": "run", "train.learning_rate": 0}
    assert trained(QUIZ, settings | frozen) == expected
