"""The C kernels against torch in float64, at sizes that are no multiple of any vector width."""

import functools
import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from oracle import HEADS, NETWORKS, PLAIN, Case, close, random_stack
from support import ENVS, SMALL, reference

from puffer.algorithms.base import Setup, open_backend
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.algorithms.ppo import Ppo
from puffer.learning.backend import Step, Term, pieces_of
from puffer.policy.weights import Version


@pytest.fixture
def new_case(build_trainer):
    torch.set_num_threads(1)  # two would spin against the other tests' processes
    return functools.partial(Case, build_trainer)


PICTURE = {"policy.encoder": "conv", "env.obs_size": 7 * 9 * 3, "env.rows": 7, "env.columns": 9}
SPARSE = {"env.obs_size": 203, "env.density": 0.08}
HALF_SPARSE = {"env.obs_size": 70, "env.density": 0.5}
LAYERS = {
    "sparse": SPARSE,
    "sparse and normalized": SPARSE | {"train.normalize_obs": True},
    "half sparse": {"env.obs_size": 70, "env.density": 0.3},
    "conv": PICTURE
    | {"policy.conv_channels": "5,19", "policy.conv_strides": "2,1", "policy.conv_kernels": "3,2"},
    "conv, channels first": PICTURE
    | {"policy.conv_layout": "channels_first", "policy.conv_kernels": "2,1"},
    "conv of one channel": PICTURE
    | {"env.obs_size": 63, "policy.conv_channels": "8,3,9", "policy.activation": "gelu"},
    "padded conv": PICTURE
    | {"policy.conv_padding": True, "policy.conv_kernels": "4,3", "policy.conv_strides": "2,1"},
    "residual blocks": PICTURE | {"policy.conv_channels": "5,19", "policy.conv_blocks": 1},
    "embedding": {"policy.encoder": "embedding", "policy.embedding_size": 5},
    "layer norm": {"policy.layer_norm": True},
    "tanh": {"policy.activation": "tanh"},
    "gelu": {"policy.activation": "gelu"},
    "separate critic": SPARSE | {"policy.critic": "separate"},
    "critic's inputs": SPARSE | {"policy.critic_only_inputs": 9},
    "wide": {
        "policy.hidden_size": 413,
        "policy.num_layers": 1,
        "env.obs_size": 420,
        "train.horizon": 7,
    },
}
STEPPING = {"train.max_grad_norm": 0.05, "train.eps": 1e-4}
every_case = pytest.mark.parametrize(("network", "head"), [(n, h) for n in NETWORKS for h in HEADS])
pytestmark = pytest.mark.usefixtures("kernel_isa")


@every_case
def test_every_head_matches(new_case, network, head):
    case = new_case(network, head)
    sums = case.check_gradient()
    assert 0 < sums[-1] < sums[0], "some ratios are clipped"
    case.check_outputs()


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "layers",
    [pytest.param(v, id=k, marks=[pytest.mark.slow] * (k == "wide")) for k, v in LAYERS.items()],
)
@pytest.mark.parametrize("as_bytes", [False, True])
def test_every_layer_matches(new_case, network, layers, as_bytes):
    optimizer = "muon" if as_bytes else "adam"
    case = new_case(
        network, **layers, **STEPPING, **{"env.bytes": as_bytes, "train.optimizer": optimizer}
    )
    case.check_gradient()
    case.check_outputs()
    case.check_steps()


@pytest.mark.parametrize("seed", range(36))
def test_random_stacks_match(new_case, seed):
    agents = {"vec.total_agents": (1, 3, 17)[seed % 3], "env.agents": 1}
    settings = random_stack(np.random.default_rng(seed)) | agents | STEPPING
    case = new_case("mlp", [*HEADS][seed % 4], **settings)
    case.check_gradient()
    case.check_outputs()
    case.check_steps()


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("size", range(1, 18))
def test_gradients_match_at_every_tail_length(new_case, network, size):
    sizes = {"policy.hidden_size": size + 3, "policy.num_layers": size % 3 + 1}
    sizes |= {"env.obs_size": size, "train.horizon": size + 1}
    case = new_case(network, "multi-discrete bytes" if size % 2 else "discrete", **sizes)
    case.check_gradient(pieces=size + 1)


@pytest.mark.parametrize(
    "layers",
    [
        {"policy.hidden_size": 64},
        {"policy.hidden_size": 128, "policy.layer_norm": True},
        {"policy.hidden_size": 187},
        LAYERS["conv"] | {"policy.hidden_size": 64},
        HALF_SPARSE | {"policy.hidden_size": 64, "policy.critic": "separate"},
        HALF_SPARSE | {"policy.hidden_size": 125, "env.obs_size": 131, "env.bytes": True},
    ],
)
def test_products_that_skip_zeros_match(new_case, layers):
    case = new_case("mlp", **layers, **{"policy.num_layers": 3, "train.horizon": 29})
    case.check_gradient()
    case.check_outputs()


