"""The twin critics, and the record of a transition, which is laid out for them to read."""

import dataclasses

import numpy as np

from puffer.envs.vector.interface import ObsPart
from puffer.policy.architecture import Architecture, Head
from puffer.policy.encoders import Encoder
from puffer.policy.weights import SCALING, Weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class Critics(Architecture):
    """One network whose observation ends with an action, with a tower and a head for each twin."""

    differentiates_last_part = True
    heads = Head("q1", 0, 1), Head("q2", 1, 1)

    @classmethod
    def for_policy(cls, net: Architecture) -> "Critics":
        parts = (dataclasses.replace(each, name=each.name or "obs") for each in net.obs_parts)
        own = {} if net.is_built_in else {"network": "mlp", "arguments": None, "layer_norm": True}
        return cls(
            obs_parts=(*parts, ObsPart("action", (len(net.action_sizes),), "float32")),
            encoders=(*net.encoders, Encoder()),
            settings=net.with_settings(critic="separate", critic_only_inputs=0, **own).settings,
            action_kinds=(),
            action_sizes=(),
            masked=False,
        )

    @property
    def action_bytes(self) -> slice:
        return self.placed[-1].bytes

    def scaling(self, offset: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the policy's. An action needs none."""
        extra = 0, self.obs_parts[-1].size
        return np.pad(offset, extra), np.pad(scale, extra, constant_values=1)

    def scaled_as(self, weights: Weights, policy: Weights) -> Weights:
        scaling = self.scaling(*(policy[name] for name in SCALING))
        return dict(weights) | dict(zip(SCALING, scaling, strict=True))

    @property
    def record(self) -> np.dtype:
        """`seen` has the action that was taken, and `next` room for one. `goes_on` is 0 or 1."""
        row = np.uint8, self.obs_bytes
        return np.dtype([("seen", *row), ("next", *row), ("reward", "f"), ("goes_on", "f")])

    def records(
        self, obs: np.ndarray, actions: np.ndarray, following: np.ndarray, *outcome: np.ndarray
    ) -> np.ndarray:
        """Takes observations as they are stored, actions from -1 to 1, and the last two fields."""
        made = np.zeros(len(obs), self.record)
        for field, rows in ("seen", obs), ("next", following):
            made[field][:, : rows.shape[1] * rows.itemsize] = rows.view(np.uint8)
        made["seen"][:, self.action_bytes] = actions.astype(np.float32).view(np.uint8)
        made["reward"], made["goes_on"] = outcome
        return made
