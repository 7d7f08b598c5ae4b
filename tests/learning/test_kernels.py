"""The C kernels against torch in float64, at sizes that are no multiple of any vector width."""

import functools
import math

import numpy as np
import pytest
import torch
from support import MASKED_QUIZ, QUIZ, collected

from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Objective
from puffer.learning.choice import open_backend
from puffer.learning.optimizers import orthogonalize
from puffer.learning.ppo import Learner, pieces_of
from puffer.policy.module import build_policy
from puffer.policy.weights import Version, flat_shapes
from puffer.training.ranks import Ranks

HEADS = {
    "discrete": (QUIZ, {}),
    "multi-discrete bytes": (QUIZ, {"env.dims": 3, "env.bytes": True}),
    "gaussian": (QUIZ, {"env.dims": 2, "env.continuous": True, "train.normalize_obs": True}),
    "masked": (MASKED_QUIZ, {"env.dims": 2}),
}


def close(actual, expected, name=""):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert np.isfinite(expected).all() and np.abs(expected).max() > 0, name
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), err_msg=name
    )


class Case:
    """A rollout with every kind of ending and idling, and both backends just past its policy."""

    def __init__(self, build_trainer, network, head="discrete", **more):
        env, settings = HEADS[head]
        sizes = {"policy.hidden_size": 13, "policy.num_layers": 2, "train.horizon": 11}
        agents = {"vec.total_agents": 39, "env.agents": 3, "env.idle": 0.2}
        trainer = build_trainer(env, {"policy.network": network} | settings | sizes | agents | more)
        self.config, self.architecture = trainer.config, trainer.architecture
        self.pool, self.rng = trainer.batch.pool, np.random.default_rng(0)
        self.behaviour = self.shaken(trainer.learner.version.weights, 0.2)
        self.rollout = collected(trainer, self.behaviour, rollouts=2)
        self.weights = self.shaken(self.behaviour, 0.08)
        self.native = open_backend(self.architecture, self.weights, self.config.train, self.pool)
        self.oracle = self.oracle_with(self.weights)

    def shaken(self, weights, size):
        return {
            n: (w + size * self.rng.normal(size=w.shape)).astype("f") for n, w in weights.items()
        }

    def oracle_with(self, weights):
        policy = build_policy(self.architecture)
        policy.load(weights)
        return TorchBackend(policy.double(), self.config.train)

    def gradients(self, pieces=None):
        shape = self.rollout.rewards.shape
        advantages, importance = self.rng.normal(size=shape), self.rng.uniform(0, 2, shape)
        objective = Objective(
            advantages.astype("f"), importance.astype("f"), 0.1, 1.3, 0.1, 0.15, 0.7, 0.05
        )
        for backend in (self.native, self.oracle):
            backend.aim(self.rollout, objective)
            backend.compute_gradient(self.pieces(pieces))

    def pieces(self, count):
        return np.random.default_rng(1).permutation(pieces_of(self.rollout))[:count]

    def check_gradient(self):
        close(self.native.gradient[-6:], self.oracle.gradient[-6:], "losses")
        parameters, offset = dict(self.oracle.policy.named_parameters()), 0
        for name, shape in flat_shapes(self.architecture):
            if name in parameters:
                ours = self.native.gradient[offset : offset + math.prod(shape)].reshape(shape)
                close(ours, parameters[name].grad, name)
                offset += ours.size

    def outputs(self):
        rollout, active = self.rollout, self.rollout.active
        picked = rollout.values[active], rollout.log_probs[active[:, :-1]]
        return *picked, rollout.final_values[rollout.truncated]


@pytest.fixture
def new_case(build_trainer):
    return functools.partial(Case, build_trainer)


every_case = pytest.mark.parametrize(
    ("network", "head"), [(n, h) for n in ("mlp", "mingru") for h in HEADS]
)
pytestmark = pytest.mark.usefixtures("isa")


@every_case
def test_stored_outputs_equal_recomputed_ones(new_case, network, head):
    case = new_case(network, head)
    stored = case.outputs()
    case.oracle_with(case.behaviour).reassess(case.rollout)
    for ours, expected in zip(stored, case.outputs(), strict=True):
        close(ours, expected)


@every_case
def test_reassessing_matches(new_case, network, head):
    case = new_case(network, head)
    case.native.reassess(case.rollout)
    native = case.outputs()
    case.oracle.reassess(case.rollout)
    for ours, expected in zip(native, case.outputs(), strict=True):
        close(ours, expected)


