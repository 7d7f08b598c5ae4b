"""What a GPU run does differently, on stand-ins: `meta`, which holds no values and so refuses any
read, and `cpu:0`, which is the CPU under a name that only torch takes."""

import numpy as np
import pytest
import torch
from oracle import Case
from support import SMALL, configure, trained
from torch.utils._python_dispatch import TorchDispatchMode

import puffer
from puffer.config.defaults import acting_place
from puffer.envs.vector.interface import ObsPart
from puffer.experience.collector import FusedCollector
from puffer.experience.in_torch import TorchCollector
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Step
from puffer.policy import cuda_graphs
from puffer.policy.module import build_policy, unroll
from puffer.policy.placement import warn_if_cpu_is_faster
from puffer.policy.recurrent import scan_by_doubling, scan_by_steps

OPTIMIZERS = pytest.mark.parametrize("optimizer", ["adam", "muon"])
EAGER = {"train.cuda_graphs": False}


class Uploads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, given=(), named=None):
        result = function(*given, **named or {})
        is_copy = function is torch.ops.aten._to_copy.default
        self.count += is_copy and given[0].is_cpu and result.is_meta
        return result


@pytest.mark.slow
@OPTIMIZERS
@pytest.mark.parametrize("network", ["mlp", "mingru", "lstm"])
def test_an_update_waits_for_its_device_once(build_trainer, monkeypatch, network, optimizer):
    case = Case(build_trainer, network, **EAGER | {"train.optimizer": optimizer})
    monkeypatch.setattr(cuda_graphs, "QUEUED_DEVICES", ["meta"])
    backend = TorchBackend(build_policy(case.architecture).to("meta"), case.config.train)
    reads, uploads = [], []
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: reads.append(1) or [0] * len(self))
    for minibatches in 1, 3:
        with Uploads() as seen:
            backend.descend(
                case.terms(), [case.pieces(2)] * minibatches, Step(0.1, 1, ("approx_kl", 0.1))
            )
        uploads.append(seen.count)
    assert len(reads) == 2 and uploads[0] == uploads[1] > 0


@OPTIMIZERS
@pytest.mark.parametrize("ending", ["none", "target_kl", "nan"])
def test_an_update_that_cannot_stop_ends_as_one_that_can(
    build_trainer, monkeypatch, optimizer, ending
):
    target = 1e-9 if ending == "target_kl" else 1e9
    case = Case(build_trainer, "mlp", **EAGER | {"train.optimizer": optimizer})
    terms, minibatches, results = case.terms(), np.split(case.pieces(12), 4), []
    if ending == "nan":
        terms[0].losses[0].arrays.advantages.reshape(-1, 16)[minibatches[2]] = np.nan
    for queued in [], ["cpu"]:
        monkeypatch.setattr(cuda_graphs, "QUEUED_DEVICES", queued)
        backend = case.oracle_with(case.weights)
        done = backend.descend(terms, minibatches, Step(0.01, 1, ("approx_kl", target)))
        results.append((done._asdict(), dict(backend.weights()), backend.moments()))
    assert (done.steps, done.finite) == {
        "none": (4, True),
        "target_kl": (1, True),
        "nan": (2, False),
    }[ending]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("steps", [1, 2, 5, 16, 33])
def test_both_scans_give_the_same_states(steps):
    torch.manual_seed(steps)
    kept, added = torch.rand(2, steps, 3, 4, dtype=torch.float64)
    given = kept * (kept > 0.1), added, torch.rand(3, 4, dtype=torch.float64)
    torch.testing.assert_close(scan_by_doubling(*given), scan_by_steps(*given))


@pytest.mark.parametrize("network", ["mingru", "lstm"])
def test_whole_sequences_give_what_single_steps_do(build_trainer, network):
    policy = Case(build_trainer, network, **{"policy.critic": "separate"}).oracle.policy
    torch.manual_seed(0)
    obs = torch.randn(9, 5, *policy.architecture.obs_shape)
    active, ended = torch.rand(9, 5) > 0.3, torch.rand(9, 5) > 0.7
    state = torch.randn(5, policy.state_size, dtype=torch.float64)
    heads = unroll(policy, obs, state, active, ended)
    outputs, values = (heads[name].unflatten(0, (9, 5)) for name in ("actor", "critic"))
    for step, rows in enumerate(active):
        output, value, state = policy(obs[step], state, rows)
        state = state * ~ended[step, :, None]
        torch.testing.assert_close(
            (output[rows], value[rows]), (outputs[step, rows], values[step, rows, 0])
        )


