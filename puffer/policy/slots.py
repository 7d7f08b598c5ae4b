"""Giving a trained policy room for another number of things. Each goes through the same layers."""

from dataclasses import replace

import numpy as np

from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.weights import SCALING


def with_slots(
    net: Architecture, weights: dict[str, np.ndarray], slots: int
) -> tuple[Architecture, dict[str, np.ndarray]]:
    """For each of its Gymnasium Sequences."""
    sequences = any(part.fields for view in net.views for part in view.observation)
    if slots == net.settings.set_slots or not sequences:
        return net.with_settings(set_slots=slots), weights
    if len(net.views) > 1 or sum(p.part.is_set and x.kind == "set" for p, x in net.encoded()) < sum(
        bool(part.fields) for part in net.views[0].observation
    ):
        raise BadInput(
            f"policy.set_slots must stay {net.settings.set_slots}: these weights do not read every "
            "Sequence through the set encoder"
        )
    (view,) = net.views
    arrays = (replace(x, shape=(slots, x.shape[1])) if x.fields else x for x in view.observation)
    parts = tuple(replace(x, shape=(slots, x.shape[1])) if x.is_set else x for x in net.obs_parts)
    scaling = {
        name: np.concatenate(
            [
                np.resize(weights[name][old.elements], new.size)
                for old, new in zip(net.placed, parts, strict=True)
            ]
        )
        for name in SCALING
    }
    net = replace(net, obs_parts=parts, views=(replace(view, observation=tuple(arrays)),))
    return net.with_settings(set_slots=slots), dict(weights) | scaling