@every_case
def test_losses_and_gradients_match(new_case, network, head):
    case = new_case(network, head)
    case.gradients()
    assert 0 < case.native.gradient[-1] < case.native.gradient[-6], "some ratios are clipped"
    case.check_gradient()


@pytest.mark.parametrize("network", ["mlp", "mingru"])
@pytest.mark.parametrize("size", range(1, 18))
def test_gradients_match_at_every_tail_length(new_case, network, size):
    sizes = {
        "policy.hidden_size": size + 3,
        "env.obs_size": size,
        "policy.num_layers": size % 3 + 1,
    }
    case = new_case(
        network,
        "multi-discrete bytes" if size % 2 else "discrete",
        **sizes,
        **{"train.horizon": size + 1},
    )
    case.gradients(pieces=size + 1)
    case.check_gradient()


@every_case
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_optimizer_steps_match(new_case, network, head, optimizer):
    case = new_case(
        network,
        head,
        **{"train.optimizer": optimizer, "train.max_grad_norm": 0.05, "train.eps": 1e-4},
    )
    for step in (1, 2, 3):
        case.gradients()
        norms = [backend.apply_gradient(0.003, step) for backend in (case.native, case.oracle)]
        assert norms[0] == pytest.approx(norms[1], rel=1e-4) and norms[0] > 0.05
    ours, expected = case.native.weights(), case.oracle.weights()
    for name, _ in case.oracle.policy.named_parameters():
        before = case.weights[name].astype(float)
        np.testing.assert_allclose(
            ours[name] - before, expected[name] - before, atol=1e-5, err_msg=name
        )
        assert np.abs(expected[name] - before).max() > 1e-4
        close(case.native.moments()["momentum"][name], case.oracle.moments()["momentum"][name])


def test_a_gradient_that_is_not_finite_changes_nothing(new_case):
    case = new_case("mlp")
    case.gradients()
    for backend in (case.native, case.oracle):
        backend.gradient[3] = math.nan
        assert math.isnan(backend.apply_gradient(0.1, 1))
        assert all(np.array_equal(array, case.weights[n]) for n, array in backend.weights().items())


@pytest.mark.parametrize("shape", [(5, 17), (17, 5)])
def test_muons_update_is_nearly_the_polar_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    u, _, vh = np.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalize(torch.tensor(matrix)).numpy() @ vh.T
    assert np.allclose(core, np.diag(np.diag(core))) and np.all(np.abs(np.diag(core) - 1) < 0.35)


def test_no_gradient_crosses_the_end_of_an_episode(new_case):
    def gradient(scrambled):
        case = new_case("mingru", **{"env.idle": 0})
        rollout = case.rollout
        rollout.terminated[:, 4] = True
        rollout.obs[:, :5] += scrambled
        advantages = np.zeros_like(rollout.rewards)
        advantages[:, 5:] = 1
        case.native.aim(rollout, Objective(advantages, None, 0, 1, 9, math.inf, 0, 0))
        case.native.compute_gradient(pieces_of(rollout))
        return case.native.gradient[:-6].copy()

    assert gradient(0).any() and np.array_equal(gradient(0), gradient(3))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_staleness_correction_matches_decoupled_ppo(new_case, backend):
    """The first step is taken at the proximal weights, where PPO's ratio is 1 and nothing clips."""
    plain = {"train.vf_coef": 0, "train.ent_coef": 0, "train.normalize_advantages": False}
    plain |= {"train.gae_lambda": 0, "train.minibatch_size": 10**6, "train.max_grad_norm": None}
    case = new_case(
        "mlp", **plain, **{"train.backend": backend, "env.idle": 0, "collector.importance_cap": 1.1}
    )
    rollout, policy = case.rollout, case.oracle.policy
    given = {name: torch.tensor(array) for name, array in rollout.arrays.items()}

    logits, values, _ = policy(given["obs"].flatten(0, 2))
    logits, values = (
        logits.view(*rollout.values.shape, 3),
        values.detach().view(rollout.values.shape),
    )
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

    learner = Learner(case.native, case.config, case.pool, Ranks())
    learner.version = Version(1, case.weights)
    learner.update(rollout, 0)
    for name in ("trunk.encoder.weight", "actor.weight"):
        close(10 * case.native.moments()["momentum"][name], policy.get_parameter(name).grad, name)