@pytest.mark.parametrize(
    ("settings", "device"),
    [
        ({}, "cpu"),
        ({"policy.network": "mingru", "policy.hidden_size": 128, "policy.num_layers": 4}, "cpu"),
        ({"policy.hidden_size": 1024}, "cuda"),
        ({"policy.network": "mine:Net"}, "cuda"),
        ({"train.acting_device": "cuda:1"}, "cuda:1"),
    ],
)
def test_a_small_network_acts_on_the_cpu_whatever_learns(settings, device):
    config = configure("cartpole", {"train.device": "cuda"} | settings)
    assert acting_place(config, [ObsPart("", (4,), "float32")]).device == device


@pytest.mark.parametrize(
    ("shape", "settings", "device"),
    [
        ((3, 64, 64), {}, "cuda"),
        ((3, 6, 7), {}, "cpu"),
        ((3, 6, 7), {"policy.encoder": "conv"}, "cuda"),
        ((3, 64, 64), {"policy.encoder": "linear"}, "cpu"),
        ((3, 64, 64), {"policy.encoders": "screen:linear"}, "cpu"),
    ],
)
def test_a_convolution_acts_where_it_learns_whoever_chose_it(shape, settings, device):
    config = configure("cartpole", {"train.device": "cuda"} | settings)
    assert acting_place(config, [ObsPart("screen", shape, "uint8")]).device == device


def test_acting_and_learning_are_placed_apart(build_trainer):
    settings = SMALL | {"vec.total_agents": 128, "vec.num_threads": 4}
    for placed, backend, collector, buffers in [
        ({"train.device": "cpu:0"}, "torch", FusedCollector, 4),
        ({"train.acting_device": "cpu:0"}, "native", TorchCollector, 2),
    ]:
        trainer = build_trainer("cartpole", settings | placed)
        assert (trainer.learner.backend.name, trainer.envs.layout.buffers) == (backend, buffers)
        assert isinstance(trainer.make_collector(0), collector)
        assert trained("cartpole", settings | placed) != trained(
            "cartpole", settings | placed | {"seed": 1}
        )
    with pytest.raises(ValueError, match="acting_device 'abacus'"):
        puffer.train("cartpole", settings | {"train.acting_device": "abacus"})


LARGE = {"vec.total_agents": 4096, "train.horizon": 8, "train.minibatch_size": 32768}
SHALLOW = LARGE | {"policy.num_layers": 1, "policy.hidden_size": 128}


@pytest.mark.parametrize(
    ("env", "settings", "threads", "warns"),
    [
        ("breakout", {}, 1, True),
        ("breakout", SHALLOW, 16, True),
        ("breakout", SHALLOW, 2, False),
        ("breakout", SHALLOW | {"policy.network": "mingru", "policy.num_layers": 4}, 16, False),
        ("breakout", LARGE | {"policy.num_layers": 3, "policy.hidden_size": 512}, 16, False),
        ("sokoban", LARGE | {"policy.hidden_size": 16, "policy.encoder": "conv"}, 16, False),
        ("pendulum", {"train.algorithm": "sac", "policy.hidden_size": 128}, 1, True),
        ("breakout", {"policy.network": "support_networks:Plain"}, 16, False),
    ],
)
def test_a_run_on_a_gpu_is_told_where_the_cpu_is_faster(
    build_trainer, caplog, env, settings, threads, warns
):
    trainer = build_trainer(env, settings)
    for device in "cpu", "cuda":
        config = trainer.config.with_settings({"train.device": device})
        samples = trainer.learner.minibatch_size(config)
        warn_if_cpu_is_faster(config, [trainer.architecture], threads, samples)
    assert caplog.text.count("train.device = cpu is likely to be faster") == warns
