"""Runs with CUDA graphs beside runs without: on a GPU if there is one, and on a stand-in.

The stand-in is the CPU. Its capture records torch's operations, and its replay repeats them on the
same memory with no Python between, so it has a real graph's blind spots.
"""

import contextlib
import gc
import inspect
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from oracle import Case
from support import DUEL, MASKED_QUIZ, MEDLEY, QUIZ, SMALL, epochs
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Step, Term
from puffer.policy import cuda_graphs
from puffer.policy.cuda_graphs import CudaGraphs
from puffer.policy.module import loaded_policy

NOTICE = "uses no CUDA graph"
SHORT = SMALL | {"train.total_timesteps": 600, "train.minibatch_size": 96, "vec.num_threads": 2}
SHORT |= {"train.learning_rate": 0.003}
IDLING = {"env.agents": 2, "env.idle": 0.2}
PICTURE = {"env.rows": 5, "env.columns": 5, "env.obs_size": 50, "env.bytes": True}
SAC = {"train.algorithm": "sac", "sac.batch_size": 20, "sac.updates_per_step": 0.01}
SAC |= dict.fromkeys(["train.minibatch_size", "train.replay_ratio"], "auto")
RUNS = {
    "muon": (MASKED_QUIZ, IDLING | {"train.optimizer": "muon", "env.dims": 2}),
    "boxes": (QUIZ, IDLING | {"train.optimizer": "adam", "env.continuous": True}),
    "mingru": (QUIZ, IDLING | {"policy.network": "mingru", "policy.num_layers": 1}),
    "lstm, self-play": (
        DUEL,
        {"policy.network": "lstm", "selfplay.enabled": True, "env.turns": True},
    ),
    "convolutions, fixed_lag": (
        QUIZ,
        PICTURE | {"policy.encoder": "conv", "collector.mode": "fixed_lag"},
    ),
    "embedding": (QUIZ, PICTURE | {"policy.encoder": "embedding"}),
    "sets, angles, an expert": (MEDLEY, {"train.imitate": "expert"}),
    "own network": (QUIZ, {"policy.network": "support_networks:Plain"}),
    "sac": (QUIZ, SAC | {"env.continuous": True, "sac.learning_starts": 100}),
}


class StandInGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.recorded = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default):
            raise RuntimeError("operation not permitted when stream is capturing")
        results = op(*args, **kwargs or {})
        if not (op.is_view or torch.Tag.inplace_view in op.tags):
            memory = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, results))
            self.recorded.append((op, *memory))
        return results

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, results in self.recorded:
            for old, new in zip(*map(tree_leaves, (results, op(*args, **kwargs))), strict=True):
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch, one_torch_thread):
    monkeypatch.setattr(CudaGraphs, "_is_spoilt", False)
    cuda_graphs._say_once.cache_clear()


@pytest.fixture
def stand_in(monkeypatch):
    signature = inspect.signature(torch.cuda.graph)
    for name, fake in {
        "CUDAGraph": StandInGraph,
        "graph": lambda *args, **kwargs: signature.bind(*args, **kwargs).args[0],
        "Stream": lambda: mock.Mock(torch.cuda.streams.Stream),
        "current_stream": lambda: mock.Mock(torch.cuda.streams.Stream),
        "stream": contextlib.nullcontext,
        "device": contextlib.nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(cuda_graphs, "QUEUED_DEVICES", ["cpu"])
    monkeypatch.setattr(cuda_graphs, "gc", mock.Mock(gc))  # it would take most of the time
    return "cpu:0"


@pytest.fixture(params=["stand_in", "real_gpu"])
def device(request, monkeypatch):
    if request.param == "stand_in":
        return request.getfixturevalue("stand_in")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return "cuda"


@pytest.fixture
def check_run(build_trainer, caplog):
    """A run ends with the weights of one that is asked for no graphs. Gives its notices."""

    def change(env, settings):
        trainer = build_trainer(env, settings)
        before = dict(trainer.learner.version.weights)
        trainer.start()
        assert len([*epochs(trainer)]) > 2
        after = trainer.learner.version.weights
        return np.concatenate([(after[x] - before[x]).ravel() for x in before if "obs_" not in x])

    def check(device, env, settings):
        settings = SHORT | settings | {"train.device": device, "train.acting_device": device}
        expected = change(env, settings | {"train.cuda_graphs": False})
        assert NOTICE not in caplog.text
        assert np.linalg.norm(change(env, settings) - expected) < 0.01 * np.linalg.norm(expected)
        return [each for each in caplog.messages if NOTICE in each]

    return check


@pytest.mark.parametrize("run", RUNS)
def test_graphs_learn_what_calls_do(device, check_run, monkeypatch, run):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda x: replays.append(x) or replay(x))
    assert check_run(device, *RUNS[run]) == []
    assert len(replays) > 20 and len(set(replays)) > 2


