"""Muon in torch, which is the kernels' oracle, beside singular value decompositions."""

import itertools

import numpy as np
import pytest
import torch

from puffer.learning.optimizers import muon_step, orthogonalize
from puffer.policy.architecture import Head
from puffer.policy.layers import Cut, Layer


@pytest.mark.parametrize("smallest", [0.011, 0.05, 0.3])
def test_singular_values_of_a_hundredth_of_the_norm_come_near_one(smallest):
    values = torch.tensor([smallest, (1 - smallest**2) ** 0.5], dtype=torch.float64)
    found = orthogonalize(values.diag()).diag()
    assert found.min() > 0.67 and found.max() < 1.19


@pytest.mark.parametrize(
    ("layer", "name", "axis", "edges"),
    [
        (Layer("linear", "x", (90,), (40,)), "x.weight", 0, [0, 16, 32, 40]),
        (Layer("linear", "x", (5,), (40,)), "x.weight", 0, [0, 40]),
        (Layer("mingru", "x", (60,), (20,)), "x.weight", 0, [0, 16, 20, 36, 40, 56, 60]),
        (
            Layer("output", "x", (20,), (70,), heads=(Head("actor", 0, 70),)),
            "actor.weight",
            1,
            [0, 16, 20],
        ),
        (
            Layer("output", "x", (70,), (3,), heads=(Head("actor", 0, 3),)),
            "actor.weight",
            1,
            [0, 70],
        ),
    ],
)
def test_each_block_moves_along_its_own_polar_factor(layer, name, axis, edges):
    gradient = torch.tensor(np.random.default_rng(0).normal(size=layer.tensors[name]))
    weight, cut = torch.zeros_like(gradient), layer.cut(name)
    muon_step(weight, gradient, torch.zeros_like(gradient), cut, 0.9, 1.0, None)
    assert 0.7 < weight.square().sum(1).mean().sqrt() < 1.2
    for start, end in itertools.pairwise(edges):
        block = gradient.narrow(axis, start, end - start).numpy()
        if len(edges) > 2:
            squares = (block**2).sum(axis, keepdims=True)
            block = block / np.sqrt(squares + 0.03 * squares.mean())
        u, _, vh = np.linalg.svd(block, full_matrices=False)
        core = u.T @ weight.narrow(axis, start, end - start).numpy() @ vh.T / -cut.gain
        assert np.allclose(core, np.diag(np.diag(core)))
        assert np.all(abs(np.diag(core) - 0.93) < 0.26)


def test_a_rare_input_moves_as_far_as_a_common_one_and_an_unseen_one_stays():
    gradient = torch.tensor(np.random.default_rng(0).normal(size=(64, 120)))
    gradient[:, 60:] *= 0.3
    gradient[:, -1] = 0
    weight, cut = torch.zeros_like(gradient), Cut.of(gradient.shape)
    muon_step(weight, gradient, torch.zeros_like(gradient), cut, 0.9, 1.0, None)
    moved = weight.norm(dim=0)
    assert moved[60:-1].mean() > 0.85 * moved[:60].mean() and moved[-1] == 0
