"""The encoder for small grids."""

import numpy as np
import pytest
from oracle import Case
from support import ENVS, KEEP_ALL, SMALL, rewind, trained, weights_of

import puffer
from puffer.errors import BadInput

pytestmark = pytest.mark.usefixtures("one_torch_thread")

GAPS = str(ENVS / "gaps.c")
GRID = {"policy.encoder": "grid", "env.obs_size": 7 * 9 * 3, "env.rows": 7, "env.columns": 9}
CASES = {
    "sparse bytes": {"env.bytes": True, "env.density": 0.2, "train.optimizer": "muon"},
    "channels first": {"policy.conv_layout": "channels_first", "policy.activation": "gelu"}
    | {"policy.grid_channels": 19, "policy.grid_blocks": 1, "train.optimizer": "muon"},
    "one line, partly hidden": {"env.obs_size": 9, "env.rows": 1, "policy.critic_only_inputs": 2}
    | {"policy.grid_channels": 3, "policy.activation": "tanh"},
}


@pytest.mark.usefixtures("kernel_isa")
@pytest.mark.parametrize("name", CASES)
def test_the_kernels_match_the_oracle(build_trainer, name):
    stepping = {"train.max_grad_norm": 0.05, "train.eps": 1e-4}
    case = Case(build_trainer, "mlp", **GRID | stepping | CASES[name])
    case.check_outputs()
    case.check_gradient()
    case.check_steps()


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({}, "grid"),
        ({"env.side": 4}, "linear"),
        ({"env.each": 2}, "linear"),
        ({"env.side": 4, "env.each": 2, "env.declared": True}, "grid"),
        ({"policy.picks": "declared"}, "linear"),
        ({"policy.picks": "none", "env.declared": True}, "linear"),
        ({"env.side": 16}, "grid"),
        ({"env.side": 16, "policy.conv_channels": [4]}, "conv"),
    ],
)
def test_auto_takes_it_where_a_cell_is_picked(build_trainer, settings, kind):
    assert build_trainer(GAPS, SMALL | settings).architecture.encoders[0].kind == kind


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpole", {"policy.encoder": "grid"}, r"grid needs cells.*shape is \(4,\)"),
        ("squared", {"policy.grid_blocks": 1}, "grid_blocks needs policy.encoder = grid"),
        (GAPS, {"policy.encoder": "grid", "policy.conv_blocks": 1}, "conv_blocks needs"),
    ],
)
def test_what_does_not_fit_is_refused(env, settings, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(env, SMALL | settings)


def test_a_channels_cells_are_scaled_alike_and_zeros_stay_zeros():
    weights = trained(GAPS, SMALL)
    offset, scale = (np.frombuffer(weights[f"obs_{x}"], "f") for x in ("offset", "scale"))
    assert not offset.any()
    np.testing.assert_allclose(scale.reshape(36, 3), np.tile([1, 1, 1 / 50], (36, 1)), 1e-6)


def test_a_pattern_is_learned_for_all_cells_at_once():
    budget = {"train.total_timesteps": 30_000, "env.side": 8, "vec.num_threads": 1}
    runs = (puffer.train(GAPS, budget | x)["run_dir"] for x in ({}, {"policy.encoder": "linear"}))
    shared, control = (puffer.evaluate(x, episodes=300, greedy=True)["score"] for x in runs)
    assert shared > 0.9 and control < 0.3


def test_a_run_repeats_exactly():
    own = SMALL | KEEP_ALL
    whole = trained(GAPS, own | {"vec.num_threads": 1}, run_dir="run")
    assert whole == trained(GAPS, own | {"vec.num_threads": 3})
    rewind("run", 3)
    puffer.train(resume="run")
    assert weights_of("run") == whole
