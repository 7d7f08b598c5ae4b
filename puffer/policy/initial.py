"""A new policy's weights."""

import math
from collections.abc import Sequence

import numpy as np

from puffer.envs.vector.spaces import Spaces
from puffer.errors import require_torch
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of, tensors_of
from puffer.policy.lineup import Networks, each_network, joined
from puffer.policy.weights import SCALING, Weights

ACTOR_GAIN = 0.01  # the first policy is nearly uniform
GAINS = {  # by a layer's activation, or else by its kind
    "relu": math.sqrt(2),
    "gelu": math.sqrt(2),
    "set": math.sqrt(2),
    "pick": ACTOR_GAIN,
    "lstm": 2.0,  # 1 for each gate
    "conv": 0.25,  # one without an activation ends a residual block, which should start small
}
OWN_GAINS = {  # of some of a kind's matrices
    ("stamp", "places"): 0.0,  # at first, all cells are alike
    ("separable", "weight"): 0.5,  # it ends a residual block
}


def first_weights(
    net: Networks, spaces: Sequence[Spaces], seed: int, *, flat_critic: bool = False
) -> Weights:
    """`spaces` has those of each policy."""
    each = enumerate(zip(each_network(net), spaces, strict=True))
    return joined(
        net, [initial_weights(*own, seed ^ n << 32, flat_critic=flat_critic) for n, own in each]
    )


def initial_weights(
    architecture: Architecture, spaces: Spaces, seed: int, *, flat_critic: bool = False
) -> Weights:
    """The same for both backends, with the scaling that the env declares.

    A flat critic has no noise to pass for advantages before the first reward. It is slow to reach
    large values, so it suits normalised rewards, and games between equals.
    """
    gains: dict[str, float] = {}
    if architecture.is_built_in:
        weights = {
            name: np.zeros(shape, np.float32) for name, shape in tensors_of(architecture).items()
        }
        for layer in graph_of(architecture):
            first = next(iter(layer.tensors), "")
            gain = GAINS.get(layer.activation or layer.kind, 1.0)
            for name in (name for name, shape in layer.tensors.items() if len(shape) > 1):
                gains[name] = OWN_GAINS.get((layer.kind, name.rpartition(".")[2]), gain)
            if layer.is_score:  # attention starts nearly even
                gains[first] = ACTOR_GAIN
            if layer.kind == "norm":
                weights[first][:] = 1
            if layer.kind == "embedding":  # its entries are the next layer's inputs, of size 1
                gains[first] = math.sqrt(max(weights[first].shape))
    else:
        require_torch(f"policy.network = {architecture.settings.network}")
        from puffer.policy.module import build_policy

        weights = build_policy(architecture, seed).weights()
        weights["actor.bias"][:] = weights["critic.bias"][:] = 0
    rng = np.random.default_rng(seed)
    gains |= {f"{head.name}.weight": 0.0 if flat_critic else 1.0 for head in architecture.heads}
    gains[f"{architecture.heads[0].name}.weight"] = ACTOR_GAIN
    for name, gain in gains.items():
        if (weight := weights.get(name)) is None:  # declared picks may leave the actor none
            continue
        # The size that an orthogonal matrix's entries have, without LAPACK and its threads.
        longer_side = max(len(weight), weight[0].size)
        weight[:] = rng.standard_normal(weight.shape) * gain / math.sqrt(longer_side)
    scaling = spaces.obs_info.T[2:].copy()
    for (part, elements, _), encoder in architecture.encoded():
        if encoder.kind == "set":  # every slot takes the first's
            scaling[:, elements] = np.tile(scaling[:, elements][:, : part.shape[1]], part.shape[0])
    return weights | dict(zip(SCALING, scaling, strict=True))
