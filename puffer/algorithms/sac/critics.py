"""The twin critics, and the record of a transition, which is laid out for them to read."""

import dataclasses
import functools
from typing import Any

import numpy as np

from puffer.algorithms.imitation.demonstrations import Demonstrations
from puffer.config.schema import Config
from puffer.envs.vector.interface import BOX, ObsPart
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.learning.replay import transitions_in
from puffer.policy.architecture import Architecture, Head
from puffer.policy.encoders import Encoder
from puffer.policy.picks import Pointer
from puffer.policy.weights import SCALING, Weights
from puffer.system.machine import round_up


@dataclasses.dataclass(frozen=True, kw_only=True)
class Critics(Architecture):
    """One network whose observation ends with an action, with a tower and a head for each twin.

    It reads the action's boxes. A head has an output for each entry of the choices, and a last one
    that is always counted: a value is the sum of that one and of those that were chosen.
    """

    policy: Architecture
    is_taught: bool = False  # records also hold an expert's action

    differentiates_last_part = True

    @classmethod
    def for_policy(cls, net: Architecture, config: Config) -> "Critics":
        parts = (dataclasses.replace(each, name=each.name or "obs") for each in net.obs_parts)
        own: dict[str, Any] = {"hidden_size": config.sac.critic_size}
        own |= {"num_layers": config.sac.critic_layers}
        if not net.is_built_in:
            own |= {"network": "mlp", "arguments": None, "layer_norm": True}
        return cls(
            obs_parts=(*parts, ObsPart("action", (len(net.action_sizes),), "float32")),
            encoders=(*net.encoders, Encoder()),
            settings=net.with_settings(critic="separate", critic_only_inputs=0, **own).settings,
            action_kinds=(),
            action_sizes=(),
            masked=False,
            policy=net,
            is_taught=config.train.imitates_expert,
        )

    @functools.cached_property
    def heads(self) -> tuple[Head, ...]:
        size = sum(self.policy.choice_sizes) + 1
        return Head("q1", 0, size), Head("q2", size, size)

    @functools.cached_property
    def pointers(self) -> tuple[Pointer, ...]:
        """Each twin values the rows or cells that the policy picks among, as that scores them."""
        return tuple(
            each._replace(first=head.first + each.first, is_declared=False)
            for head in self.heads
            for each in self.policy.pointers
        )

    @property
    def action_bytes(self) -> slice:
        return self.placed[-1].bytes

    def scaling(self, offset: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the policy's. A box needs none, and a choice is hidden."""
        is_box = np.equal(self.policy.action_kinds, BOX)
        return np.pad(offset, (0, len(is_box))), np.append(scale, is_box)

    def scaled_as(self, weights: Weights, policy: Weights) -> Weights:
        scaling = self.scaling(*(policy[name] for name in SCALING))
        return dict(weights) | dict(zip(SCALING, scaling, strict=True))

    @functools.cached_property
    def record(self) -> np.dtype:
        """`seen` has the action that was taken, and `next` room for one. The value at `next` counts
        by `goes_on` times gamma. `masks` has that at `next`, and then that at `seen`."""
        row, flags = (np.uint8, self.obs_bytes), round_up(self.policy.mask_size, 2)
        fields: list[tuple] = [("seen", *row), ("next", *row), ("reward", "f"), ("goes_on", "f")]
        taught = [("taught", "f", (len(self.policy.action_sizes),))] * self.is_taught
        return np.dtype([*fields, *taught, ("masks", bool, (2, flags))])

    def records(
        self,
        seen: tuple[np.ndarray, np.ndarray],
        actions: np.ndarray,
        following: tuple[np.ndarray, np.ndarray],
        *outcome: np.ndarray,
    ) -> np.ndarray:
        """Takes observations as they are stored, each with its masks; actions in the policy's
        units; and `reward` and `goes_on`. No expert has answered."""
        made = self.blank_records(len(actions))
        for which, (field, (rows, masks)) in enumerate([("next", following), ("seen", seen)]):
            made[field][:, : rows.shape[1] * rows.itemsize] = rows.view(np.uint8)
            made["masks"][:, which, : self.policy.mask_size] = masks
        made["seen"][:, self.action_bytes] = actions.astype(np.float32).view(np.uint8)
        made["reward"], made["goes_on"] = outcome
        return made

    def blank_records(self, count: int) -> np.ndarray:
        made = np.zeros(count, self.record)
        if self.is_taught:
            made["taught"] = np.nan
        return made

    def as_taken(self, actions: np.ndarray) -> np.ndarray:
        """From the env's units, in which choices count from 0, to the policy's."""
        own = self.policy.in_own_units(actions)
        return np.where(np.equal(self.policy.action_kinds, BOX), own.clip(-1, 1), own)


def played_in(rollout: Rollout, critics: Critics, steps: int, gamma: float) -> np.ndarray:
    """Each record spans up to so many steps: fewer where its episode or the rollout ends."""
    acted, last, following, rewards, masks = transitions_in(rollout)
    ended = rollout.terminated[last]
    is_followed = ~(ended | rollout.truncated[last])  # by the next of these transitions
    is_followed[:-1] &= (np.diff(acted[0]) == 0) & (np.diff(acted[2]) == 0)
    is_followed[-1:] = False
    ends, sums, shares = np.arange(len(rewards)), rewards.copy(), np.ones(len(rewards))
    for _ in range(steps - 1):
        longer = is_followed[ends]
        ends, shares = ends + longer, shares * gamma**longer
        sums += longer * shares * rewards[ends]
    seen, after = (rollout.obs[acted], rollout.masks[acted]), (following[ends], masks[ends])
    return critics.records(seen, rollout.actions[acted], after, sums, shares * ~ended[ends])


def shown_in(data: Demonstrations, name: str, critics: Critics) -> np.ndarray:
    """An episode that was cut off has no observation after its last step, which is left out."""
    assert data.outcomes
    rewards, terminations = data.outcomes
    following = np.roll(data.obs, -1, 0), np.roll(data.masks, -1, 0)
    actions = critics.as_taken(data.actions)
    records = critics.records((data.obs, data.masks), actions, following, rewards, ~terminations)
    if not len(kept := records[terminations | ~data.ends]):
        raise BadInput(f"{name} has no step that another follows, or that ends its episode")
    return np.asarray(kept)
