"""Records, from a rollout or from demonstrations."""

import numpy as np

from puffer.algorithms.imitation.demonstrations import Demonstrations
from puffer.algorithms.sac.critics import Critics
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.policy.architecture import Architecture


def played_in(rollout: Rollout, critics: Critics) -> np.ndarray:
    """What an agent earns while it is idle, and any ending then, count toward its last action.

    A terminated transition has the next episode's first observation.
    """
    horizon, ended = rollout.shape.horizon, rollout.terminated | rollout.truncated
    outcomes = np.where(ended | rollout.active[:, 1:], np.arange(horizon)[:, None], horizon)
    outcomes = np.minimum.accumulate(outcomes[:, ::-1], axis=1)[:, ::-1]  # the step of each one's
    segments, rows, steps = np.nonzero(
        (rollout.active[:, :-1] & (outcomes < horizon)).swapaxes(1, 2)
    )
    acted = segments, steps, rows
    last = segments, outcomes[acted], rows
    earned = rollout.rewards.cumsum(axis=1, dtype=float)
    following = rollout.obs[segments, last[1] + 1, rows]
    if len(cut := np.flatnonzero(rollout.truncated[last])):
        slots = last[1][cut] // rollout.shape.final_period
        following[cut] = rollout.final_obs[segments[cut], slots, rows[cut]]
    return critics.records(
        rollout.obs[acted],
        rollout.actions[acted],
        following,
        rollout.rewards[acted] + (earned[last] - earned[acted]),
        ~rollout.terminated[last],
    )


def unit_actions(actions: np.ndarray, net: Architecture) -> np.ndarray:
    """From the env's units to those from -1 to 1."""
    centre, radius = net.action_units.T
    return np.asarray(((actions - centre) / np.where(radius, radius, 1)).clip(-1, 1))


def shown_in(data: Demonstrations, name: str, net: Architecture, critics: Critics) -> np.ndarray:
    """An episode that was cut off has no observation after its last step, which is left out."""
    assert data.outcomes
    rewards, terminations = data.outcomes
    actions = unit_actions(data.actions, net)
    records = critics.records(data.obs, actions, np.roll(data.obs, -1, 0), rewards, ~terminations)
    if not len(kept := records[terminations | ~data.ends]):
        raise BadInput(f"{name} has no step that another follows, or that ends its episode")
    return np.asarray(kept)
