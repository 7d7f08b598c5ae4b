"""What a user's loss or algorithm is given. All of it is public."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from puffer.experience.rollout import Rollout
from puffer.learning.replay import transitions_in
from puffer.learning.returns import RewardScaler
from puffer.policy.distribution import Distribution
from puffer.policy.module import ByName, Heads, Policy, as_shown, scaled_obs, unroll


@dataclasses.dataclass
class Steps:
    """Each leads with the row. Indexing takes the same rows of all."""

    obs: Tensor  # raw and flat, as the policy takes it
    masks: Tensor  # [rows, entries of the choices]
    actions: Tensor  # [rows, dims]
    rewards: Tensor  # in the critic's units
    next_obs: Tensor  # it means nothing where terminated
    next_masks: Tensor
    terminated: Tensor
    truncated: Tensor
    log_probs: Tensor  # these three are by the weights that played
    values: Tensor
    advantages: Tensor
    agents: Tensor

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> "Steps":
        return Steps(*(each[rows] for each in vars(self).values()))


class Replay:
    """The newest steps. It grows as they come, so that a checkpoint holds few empty rows."""

    def __init__(self, capacity: int) -> None:
        if capacity < 1:
            raise ValueError(f"a replay's capacity must be at least 1, not {capacity}")
        self._capacity, self._added = int(capacity), 0
        self._kept: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, steps: Steps) -> None:
        steps = steps[-self._capacity :]
        places = torch.arange(self._added, self._added + len(steps)) % self._capacity
        self._added += len(steps)
        for name, new in vars(steps).items():
            kept = self._kept.get(name, new[:0])
            if len(kept) < len(self):
                more = min(2 * len(self), self._capacity) - len(kept)
                kept = torch.cat([kept, new.new_zeros(more, *new.shape[1:])])
            kept[places] = new.detach()
            self._kept[name] = kept

    def sample(self, rows: int) -> Steps:
        """With replacement."""
        if not len(self):
            raise ValueError("the replay is empty")
        return Steps(**self._kept)[torch.randint(len(self), (rows,))]


class Run:
    fraction = 0.0  # of the run that is over
    learning_rate = 0.0  # by the schedule
    step: Callable[[Tensor], None]  # of the run's optimizer, on a loss

    def __init__(self, policy: Policy, settings: dict[str, Any]) -> None:
        self.policy, self.settings, net = policy, settings, policy.architecture
        self.device, self.obs_size = policy.obs_scale.device, net.obs_size
        self.action_size, self.choices = len(net.action_sizes), net.choice_sizes
        with torch.no_grad():
            outputs = policy.outputs(torch.zeros(2, net.obs_size))
        self.sizes = ByName((name, each[0].numel()) for name, each in outputs.items())
        self._newest: tuple[Rollout, tuple[np.ndarray, ...]] | None = None

    def scaled(self, obs: Tensor) -> Tensor:
        """As the network reads it."""
        return scaled_obs(self.policy, obs)

    def parts(self, obs: Tensor) -> dict[str, Tensor]:
        placed = self.policy.architecture.placed
        return ByName((x.name or "obs", obs[:, at].unflatten(1, x.shape)) for x, at, _ in placed)

    def assess(self, outputs: Heads, steps: Steps) -> tuple[Tensor, Tensor]:
        """The log-probability of each row's action, and the entropy."""
        net, log_std = self.policy.architecture, self.policy.log_std
        masks = steps.masks if net.masked else None
        return Distribution(net, outputs["actor"], log_std, masks).assess(steps.actions)

    def replay(self, capacity: int) -> Replay:
        return Replay(capacity)

    def unroll(self) -> Heads:
        """The outputs at the newest steps, with a gradient that goes back through time."""
        assert self._newest, "there are no steps yet"
        rollout, (segments, steps, rows) = self._newest
        given = rollout.obs[:, :-1], rollout.active[:, :-1], rollout.terminated | rollout.truncated
        obs, active, ended = (self._tensor(x).transpose(0, 1).flatten(1, 2) for x in given)
        state = self._tensor(rollout.initial_state).flatten(0, 1)
        places = self._tensor((steps * len(rollout) + segments) * rollout.shape.rows + rows)
        heads = unroll(self.policy, obs, state, active, ended)
        return as_shown({name: each[places] for name, each in heads.items()})

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)


def steps_in(
    run: Run, rollout: Rollout, scaler: RewardScaler, advantages: np.ndarray
) -> tuple[Steps, tuple[np.ndarray, ...]]:
    """They become the run's newest. With their places in the rollout."""
    acted, last, following, rewards, following_masks = transitions_in(rollout)
    net, run._newest = rollout.shape.architecture, (rollout, acted)
    terminated, truncated = rollout.terminated[last], rollout.truncated[last]
    masks = next_masks = np.ones((len(rewards), sum(net.choice_sizes)), bool)
    if net.masked:  # after a termination, the rollout has the next episode's
        masks, next_masks = rollout.masks[acted], following_masks | terminated[:, None]
    actions = rollout.actions[acted]
    arrays = (
        *(net.as_numbers(rollout.obs[acted]), masks),
        actions if net.has_numbers else actions.astype(np.int64),
        *(scaler.scaled(rewards.astype(np.float32)), net.as_numbers(following), next_masks.copy()),
        *(terminated, truncated, rollout.log_probs[acted], rollout.values[acted]),
        *(advantages[acted], rollout.blocks[acted[0]] * rollout.shape.rows + acted[2]),
    )
    return Steps(*map(run._tensor, arrays)), acted
