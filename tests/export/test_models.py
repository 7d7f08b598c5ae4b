"""The C header and the ONNX model, against the policy in torch, on recorded episodes."""

import ctypes
import dataclasses
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from exported import STRICT, VALUE_SCALE, compiled, in_onnx, onnx_runtime
from gymnasium import spaces
from support import MASKED_QUIZ, PLAIN, QUIZ, SMALL, cli, collected, run

import puffer
from puffer.errors import BadInput
from puffer.export.header import c_header
from puffer.export.onnx_model import onnx_model
from puffer.policy.module import loaded_policy

PICTURE = {"policy.encoder": "conv", "env.obs_size": 7 * 9 * 3, "env.rows": 7, "env.columns": 9}
CASES = {
    "mlp, masked": (MASKED_QUIZ, {"env.dims": 2, "train.normalize_obs": True}),
    "a large table, mostly masked": (
        MASKED_QUIZ,
        {"env.dims": 2, "env.choices": 70, "env.legal": 0.06},
    ),
    "mingru, norm, box": (
        QUIZ,
        {
            "policy.network": "mingru",
            "policy.layer_norm": True,
            "env.continuous": True,
            "env.dims": 2,
        },
    ),
    "lstm, gelu, hidden inputs": (QUIZ, {"policy.network": "lstm", "policy.critic_only_inputs": 2}),
    "padded conv, residual blocks": (
        QUIZ,
        PICTURE
        | {"policy.conv_channels": "5,6", "policy.conv_kernels": "4,3"}
        | {"policy.conv_strides": "1,2", "policy.conv_padding": True, "policy.conv_blocks": 2},
    ),
    "conv, channels last, tanh": (
        QUIZ,
        PICTURE
        | {
            "policy.conv_channels": "5,17",
            "policy.conv_strides": "2,1",
            "policy.activation": "tanh",
            "env.bytes": True,
            "policy.critic_only_inputs": 4,
        },
    ),
    "conv, channels first": (
        QUIZ,
        PICTURE | {"policy.conv_layout": "channels_first", "policy.conv_channels": 3},
    ),
    "grid": (QUIZ, PICTURE | {"policy.encoder": "grid", "env.continuous": True, "env.dims": 2}),
    "embedding": (QUIZ, {"policy.encoder": "embedding", "env.bytes": True}),
}


class Recorded:
    """Episodes [steps, rows], and what the policy does in them."""

    def __init__(self, build_trainer, env, settings):
        sizes = {"policy.hidden_size": 19, "vec.total_agents": 16, "train.horizon": 20}
        trainer, rng = build_trainer(env, PLAIN | sizes | settings), np.random.default_rng(0)
        self.net = net = trainer.architecture
        if net.has_numbers:
            self.net = net = dataclasses.replace(net, action_low=(1, -2), action_high=(4, 9))
        elif not net.masked:
            self.net = net = dataclasses.replace(net, action_starts=(-1,))
        self.weights = {
            name: (array + rng.normal(0, min(0.3, array[0].size ** -0.5), array.shape)).astype("f")
            for name, array in trainer.learner.version.weights.items()
        }
        rollout, self.policy = collected(trainer), loaded_policy(net, self.weights)
        self.obs = rollout.obs[0, :-1].astype("f").reshape(20, 16, *net.obs_shape)
        self.masks = rollout.masks[0, :-1] if net.masked else [None] * 20
        self.ended = rollout.terminated[0] | rollout.truncated[0]
        self.actions = self.replay(self.in_torch, self.policy.state_size)
        assert self.ended.any() and len(np.unique(self.actions)) > 1

    def in_torch(self, obs, mask, state):
        actions, state = self.policy.act(obs, torch.tensor(state), mask, greedy=True)
        return actions.numpy(), state.numpy()

    def replay(self, act, state_size):
        state, actions = np.zeros((16, state_size), "f"), []
        for obs, mask, ended in zip(self.obs, self.masks, self.ended, strict=True):
            chosen, state = act(obs, mask, state)
            state = state * ~ended[:, None]
            actions.append(np.reshape(chosen, (16, -1)))
        return np.array(actions)


@pytest.mark.parametrize("case", CASES)
def test_the_header_gives_the_greedy_actions(build_trainer, case):
    recorded = Recorded(build_trainer, *CASES[case])
    library, act = compiled(recorded.net, recorded.weights, with_value=True)
    assert library.self_test() == 1
    np.testing.assert_allclose(
        recorded.replay(act, library.state_size()), recorded.actions, atol=1e-3
    )
    if not recorded.net.is_squashed:
        library.value.restype, obs = ctypes.c_float, recorded.obs[0].astype("f")
        states = np.zeros((len(obs), recorded.policy.state_size + 1), "f")
        values = [
            library.value(x.ctypes, y.ctypes) * VALUE_SCALE
            for x, y in zip(obs, states, strict=True)
        ]
        np.testing.assert_allclose(values, recorded.policy(obs)[1].detach(), atol=1e-3)
    others = [["c++", "-xc++", "-std=c++11"]]
    if shutil.which("arm-none-eabi-gcc"):
        others.append(
            [
                "arm-none-eabi-gcc",
                "-std=c99",
                "-mcpu=cortex-m4",
                "-mthumb",
                "-mfloat-abi=hard",
                "-mfpu=fpv4-sp-d16",
            ]
        )
    for compiler in others:
        result = run([*compiler, *STRICT, "-c", "use.c"])
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("case", ["mlp, masked", "mingru, norm, box"])
def test_the_header_samples_as_the_policy_does(build_trainer, case):
    recorded, rows = Recorded(build_trainer, *CASES[case]), 4000
    library, act = compiled(recorded.net, recorded.weights)
    obs = recorded.obs[0, :1].repeat(rows, 0)
    mask = recorded.masks[0, :1].repeat(rows, 0) if recorded.net.masked else None
    ours, _ = act(obs, mask, np.zeros((rows, library.state_size()), "f"), np.ones(1, np.uint64))
    torch.manual_seed(0)
    theirs = recorded.policy.act(obs, mask=mask)[0].numpy()
    for level in np.linspace(theirs.min(), theirs.max(), 9):
        np.testing.assert_allclose((ours <= level).mean(0), (theirs <= level).mean(0), atol=0.04)
    assert ours.std() > 0.1


