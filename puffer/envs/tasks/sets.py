"""One task set: its source, its blocks and its counts."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from puffer.envs.tasks import records
from puffer.envs.tasks.pools import Pools
from puffer.envs.tasks.sources import Finite, Source
from puffer.errors import BadInput
from puffer.store.state import State

RECENT_TASKS = 100

logger = logging.getLogger("puffer")


def share_out(weights: Sequence[float], envs: int) -> list[int]:
    """In proportion, to the nearest env; any positive weight gets at least one."""
    exact = np.array(weights) / sum(weights) * envs
    counts = np.maximum(np.floor(exact), exact > 0).astype(int)
    if np.count_nonzero(counts) > envs:
        raise BadInput(
            f"{np.count_nonzero(counts)} task sets need as many envs: raise vec.total_agents"
        )
    while counts.sum() < envs:
        counts[np.argmax(np.where(exact > 0, exact - counts, -np.inf))] += 1
    while counts.sum() > envs:
        counts[np.argmax(np.where(counts > 1, counts - exact, -np.inf))] -= 1
    return [int(count) for count in counts]


class TaskSet:
    def __init__(
        self, name: str, source: Source, blocks: range, share: float, scored: bool = True
    ) -> None:
        self.name, self.source, self.blocks, self.share = name, source, blocks, share
        self.scored = scored  # its episodes count in the run's own score
        self.pools: Pools | None = source.pools if isinstance(source, Finite) else None
        self.dealt = self.finished = self.solved = 0
        self.returned = np.zeros(0, records.TASK)  # dealt, and taken back unfinished
        self._recent = np.zeros((0, 2))  # score and perf

    @property
    def closed(self) -> bool:
        return bool(self.source.ending) and not len(self.returned)

    @property
    def done(self) -> bool:
        return bool(self.source.ending) and self.finished == self.dealt

    @property
    def normal(self) -> int:
        if self.pools:
            return int(self.pools.sizes[0])
        return self.source.size if isinstance(self.source, Finite) else 0

    def draw(self, count: int) -> np.ndarray:
        again, self.returned = self.returned[:count], self.returned[count:]
        fresh = self.source.draw(count - len(again))
        self.dealt += len(fresh)
        return np.concatenate([again, fresh]) if len(again) else fresh

    def finish(self, finished: np.ndarray, now: int) -> None:
        means = np.stack([records.mean_of(finished, name) for name in ("score", "perf")], axis=1)
        if self.pools and not self.finished and np.isnan(means[:, 1]).any():
            logger.warning("tasks.%s is not filtered, since the env reports no perf", self.name)
        self.finished += len(finished)
        self.source.finish(finished, now)
        self.solved += int(np.count_nonzero(means[:, 1] >= 1))
        self._recent = np.concatenate([self._recent, means])
        if not self.closed:  # or only the slowest of the last tasks would be left
            self._recent = self._recent[-max(RECENT_TASKS, len(means)) :]

    def log(self) -> dict[str, float]:
        _, easy, hard = self.pools.sizes.tolist() if self.pools else (0, 0, 0)
        log = {"share": self.share, "dealt": self.dealt, "finished": self.finished}
        log |= {"epoch": self.source.epoch, "normal": self.normal, "easy": easy, "hard": hard}
        log["recycled"] = self.pools.recycled if self.pools else 0
        if len(self._recent):
            log["score"], log["perf"] = self._recent.mean(axis=0).tolist()
        return {f"tasks/{self.name}/{key}": x for key, x in log.items() if not math.isnan(x)}

    def state(self) -> State:
        return {
            "identity": self.source.identity,
            "source": self.source.state(),
            "dealt": self.dealt,
            "finished": self.finished,
            "solved": self.solved,
            "returned": records.packed(self.returned),
            "recent": self._recent,
        }

    def check_same_source(self, state: State) -> None:
        if state["identity"] != self.source.identity:
            raise BadInput(
                f"tasks.{self.name}.source has other content than at the checkpoint: put it back, "
                "or start a new run with --load-model-path"
            )

    def restore(self, state: State) -> None:
        self.source.restore(state["source"])
        self.dealt, self.finished, self._recent = state["dealt"], state["finished"], state["recent"]
        self.solved = state["solved"]
        self.returned = self.source.locate(state["returned"].view(records.TASK).copy())