def with_a_teacher(case):
    (played,), weights = case.terms(), case.rng.uniform(0, 2, case.rollout.rewards.shape)
    loss = ImitationLoss(case.rollout.actions, weights.astype("f"), ImitationNumbers(0.7, 0.1))
    return [Term(case.rollout, [*played.losses, loss])]


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        (
            "mlp",
            {"env.choices": 4200, "env.legal": 0.001, "env.dims": 1, "train.optimizer": "muon"},
        ),
        ("mlp", {"env.choices": 63, "policy.hidden_size": 75, "policy.critic": "separate"}),
        ("mlp", {"env.choices": 130, "env.legal": 0.15}),  # some tiles are listed, and some not
        ("lstm", {"env.choices": 100}),
    ],
)
def test_large_masked_tables_match(new_case, network, settings):
    case = new_case(network, "masked", **STEPPING | {"policy.hidden_size": 20} | settings)
    case.check_gradient(terms=with_a_teacher(case))
    case.check_outputs()
    case.check_steps()


@pytest.mark.parametrize("declared", [True, False])
def test_so_do_picks_of_which_few_are_legal(build_trainer, declared):
    settings = {"env.slots": 40, "env.others": 3, "env.masks": True, "env.scarce": True}
    case = Case.of(
        build_trainer(str(ENVS / "auction.c"), SMALL | settings | {"env.declared": declared})
    )
    case.check_gradient(terms=with_a_teacher(case))
    case.check_outputs()


