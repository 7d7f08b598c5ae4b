"""bfloat16: against torch in float64, and in whole runs."""

import math

import numpy as np
import pytest
import torch
from oracle import HEADS, Case, random_stack
from support import ENVS, KEEP_ALL, SMALL, cli, flags, rewind, trained, weights_of

import puffer
from puffer._core import bindings
from puffer._core.bindings import ALL_BUFFERS, bfloat16_on
from puffer.envs.cpu import amx_works, supported_isas
from puffer.errors import BadInput
from puffer.learning.backend import Step
from puffer.learning.native import NativeBackend
from puffer.policy.layers import graph_of, roundable
from puffer.policy.packing import packing_of

ROUNDED, PLAIN = {"train.precision": "bfloat16"}, {"train.precision": "float32"}
WIDE = {"policy.hidden_size": 64, "policy.num_layers": 2}
AUCTION = str(ENVS / "auction.c")
PICKING = SMALL | ROUNDED | WIDE | {"env.each": 2, "policy.activation": "tanh"}
NETWORKS = {
    "mlp": {"policy.num_layers": 3, "policy.layer_norm": True, "train.optimizer": "muon"},
    "lstm": {"policy.network": "lstm"},
    "mingru": {"policy.network": "mingru", "train.optimizer": "muon"},
}
# Without such a CPU, `tests/c/check.sh simde` runs these.
needs_bfloat16 = pytest.mark.usefixtures("rounding_isa")
needs_amx = pytest.mark.skipif("amx" not in supported_isas(), reason="needs AMX")


@pytest.fixture(params=[*filter(bfloat16_on, supported_isas())])
def rounding_isa(request, monkeypatch):
    monkeypatch.setenv("PUFFER_ISA", request.param)


@pytest.fixture
def refused_amx(monkeypatch):
    monkeypatch.setattr(bindings, "start_tiles", lambda _: "the system says no")
    amx_works.cache_clear()
    yield
    amx_works.cache_clear()


class RoundedProducts(torch.overrides.TorchFunctionMode):
    """Rounds the operands of each hidden product, both ways, and leaves all else in float64."""

    def __init__(self, case):
        super().__init__()
        graph = graph_of(case.architecture)
        names = [name for each in graph if each.name in roundable(graph) for name in each.tensors]
        names = [name for name in names if ".set.first." not in name]  # it reads the observation
        self.weights = [*map(case.oracle.policy.get_parameter, names)]
        self.weights += [torch.tensor(case.behaviour[name]).double() for name in names]

    def __torch_function__(self, function, types, given=(), options=None):
        if function is torch.Tensor.addmm:
            return given[0] + self.product(torch.nn.functional.linear, given[1], given[2].T)
        if function not in (torch.nn.functional.linear, torch.conv2d) or not any(
            torch.equal(given[1], each) for each in self.weights
        ):
            return function(*given, **options or {})
        out, bias = self.product(function, *given[:2], None, *given[3:]), given[2]
        return out if bias is None else out + bias.view(-1, *[1] * (given[1].ndim - 2))

    @staticmethod
    def product(function, inputs, weight, *rest):
        out = function(*(x + (x.bfloat16().double() - x).detach() for x in (inputs, weight)), *rest)
        if out.requires_grad:
            out.register_hook(lambda gradient: gradient.bfloat16().double())
        return out


def unclipped(case):
    """A rounding that crosses a corner, of the loss or of a ReLU, changes a whole row."""
    advantages = case.rng.normal(size=case.rollout.rewards.shape).astype("f")
    return case.ppo(advantages, None, 0, 1, 1e9, math.inf, 0.7, 0.05)


@needs_bfloat16
@pytest.mark.parametrize("seed", range(48))
def test_random_stacks_match_an_oracle_that_rounds(build_trainer, seed):
    torch.set_num_threads(1)
    settings = random_stack(np.random.default_rng(seed)) | ROUNDED
    settings |= {"vec.total_agents": (1, 3, 17)[seed % 3], "env.agents": 1}
    settings["policy.num_layers"] += settings["policy.network"] == "mlp"
    case = Case(build_trainer, "mlp", [*HEADS][seed % 4], **settings)
    with RoundedProducts(case):
        case.check_gradient(terms=unclipped(case))
        case.check_outputs()


