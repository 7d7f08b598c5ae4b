"""A new policy's weights."""

import math

import numpy as np

from puffer.policy.architecture import Architecture
from puffer.policy.weights import Weights, flat_shapes
from puffer.vector.spaces import Spaces

ACTOR_GAIN = 0.01  # the first policy is nearly uniform


def initial_weights(architecture: Architecture, spaces: Spaces, seed: int) -> Weights:
    """The same for both backends, with the scaling that the env declares."""
    if architecture.runs_in_c:
        weights = {n: np.zeros(shape, np.float32) for n, shape in flat_shapes(architecture)}
        drawn = [name for name, array in weights.items() if array.ndim == 2]
    else:
        from puffer.policy.module import build_policy

        weights = build_policy(architecture, seed).weights()
        drawn = ["actor.weight", "critic.weight"]
        weights["actor.bias"][:] = weights["critic.bias"][:] = 0
    rng = np.random.default_rng(seed)
    trunk_gain = math.sqrt(2) if architecture.network == "mlp" else 1.0
    for name in drawn:
        gain = {"actor.weight": ACTOR_GAIN, "critic.weight": 1.0}.get(name, trunk_gain)
        shape = weights[name].shape
        # The size that an orthogonal matrix's entries have, without LAPACK and its threads.
        weights[name][:] = rng.standard_normal(shape) * gain / math.sqrt(max(shape))
    weights["obs_offset"][:], weights["obs_scale"][:] = spaces.obs_info.T[2:]
    return weights