class Orders(gymnasium.Env):
    """Few of its many moves are legal, beside a box and a small choice."""

    observation_space = Box(0, 1, (5,))
    action_space = Tuple([Discrete(3), Box(-1, 1, (2,)), Discrete(150)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mask = self.np_random.random(153) < 0.03
        mask[1] = mask[-1] = True
        return self.np_random.random(5, "f"), {"action_mask": mask}

    def step(self, action):
        obs, info = self.reset()
        return obs, 1.0, False, False, info


def test_listing_the_legal_choices_changes_no_bit_of_a_row(build_trainer):
    settings = PLAIN | {"vec.total_agents": 7, "train.horizon": 9, "vec.num_threads": 1}
    case = Case.of(build_trainer(reference(Orders), settings | {"train.precision": "float32"}))
    rollout = case.rollout
    rollout.masks[:, :, 2, :3] = False  # a choice with nothing legal is uniform
    case.native.reassess(rollout)
    case.check_gradient()
    listed = rollout.log_probs.copy()
    rollout.masks[:, :, 0] = True  # a tile goes by its first row
    case.native.reassess(rollout)
    assert (rollout.log_probs[..., 0] < listed[..., 0]).all()
    np.testing.assert_array_equal(rollout.log_probs[..., 1:], listed[..., 1:])


@pytest.mark.parametrize(("slots", "fields"), [(70, 3), (5, 8), (50, 19)])
def test_sets_match_at_any_number_of_slots_and_fields(new_case, slots, fields):
    sizes = {"env.obs_size": slots * fields, "env.rows": slots, "env.columns": fields}
    settings = {"policy.encoder": "set", "policy.set_size": 5, "env.density": 0.5 / fields}
    new_case("mlp", **sizes, **settings).check_gradient()


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_a_huge_value_in_most_rows_costs_the_others_no_precision(new_case, share):
    case = new_case("mlp", **HALF_SPARSE | {"env.density": share, "policy.hidden_size": 64})
    rollout = case.rollout
    rollout.obs[..., 5] = 1e7 * (case.rng.random(rollout.active.shape) < 0.9)
    others = rollout.active & (rollout.obs[..., 5] == 0)
    case.oracle.reassess(rollout)
    expected = rollout.values[others]
    case.native.reassess(rollout)
    np.testing.assert_allclose(rollout.values[others], expected, atol=1e-4)


class Window(gymnasium.Env):
    """A few gauges beside a grid that is mostly walls."""

    observation_space = Dict(gauges=Box(0, 1, (3,)), window=Box(0, 1, (75,), np.uint8))
    action_space = Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        draws = self.np_random.random(78, np.float32)
        obs = {"gauges": draws[:3], "window": (draws[3:] > 0.2).astype(np.uint8)}
        return obs, float(action), False, False, {}


def test_a_join_of_mostly_usual_parts_matches(build_trainer):
    settings = {"policy.hidden_size": 64, "vec.total_agents": 16, "vec.num_threads": 1}
    settings |= {"train.horizon": 8, "train.precision": "float32"}
    Case.of(build_trainer(reference(Window), PLAIN | settings)).check_gradient()


@pytest.mark.parametrize("size", [32, 47, 48, 63, 64, 65, 129])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_sparse_rows_match_at_every_tail_length(new_case, size, as_bytes):
    sizes = {"env.obs_size": size, "policy.hidden_size": size - 7, "env.bytes": as_bytes}
    new_case("mlp", **SPARSE | sizes).check_gradient()


def test_the_weights_of_inputs_that_are_always_zero_are_never_read(new_case):
    case = new_case("mlp", **{"env.obs_size": 200, "env.density": 0, "env.idle": 0})
    case.weights["obs_offset"][:] = 0
    case.weights["trunk.encoder.weight"][:, 1:] = math.nan
    backend = open_backend(case.rollout.shape, case.weights, case.config.train, case.pool)
    assert np.isfinite(case.gradient(backend, case.terms(), case.pieces(None))).all()


@pytest.mark.parametrize("network", ["mlp", "lstm"])
def test_torch_runs_only_the_rows_that_count(new_case, network):
    case = new_case(network, **{"vec.total_agents": 3, "env.agents": 1, "env.idle": 0})
    rows = []
    case.oracle.policy.trunk.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    case.gradient(case.oracle, case.terms(), case.pieces(None))
    assert sum(rows) == 3 * 11
    case.oracle.reassess(case.rollout)
    assert set(rows[-12:]) == {3}


@every_case
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_optimizer_steps_match(new_case, network, head, optimizer):
    new_case(network, head, **STEPPING, **{"train.optimizer": optimizer}).check_steps(
        optimizer == "muon"
    )


def test_a_gradient_that_is_not_finite_changes_nothing(new_case):
    def spoil(gradient):
        gradient[3] = math.nan

    case = new_case("mlp")
    for backend in (case.native, case.oracle):
        assert not backend.descend(case.terms(), [case.pieces(9)], Step(0.1, 1), spoil).steps
        assert all(np.array_equal(array, case.weights[n]) for n, array in backend.weights().items())


def test_what_the_ranks_raise_reaches_the_caller(new_case):
    case = new_case("mlp")
    with pytest.raises(ZeroDivisionError):
        case.native.descend(case.terms(), [case.pieces(9)], Step(0.1, 1), lambda _: 1 / 0)


@pytest.mark.parametrize("network", ["mingru", "lstm"])
def test_no_gradient_crosses_the_end_of_an_episode(new_case, network):
    def gradient(scrambled):
        case = new_case(network, **{"env.idle": 0})
        rollout = case.rollout
        rollout.terminated[:, 4] = True
        rollout.obs[:, :5] += scrambled
        advantages = np.zeros_like(rollout.rewards)
        advantages[:, 5:] = 1
        terms = case.ppo(advantages, None, 0, 1, 9, math.inf, 0, 0)
        return case.gradient(case.native, terms, pieces_of(rollout))[:-6]

    assert gradient(0).any() and np.array_equal(gradient(0), gradient(3))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_staleness_correction_matches_decoupled_ppo(new_case, backend):
    """The first step is taken at the proximal weights, where PPO's ratio is 1 and nothing clips."""
    plain = {"train.vf_coef": 0, "train.ent_coef": 0, "train.normalize_advantages": False}
    plain |= {"train.gae_lambda": 0, "train.minibatch_size": 10**6, "train.max_grad_norm": None}
    plain |= {"train.gamma": 0.99}
    stale = {"collector.mode": "fixed_lag", "collector.importance_cap": 1.1}
    case = new_case("mlp", **plain, **stale, **{"train.backend": backend, "env.idle": 0})
    rollout, policy = case.rollout, case.oracle.policy
    given = {name: torch.tensor(array) for name, array in rollout.arrays.items()}

    logits, values, _ = policy(given["obs"].flatten(0, 2))
    logits = logits.view(*rollout.values.shape, 3)
    values = values.detach().view(rollout.values.shape)
    final = (
        policy(given["final_obs"][:, np.arange(11) // 6].flatten(0, 2))[1]
        .detach()
        .view(rollout.rewards.shape)
    )
    following = torch.where(given["truncated"], final, values[:, 1:] * ~given["terminated"])
    advantages = given["rewards"] + 0.99 * following - values[:, :-1]
    log_probs = logits[:, :-1].log_softmax(-1).gather(-1, given["actions"].long())[..., 0]
    weights = (log_probs.detach() - given["log_probs"]).exp()[given["active"][:, :-1]]
    assert weights.min() < 0.9 and weights.max() > 1.2
    (
        -(weights.clamp(max=1.1) * (advantages * log_probs)[given["active"][:, :-1]]).mean()
    ).backward()

    rate = case.batch.config.train.learning_rate
    learner = Ppo(Setup(case.batch, rollout.shape, case.weights, lambda: rate))
    learner.version = Version(1, case.weights)
    learner.update(rollout, 0)
    for name in ("trunk.encoder.weight", "actor.weight"):
        close(
            10 * learner.backend.moments()["momentum"][name], policy.get_parameter(name).grad, name
        )