@needs_bfloat16
def test_products_that_are_taken_in_parts_match_it_too(build_trainer):
    settings = {"policy.hidden_size": 790, "train.horizon": 3, "policy.activation": "tanh"}
    case = Case(build_trainer, "mlp", **ROUNDED | settings)
    with RoundedProducts(case):
        case.check_gradient(terms=unclipped(case))
        case.check_outputs()


@needs_bfloat16
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("head", HEADS)
def test_rounding_moves_the_gradient_and_the_outputs_little(build_trainer, network, head):
    settings = ROUNDED | {"policy.hidden_size": 64, "policy.activation": "tanh"}
    check_near_float32(Case(build_trainer, network, head, **settings))


@needs_bfloat16
def test_rounding_moves_picks_little(build_trainer):
    check_near_float32(Case.of(build_trainer(AUCTION, PICKING | {"policy.attention": False})))


@needs_bfloat16
def test_attention_rounds_as_the_oracle_does_and_moves_little(build_trainer):
    """At fully shaken weights, roundings that cross a set's ReLUs and maxima move the gradient by
    several percent, in the oracle too."""
    case = Case.of(build_trainer(AUCTION, PICKING))
    assert case.architecture.settings.attention
    with RoundedProducts(case):
        case.check_gradient(terms=unclipped(case))
        case.check_outputs()
    check_near_float32(Case.of(build_trainer(AUCTION, PICKING), shake=0.1))


def check_near_float32(case):
    terms, pieces = unclipped(case), case.pieces(None)
    plain = NativeBackend(packing_of(case.architecture), case.weights, case.config.train, case.pool)
    ours, exact = (case.gradient(each, terms, pieces)[:-6] for each in (case.native, plain))
    assert 0 < np.linalg.norm(ours - exact) < 0.03 * np.linalg.norm(exact)
    case.check_outputs()


@needs_bfloat16
@pytest.mark.parametrize("network", ["mlp", "lstm"])
@pytest.mark.parametrize("size", [9, 33, 150])
def test_muon_moves_as_in_float64(build_trainer, network, size):
    settings = ROUNDED | {"policy.hidden_size": size, "policy.activation": "tanh"}
    case = Case(build_trainer, network, **settings, **{"train.optimizer": "muon"})
    terms = unclipped(case)
    for backend in case.native, case.oracle:
        backend.descend(terms, [case.pieces(None)], Step(0.01, 1))
    for name, before in case.weights.items():
        if before.ndim > 1:
            ours, expected = (each.weights()[name] - before for each in (case.native, case.oracle))
            assert np.vdot(ours, expected) > 0.9 * np.vdot(expected, expected), name
            assert np.linalg.norm(ours) < 1.4 * np.linalg.norm(expected), name


@needs_bfloat16
@pytest.mark.parametrize("network", NETWORKS)
def test_acting_and_learning_round_alike(build_trainer, network):
    trainer = build_trainer("cartpole", SMALL | ROUNDED | NETWORKS[network])
    trainer.start()
    for _ in range(4):
        trainer.run_epoch()
    rollout = trainer.feed.next_rollout()
    played = rollout.log_probs.copy()
    trainer.learner.backend.reassess(rollout)
    assert np.array_equal(played, rollout.log_probs)


@needs_bfloat16
@pytest.mark.parametrize("network", NETWORKS)
def test_threads_and_a_resume_change_nothing_and_a_checkpoint_moves(network):
    settings = SMALL | KEEP_ALL | ROUNDED | NETWORKS[network] | {"policy.hidden_size": 104}
    expected = trained("memory", settings | {"vec.num_threads": 1}, run_dir="run")
    assert trained("memory", settings | {"vec.num_threads": 5}) == expected
    for precision in "float32", "bfloat16":
        rewind("run", 5)
        summary = puffer.train(resume="run", settings={"train.precision": precision})
        assert summary["precision"] == precision
        assert (weights_of("run") == expected) == (precision == "bfloat16")