@pytest.mark.parametrize("network", ["mlp", "mingru"])
def test_two_buffers_act_through_one_graph(device, build_trainer, caplog, network):
    settings = {"train.acting_device": device, "vec.total_agents": 60, "vec.num_buffers": 2}
    Case(build_trainer, network, **settings).check_outputs()
    assert NOTICE not in caplog.text


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_graph_follows_each_descents_numbers_and_ends_early(
    device, build_trainer, caplog, optimizer
):
    case = Case(build_trainer, "mlp", **{"train.optimizer": optimizer, "train.cuda_graphs": False})
    policy = loaded_policy(case.architecture, case.weights).to(device)
    ours, oracle = TorchBackend(policy, replace(case.config.train, cuda_graphs=True)), case.oracle
    minibatches, number = np.array_split(case.pieces(14), 4), 1
    for rate, limit, poisoned, steps in (0.01, 1e9, 0, 4), (0.02, 1e-9, 0, 1), (0.005, 1e9, 1, 2):
        terms = case.terms()
        loss = terms[0].losses[0]
        loss.numbers = loss.numbers._replace(clip=20 * rate, entropy_coef=rate)
        shown = case.rollout.actions, np.ones_like(case.rollout.rewards), ImitationNumbers(9 * rate)
        terms.append(Term(case.rollout, [ImitationLoss(*shown)]))
        if poisoned:
            loss.arrays.advantages.reshape(-1, 16)[minibatches[2]] = np.nan
        step = Step(
            rate, number, ("approx_kl", limit), probed_pieces=2 * (1 - poisoned), tapers=True
        )
        done, expected = (each.descend(terms, minibatches, step) for each in (ours, oracle))
        assert (done.steps, done.finite) == (steps, not poisoned)
        assert np.hstack(done) == pytest.approx(np.hstack(expected), rel=1e-3, abs=1e-4)
        number += steps
    for name, weight in oracle.weights().items():
        np.testing.assert_allclose(ours.weights()[name], weight, atol=1e-4, err_msg=name)
    assert NOTICE not in caplog.text


@pytest.mark.parametrize("how", ["branch", "mask", "constant"])
def test_a_network_that_cannot_be_captured_trains_all_the_same(device, check_run, how):
    network = {"policy.network": "support_networks:Awkward", "policy.arguments": f"how={how}"}
    notices = check_run(device, QUIZ, network)
    assert [each.split()[0] for each in notices] == ["acting", "learning"]
    assert all("between the CPU and the GPU" in each for each in notices)


def test_a_graph_that_is_wrong_is_not_used(stand_in, check_run, monkeypatch):
    def replay_all_but_sums(graph, replay=StandInGraph.replay):
        graph.recorded = [each for each in graph.recorded if "add_" not in str(each[0])]
        replay(graph)

    monkeypatch.setattr(StandInGraph, "replay", replay_all_but_sums)
    (notice,) = check_run(stand_in, QUIZ, {})
    assert notice.startswith("learning") and "other results" in notice


def test_a_capture_that_fails_ends_every_graph(stand_in, check_run, monkeypatch):
    def fail_in_adam(graph, op, *more, record=StandInGraph.__torch_dispatch__):
        if "adam" in str(op):
            raise RuntimeError("CUDA error: operation failed\nand advice")
        return record(graph, op, *more)

    monkeypatch.setattr(StandInGraph, "__torch_dispatch__", fail_in_adam)
    learning, acting = check_run(stand_in, QUIZ, {})
    assert learning.endswith("operation failed") and "a capture has failed" in acting


def test_ranks_and_ever_new_sizes_go_without_graphs(stand_in, build_trainer, caplog):
    case = Case(build_trainer, "mlp")
    case.check_gradient()
    minibatches = [case.pieces(1 + size) for size in range(cuda_graphs.MOST_GRAPHS + 1)]
    done = case.oracle_with(case.weights).descend(case.terms(), minibatches, Step(0.01, 1))
    assert done.steps == len(minibatches)
    assert "ranks exchange" in caplog.text and "sizes keep changing" in caplog.text


@pytest.mark.parametrize("refusal", [0, 2])
def test_memory_is_pinned_once_and_until_it_is_freed(stand_in, monkeypatch, refusal):
    runtime = mock.Mock(**{"cudaHostRegister.return_value": refusal})
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(cuda_graphs, "_pinned", set())
    array = np.zeros(1 << 20)
    for _ in range(2):
        CudaGraphs("acting", torch.device(stand_in), True).pin(array)
    calls = [mock.call.cudaHostRegister(address := array.ctypes.data, 1 << 23, 0)]
    assert runtime.mock_calls == calls
    del array
    assert runtime.mock_calls == calls + [mock.call.cudaHostUnregister(address)] * (not refusal)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_runs_with_pinned_observations_follow_each_other_on_a_real_gpu(check_run):
    large = {"env.obs_size": 1000, "vec.total_agents": 512, "train.minibatch_size": 2048}
    for _ in range(2):
        assert check_run("cuda", QUIZ, large | {"train.total_timesteps": 3 * 4096}) == []
