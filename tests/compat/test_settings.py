"""Files and flags in PufferLib's style."""

from pathlib import Path

import pytest
import torch
from support import configure

import puffer
from puffer.config.entries import entries_from
from puffer.errors import BadInput
from puffer.settings import resolve
from puffer.system.machine import usable_cpus

OLDER = """
[base]
package = ocean
env_name = puffer_breakout other
policy_name = Policy
rnn_name = Recurrent
[vec]
num_envs = 8
backend = Multiprocessing
[env]
num_envs = 16
frameskip = 3
[rnn]
input_size = 128
[train]
device = cuda
bptt_horizon = 16
update_epochs = 2
adam_beta1 = 0.8
adam_beta2 = 0.99
adam_eps = 1e-7
checkpoint_interval = 200
vtrace_rho_clip = 2.1
batch_size = auto
[sweep]
method = Protein
downsample = 10
[sweep.train.prio_alpha]
min = 0
"""

NEWER = """
[base]
env_name = cartpole
async = 1
load_model_path = None
[vec]
total_agents = 512
num_buffers = 4.78896
num_threads = 1000
[env]
num_agents = 1
dr = 0
[policy]
num_layers = 2.11327
expansion_factor = 1
[torch]
network = MinGRU
encoder = DefaultEncoder
[selfplay]
enabled = 0
eval_games = 9
[train]
total_timesteps = 1234.5
"""


def load(text):
    Path("theirs.ini").write_text(text)
    return resolve(config_file=Path("theirs.ini"))


def test_an_older_file_loads_under_our_names(caplog):
    config = load(OLDER)
    train = config.train
    assert (config.base.env, config.vec.total_agents, config.env["frameskip"]) == (
        "breakout",
        128,
        3,
    )
    assert (config.policy.network, config.policy.num_layers, config.base.checkpoint_interval) == (
        "lstm",
        1,
        200,
    )
    assert (train.horizon, train.replay_ratio, train.momentum, train.beta2, train.eps) == (
        16,
        2,
        0.8,
        0.99,
        1e-7,
    )
    assert train.device == ("cuda" if torch.cuda.is_available() else "cpu")
    (notice,) = caplog.messages
    assert "train.vtrace_rho_clip" in notice and "rnn.input_size" in notice


def test_a_newer_file_is_rounded_with_one_notice_and_trains(caplog):
    config = load(NEWER)
    assert (config.policy.num_layers, config.vec.num_buffers) == (2, 4)
    assert config.vec.num_threads == usable_cpus().usable
    assert (config.collector.mode, config.collector.max_staleness) == ("fixed_lag", 1)
    (notice,) = caplog.messages
    assert all(
        key in notice for key in ("num_layers", "num_threads", "env.dr", "selfplay.eval_games")
    )
    assert puffer.train(config="theirs.ini")["agent_steps"] == 512 * 64


def test_their_file_lies_over_their_defaults_and_not_our_ini():
    config = load("[base]\nenv_name = breakout")
    train = config.train
    assert (config.policy.network, config.policy.num_layers, config.policy.hidden_size) == (
        "mingru",
        4,
        128,
    )
    assert (train.optimizer, train.learning_rate, train.gamma, train.reward_clip) == (
        "muon",
        0.015,
        0.995,
        1,
    )
    assert config.vec.total_agents == 4096


def test_env_counts_multiply():
    assert (
        load("[base]\nenv_name = cartpole\nrnn_name = None\n[env]\nnum_envs = 100").vec.total_agents
        == 200
    )


@pytest.mark.parametrize("lines", ["[train]\nnovelty = 1", "[env]\nnum_agents = 2"])
def test_anything_else_is_still_an_error(lines):
    with pytest.raises(BadInput, match=r"theirs\.ini:4"):
        load(f"[base]\nenv_name = cartpole\n{lines}")


def test_their_flags_and_env_names_work():
    config = configure("puffer_cartpole", {"slowly": "true", "vec.num_threads": 9})
    assert (config.base.env, config.train.backend, config.vec.num_threads) == (
        "cartpole",
        "torch",
        9,
    )


@pytest.mark.parametrize(("line", "newest"), [("momentum = 0.9", True), ("beta1 = 0.9", False)])
def test_only_the_newest_style_collects_ahead_and_leaves_advantages_alone(line, newest):
    config = load(f"[base]\nenv_name = cartpole\n[train]\n{line}")
    assert (config.train.normalize_advantages, config.collector.mode == "sync") == (not newest,) * 2


def test_keys_of_its_self_play_and_lists_load():
    text = "[base]\nenv_name = g2048\n[env]\nscaffolding_ratio = 0.5\n[bot_eval]\ngames = 3\n"
    text += (
        "[vec]\nnum_frozen_banks = 1\nfrozen_bank_pct = 0.1\n[train]\nenv = x\nhorizon = 16,32\n"
    )
    assert load(text).train.horizon == 16
    Path("theirs.ini").write_text(text + "[selfplay]\nenabled = 1")
    assert (
        resolve(None, Path("theirs.ini"), entries_from({"selfplay.enabled": 0})).train.horizon == 16
    )