@pytest.fixture
def runtime():
    return onnx_runtime()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_onnx_gives_the_greedy_actions_at_any_batch_size(build_trainer, case, runtime):
    recorded = Recorded(build_trainer, *CASES[case])
    content, session, act = in_onnx(recorded.net, recorded.weights)
    model = pytest.importorskip("onnx").load_from_string(content)
    assert (model.ir_version, [each.version for each in model.opset_import]) == (8, [18])
    size = recorded.policy.state_size // len(recorded.policy.architecture.towers)
    np.testing.assert_allclose(recorded.replay(act, size), recorded.actions, atol=1e-3)
    mask = recorded.masks[0][:1] if recorded.net.masked else None
    np.testing.assert_allclose(
        act(recorded.obs[0, :1], mask, np.zeros((1, size), "f"))[0],
        recorded.actions[0, :1],
        atol=1e-3,
    )
    names = [each.name for each in session.get_outputs()]
    assert names == ["actions", "outputs", *(["next_state"] if size else [])]
    assert b"critic" not in content and b"module.py" not in content


@pytest.mark.slow
def test_a_users_network_goes_to_onnx_unless_it_fixes_the_batch(runtime):
    def network(rows):
        class Net(torch.nn.Linear):
            def __init__(self, obs_shape, hidden_size, num_layers):
                super().__init__(obs_shape[0], hidden_size)

            def forward(self, obs):
                return super().forward(obs.reshape(rows(obs), -1)).sin()

        puffer.train("cartpole", SMALL | {"policy.network": Net}, run_dir=rows.__name__.strip("<>"))
        return puffer.load_policy(rows.__name__.strip("<>"))

    policy, obs = network(lambda obs: obs.shape[0]), np.linspace(-1, 1, 28, dtype="f").reshape(7, 4)
    session = runtime.InferenceSession(onnx_model(policy.architecture, policy.weights()))
    np.testing.assert_allclose(
        session.run(["outputs"], {"obs": obs})[0], policy(torch.tensor(obs))[0].detach(), atol=1e-5
    )
    with pytest.raises(BadInput, match="--format=onnx"):
        c_header(policy.architecture, policy.weights(), "policy")
    policy = network(len)
    with pytest.raises(BadInput, match="fixes the batch size"):
        onnx_model(policy.architecture, policy.weights())


class Locker(gymnasium.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=5)])

    def reset(self, seed=None, options=None):
        return (np.zeros(2, np.float32), 6), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


@pytest.mark.parametrize(
    ("env", "line"),
    [("gym:FrozenLake-v1", "obs + 0: of 16 values, from 0"), (Locker, "+ 2: of 3 values, from 5")],
)
def test_the_header_says_which_numbers_are_one_hot(env, line):
    puffer.train(env, SMALL | {"env.vectorizer": "sync"}, run_dir="run")
    assert cli("export", "run", "--out=a.h").returncode == 0
    opening = Path("a.h").read_text().partition("#ifndef")[0]
    assert "is one-hot" in opening and line in opening


def test_two_policies_share_a_program_and_a_damaged_one_fails_its_self_test():
    for env in "cartpole", "pendulum":
        puffer.train(env, SMALL)
        assert cli("export", env, f"--name={env}").stdout.startswith(f"wrote {env}.h")
    Path("both.c").write_text(
        '#include "cartpole.h"\n#include "pendulum.h"\n#include "cartpole.h"\n'
        "int main(void) { return 2 * cartpole_self_test() + pendulum_self_test(); }\n"
    )
    text = Path("pendulum.h").read_text()
    for expected, header in (
        (3, text),
        (2, text.replace("+ bias[first + j]", "- 9 * bias[first + j]")),
    ):
        Path("pendulum.h").write_text(header)
        assert run(["cc", *STRICT, "both.c", "-lm"]).returncode == 0
        assert run(["./a.out"]).returncode == expected


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("cartpole", ["--name=my policy"], "must be a C identifier"),
        ("cartpole", ["--out=nowhere/policy.h"], "in a folder that exists"),
        ("cartpole", ["--out=run/policy.safetensors"], "no export to .safetensors"),
        ("cartpole", ["--out=bot.cs"], "no export to .cs"),
        ("cartpole", ["--out=bot.js", "--format=c"], "end it in .h"),
        ("cartpole", ["--out=bot.h.gz"], "no export to .gz"),
        ("cartpole", ["--out=bot.wasm", "--format=web"], "end it in .html"),
        ("cartpole", ["--env=cartpole"], "--env applies only to --format=web"),
        ("gym:CartPole-v1", ["--format=web"], "it is written in Python"),
        (QUIZ, ["--format=web"], "it has no `render`"),
    ],
)
def test_what_cannot_be_exported_is_refused(env, arguments, message):
    puffer.train(env, SMALL, run_dir="run")
    result = cli("export", "run", *arguments)
    assert result.returncode == 2 and message in result.stderr and not list(Path().glob("policy.*"))
