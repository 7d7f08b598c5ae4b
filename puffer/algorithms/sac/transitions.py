"""Records, from a rollout or from demonstrations."""

from typing import NamedTuple

import numpy as np

from puffer.algorithms.imitation.demonstrations import Demonstrations
from puffer.algorithms.sac.critics import Critics
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.policy.architecture import Architecture


class Played(NamedTuple):
    """Each agent's transitions follow each other, in their order."""

    records: np.ndarray
    agents: np.ndarray
    ends: np.ndarray  # it is its episode's last


def played_in(rollout: Rollout, critics: Critics, needs_endings: bool = False) -> Played:
    """What an agent earns while it is idle, and any ending then, count toward its last action.

    Unless it `needs_endings`, a terminated transition has the next episode's first observation.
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
    if len(cut := np.flatnonzero((ended if needs_endings else rollout.truncated)[last])):
        slots = last[1][cut] // rollout.shape.final_period
        following[cut] = rollout.final_obs[segments[cut], slots, rows[cut]]
    records = critics.records(
        rollout.obs[acted],
        rollout.actions[acted],
        following,
        rollout.rewards[acted] + (earned[last] - earned[acted]),
        ~rollout.terminated[last],
    )
    return Played(records, rollout.blocks[segments] * rollout.shape.rows + rows, ended[last])


def shown_in(data: Demonstrations, name: str, net: Architecture, critics: Critics) -> np.ndarray:
    """An episode that was cut off has no observation after its last step, which is left out."""
    assert data.outcomes
    rewards, terminations = data.outcomes
    centre, radius = net.action_units.T
    actions = ((data.actions - centre) / np.where(radius, radius, 1)).clip(-1, 1)
    records = critics.records(data.obs, actions, np.roll(data.obs, -1, 0), rewards, ~terminations)
    if not len(kept := records[terminations | ~data.ends]):
        raise BadInput(f"{name} has no step that another follows, or that ends its episode")
    return np.asarray(kept)