@needs_bfloat16
def test_the_layer_that_reads_the_observation_is_not_rounded():
    settings = SMALL | {"policy.num_layers": 1, "train.optimizer": "muon"}
    assert trained("cartpole", settings | ROUNDED) == trained("cartpole", settings | PLAIN)


@needs_bfloat16
def test_the_exported_policy_chooses_as_the_rounded_one_did(build_trainer):
    """A header and an ONNX model are tested against `load_policy`."""
    summary = puffer.train("cartpole", ROUNDED | {"train.total_timesteps": 200_000})
    start = {"load_model_path": f"{summary['run_dir']}/policy.safetensors"}
    trainer = build_trainer("cartpole", ROUNDED | start)
    trainer.batch.start()
    collector = trainer.make_collector(ALL_BUFFERS)
    collector.carried.greedy, rollout = True, collector.new_rollout()
    collector.collect(rollout, trainer.learner.version)
    obs = rollout.obs[:, :-1].reshape(-1, 4)
    chosen, _ = puffer.load_policy(summary["run_dir"]).act(obs, greedy=True)
    differs = chosen.numpy().ravel() != rollout.actions.ravel()
    assert differs.mean() < 0.01
    assert (np.exp(rollout.log_probs.ravel()[differs]) < 0.52).all(), "only at ties"


@needs_bfloat16
def test_workers_that_were_forked_before_the_policy_was_built_round_alike():
    """In a new process, which has not yet asked for AMX."""
    settings = SMALL | ROUNDED | {"policy.num_layers": 2, "policy.hidden_size": 40}
    in_workers = settings | {"env.vectorizer": "workers", "vec.num_threads": 3}
    result = cli("train", "gym:CartPole-v1", *flags(in_workers), "--run-dir=run")
    assert result.returncode == 0, result.stderr
    assert weights_of("run") == trained("gym:CartPole-v1", settings | {"env.vectorizer": "sync"})


def how_trained(settings):
    summary = puffer.train("cartpole", SMALL | WIDE | settings)
    return summary["isa"], summary["precision"], weights_of(summary["run_dir"])


@needs_amx
def test_a_wide_network_takes_amx_unless_another_set_is_named(monkeypatch):
    *used, on_tiles = how_trained({})
    assert used == ["amx", "bfloat16"]
    monkeypatch.setenv("PUFFER_ISA", "avx512")
    *used, on_vectors = how_trained(ROUNDED)
    assert used == ["avx512", "bfloat16"]
    assert on_tiles != on_vectors, "tiles add in another order"


@needs_amx
@pytest.mark.parametrize("settings", [PLAIN, {"policy.hidden_size": 48}, {"policy.num_layers": 1}])
def test_a_run_that_would_not_use_amx_does_not_ask_for_it(refused_amx, caplog, settings):
    assert how_trained(settings)[:2] == ("avx512", "float32")
    assert "AMX" not in caplog.text


@needs_amx
def test_a_run_that_is_refused_amx_says_so_once_and_goes_on(refused_amx, caplog):
    assert how_trained({})[:2] == ("avx512", "float32")
    assert how_trained(ROUNDED)[:2] == ("avx512", "bfloat16")
    assert caplog.text.count("this CPU has AMX, but it is not used: the system says no") == 1


def test_what_cannot_run_in_bfloat16_is_refused_by_name(monkeypatch):
    with pytest.raises(BadInput, match=r"with train\.backend = torch, train\.precision must"):
        puffer.train("cartpole", SMALL | ROUNDED | {"train.backend": "torch"})
    monkeypatch.setenv("PUFFER_ISA", "baseline")
    with pytest.raises(BadInput, match="needs a CPU with avx512_bf16"):
        puffer.train("cartpole", SMALL | ROUNDED)
    assert puffer.train("cartpole", SMALL | {"policy.hidden_size": 64})["precision"] == "float32"
