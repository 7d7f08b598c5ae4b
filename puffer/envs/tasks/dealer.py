"""Dealing every set's tasks to its blocks, and folding in what the blocks report."""

import json
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from puffer.envs.tasks import records
from puffer.envs.tasks.live import Live
from puffer.envs.tasks.pools import recycle_oldest
from puffer.envs.tasks.records import TaskQueues
from puffer.envs.tasks.sets import TaskSet
from puffer.envs.tasks.sources import Finite, Ordinary
from puffer.errors import BadInput
from puffer.ranks import Ranks
from puffer.store.files import Folder
from puffer.store.state import State

QUEUES_KEY = "hands"  # in a checkpoint

logger = logging.getLogger("puffer")


class Dealer:
    """Threads may deal to different blocks at once. Given the same calls, it deals the same."""

    def __init__(
        self, sets: Sequence[TaskSet], block_envs: np.ndarray, floor: int = 0, trace: bool = False
    ) -> None:
        self.sets, self.queues = sets, TaskQueues(block_envs)
        self._weighted = [each for each in sets if each.blocks]
        # [blocks]
        self.unscored = np.array([not each.scored for each in sets for _ in each.blocks])
        self._floor, self._tracing = floor, trace
        self._traced: list[tuple[TaskSet, np.ndarray]] = []
        self._clock = 0
        self._lock = threading.Lock()

    def open_journals(self, folder: Folder | None, rank: int) -> None:
        for each in self._weighted:
            if isinstance(each.source, Live):
                if not folder:
                    raise BadInput(
                        f"tasks.{each.name} is live: only a training run may claim its tasks"
                    )
                each.source.open(folder, f"tasks/{each.name}.{rank}.jsonl")

    def _sets_in(self, blocks: slice) -> Iterator[tuple[TaskSet, slice]]:
        for each in self._weighted:
            first, end = max(blocks.start, each.blocks.start), min(blocks.stop, each.blocks.stop)
            if first < end:
                yield each, slice(first, end)

    def refill(self, blocks: slice) -> None:
        self.fold(blocks)
        with self._lock:
            for each, own in self._sets_in(blocks):
                room = self.queues.room(own)
                self.queues.give(own, each.draw(int(room.sum())), room)
                self.queues.counts["closed"][own] = each.closed

    def fold(self, blocks: slice) -> None:
        with self._lock:
            for each, own in self._sets_in(blocks):
                if self.queues.counts["finished"][own].any():
                    finished = self.queues.gather(own)
                    self._clock += 1
                    each.finish(finished, self._clock)
                    if self._tracing:
                        self._traced.append((each, finished))
            self._keep_enough_normal_tasks()

    def _keep_enough_normal_tasks(self) -> None:
        filtered = [(each.name, each.pools) for each in self._weighted if each.pools]
        for name, pools in filtered:
            if pools.starving:
                # Later times show in tasks/NAME/recycled, without a line for each.
                level = logging.DEBUG if pools.recycled else logging.WARNING
                notice = "tasks.%s is out of normal tasks: recycled %d easy and %d hard"
                logger.log(level, notice, name, *pools.sizes[1:])
                pools.recycle(pools.parked())
        lacking = self._floor - sum(each.normal for each in self._weighted)
        if lacking > 0 and any(pools.sizes[1:].any() for _, pools in filtered):
            recycle_oldest([pools for _, pools in filtered], lacking)

    def lacks_tasks(self, blocks: slice) -> bool:
        """These blocks have nothing to play, and will get nothing."""
        counts = self.queues.counts[blocks]
        playing = self.queues.running[blocks]["task"]["kind"].any()
        idle = not playing and (counts["taken"] == counts["dealt"]).all()
        return bool(idle) and all(each.closed for each, _ in self._sets_in(blocks))

    @property
    def ending(self) -> str:
        """Why the run is over: a live source has run out, or every set with max_epochs has."""
        limited = [
            s for s in self._weighted if isinstance(s.source, Finite) and s.source.max_epochs
        ]
        over = [s for s in self._weighted if isinstance(s.source, Live) and s.done]
        over = over or (limited if all(each.done for each in limited) else [])
        return "; ".join(f"tasks.{each.name} {each.source.ending}" for each in over)

    def log(self) -> dict[str, float]:
        named = (each for each in self.sets if not isinstance(each.source, Ordinary))
        return {key: value for each in named for key, value in each.log().items()}

    def take_finished(self) -> list[dict[str, Any]]:
        """Each task that has finished since the last call, with the means of its agents."""
        traced, rows = self._traced[:], []
        del self._traced[: len(traced)]  # a collector's thread may be appending
        names = "return", "length", "perf", "score"
        for each, finished in traced:
            ordinary = isinstance(each.source, Ordinary)
            columns = [finished["task"]["seed"], finished["task"]["epoch"]]
            columns += [records.mean_of(finished, name) for name in names]
            for task, epoch, *means in zip(*(c.tolist() for c in columns), strict=True):
                row = {"set": None, "task": None} if ordinary else {"set": each.name, "task": task}
                own = {
                    k: x if math.isfinite(x) else None for k, x in zip(names, means, strict=True)
                }
                rows.append(row | {"epoch": epoch} | own | {"length": round(means[1])})
        return rows

    def take_trace(self) -> str:
        return "".join(json.dumps(row) + "\n" for row in self.take_finished())

    def state(self) -> State:
        """With every block idle, and folded."""
        sets = {
            each.name: each.state() | {"open_epoch": self._open_epoch(each)} for each in self.sets
        }
        return {"sets": sets, QUEUES_KEY: self.queues.state(), "clock": self._clock}

    def _open_epoch(self, task_set: TaskSet) -> int:
        """The earliest that is not finished."""
        blocks = slice(task_set.blocks.start, task_set.blocks.stop)
        unfinished = np.concatenate([self.queues.unfinished(blocks), task_set.returned])
        return int(unfinished["epoch"].min(initial=task_set.source.epoch))

    def restore(self, states: list[State], ranks: Ranks) -> None:
        """Takes every saved rank's state. It pulls nothing from any source."""
        for each in self.sets:
            each.check_same_source(states[0]["sets"][each.name])
        if len(states) != ranks.size:
            for each in self._weighted:
                saved = [state["sets"][each.name] for state in states]
                each.source.reshard(
                    [s["source"] for s in saved], min(s["open_epoch"] for s in saved)
                )
                each.dealt = each.finished = sum(s["finished"] for s in saved) * ranks.is_first
            return
        queues, self._clock = self.queues, ranks.own(states)["clock"]
        queues.restore(ranks.own(states)[QUEUES_KEY])
        for each in self.sets:
            each.restore(ranks.own(states)["sets"][each.name])
        for each, own in self._sets_in(slice(0, len(queues.counts))):
            places = queues.waiting_places(own)
            queues.waiting[own][places] = each.source.locate(queues.waiting[own][places])
        self._keep_enough_normal_tasks()

    def adopt_running_episodes(self) -> None:
        """For when a resume turns tracing on, in a run without task sets."""
        self.queues.running["task"]["kind"] = records.ORDINARY_EPISODE

    def take_back(self) -> None:
        """For when the envs restart: unfinished tasks are dealt again, before any new ones."""
        for each, own in self._sets_in(slice(0, len(self.queues.counts))):
            each.returned = np.concatenate(
                [each.source.locate(self.queues.withdraw(own)), each.returned]
            )

    def close(self) -> None:
        for each in self.sets:
            each.source.close()
