"""The experience of several teams, each in a rollout of its own, which feeds carry as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from puffer.experience.rollout import Rollout, SegmentShape

COMMON = ("logs", "blocks", "used_rows", "versions")


@dataclass(frozen=True)
class TeamShape(SegmentShape):
    """Its rows are the whole envs', and it has no state."""

    architecture: Any  # a Lineup
    own: tuple[SegmentShape, ...] = ()

    def fields(self) -> dict[str, tuple[tuple[int, ...], str]]:
        each = [shape.fields() for shape in self.own]
        named = {f"{team}/{name}": x for team, own in enumerate(each) for name, x in own.items()}
        return named | {name: each[0][name] for name in COMMON}

    @property
    def teams(self) -> Sequence[SegmentShape]:
        return self.own

    def new_rollout(self, segments: int, keeps_last_state: bool = False) -> Rollout:
        return TeamRollout(self, [x.new_rollout(segments, keeps_last_state) for x in self.own])


class TeamRollout(Rollout):
    """Of a Rollout's arrays, it has only the COMMON ones."""

    def __init__(self, shape: TeamShape, teams: Sequence[Rollout]) -> None:
        common = {name: np.zeros_like(teams[0].arrays[name]) for name in COMMON}
        vars(self).update(common)
        named = {f"{team}/{k}": x for team, own in enumerate(teams) for k, x in own.arrays.items()}
        self.shape, self.arrays, self._teams = shape, named | common, teams

    @property
    def teams(self) -> Sequence[Rollout]:
        return self._teams

    def all_logs(self) -> np.ndarray:
        return np.array([each.logs for each in (self, *self._teams)])
