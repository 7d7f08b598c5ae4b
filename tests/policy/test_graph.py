"""Graphs that are no chains, in C beside torch in float64."""

import numpy as np
import pytest
import torch
from oracle import Case, close

from puffer.learning.samples import Outputs
from puffer.policy import layers, packing
from puffer.policy.architecture import Head
from puffer.policy.layers import Layer
from puffer.policy.module import run_heads

pytestmark = pytest.mark.usefixtures("kernel_isa")
OBS, LEFT = 77, 45


def branching(activation, wants_gradient):
    """Two inputs. One layer has three readers, and one input has two."""

    def given(name, elements):
        size = (len(elements),)
        return Layer("input", name, size, size, elements=elements, wants_gradient=wants_gradient)

    def linear(name, source, size):
        shape = source.outputs
        return Layer("linear", f"trunk.{name}", shape, (size,), activation, sources=(source.name,))

    def join(name, *sources):
        size = (sum(each.outputs[0] for each in sources),)
        return Layer("join", name, size, size, sources=tuple(each.name for each in sources))

    left, right = given("left", range(LEFT)), given("right", range(LEFT, OBS))
    a, b = linear("a", left, 11), linear("b", right, 19)
    c, d = linear("c", a, 5), linear("d", a, 9)
    joins = [c]
    for each in d, right, a, b:
        joins.append(join(f"with {each.name}", joins[-1], each))
    last = linear("e", joins[-1], 13)
    heads = Head("actor", 0, 3), Head("critic", 3, 1)
    output = Layer("output", "output", (13,), (4,), sources=(last.name,), heads=heads)
    return (left, right, a, b, c, d, *joins[1:], last, output)


@pytest.fixture
def case_of(build_trainer, monkeypatch):
    def build(graph, **settings):
        for module in "layers", "packing", "module", "initial":
            monkeypatch.setattr(f"puffer.policy.{module}.graph_of", lambda net: graph)
        monkeypatch.setattr(packing, "_cached", packing.functools.cache(packing.Packing))
        return Case(build_trainer, "mlp", **{"env.obs_size": OBS} | settings)

    return build


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
@pytest.mark.parametrize("settings", [{}, {"env.density": 0.05, "env.bytes": True}])
def test_joins_and_shared_layers_match(case_of, activation, settings):
    case = case_of(branching(activation, wants_gradient=False), **settings)
    case.check_gradient()
    case.check_outputs()


def test_inputs_give_their_gradient_on_request(case_of):
    case = case_of(branching("tanh", wants_gradient=True), **{"train.normalize_obs": True})
    rollout, terms = case.rollout, case.terms()
    rollout.obs[..., 3] = 1e6  # clipped
    rollout.obs_gradient = np.zeros_like(rollout.obs)
    case.check_gradient(terms=terms)

    obs = torch.tensor(rollout.obs, dtype=torch.float64, requires_grad=True)
    active, (loss,) = torch.tensor(rollout.active[:, :-1]), terms[0].losses
    heads, _ = run_heads(case.oracle.policy, obs[:, :-1][active])
    arrays = [torch.tensor(each[:, :11])[active] for each in loss.arrays]
    outputs = Outputs(case.oracle.policy, heads, None, active[active])
    loss.in_torch(outputs, *arrays)[0].sum().backward()
    close(rollout.obs_gradient, obs.grad)
    assert not rollout.obs_gradient[..., 3].any()


def test_each_head_has_only_the_layers_that_it_needs(build_trainer):
    net = Case(build_trainer, "mlp", **{"policy.critic_only_inputs": 1}).architecture
    actor, critic = (
        {layer.name for layer in layers.leading_to(layers.graph_of(net), head.name)}
        for head in net.heads
    )
    assert "actor_obs" in actor and "obs" in critic and not actor & critic
