"""Tasks pulled from a user's iterator, where every pull may claim real work."""

import json
import logging
import math
import numbers
import os
import queue
import reprlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from puffer._core.bindings import address_of, enter_phase, mark_progress
from puffer.envs.tasks import records
from puffer.envs.tasks.sources import Source
from puffer.errors import BadInput, RunFailed
from puffer.store.files import Appender, Folder, writing
from puffer.store.state import State
from puffer.system.processes import TICK_SECONDS, StallClock

Item = int | str  # a seed, or a level's text

MAX_TEXT = 1 << 20

logger = logging.getLogger("puffer")


class Journal:
    """Every pull, one JSON value a line. A resume takes those past `offset`, which are undealt."""

    def __init__(
        self, folder: Folder, name: str, offset: int, check: Callable[[object], Item]
    ) -> None:
        path, self.offset = folder.path / name, offset
        with writing(path), folder.open(name, "a+b") as file:
            if file.seek(0, os.SEEK_END) < offset:
                raise RunFailed(f"{path} is shorter than the checkpoint says: tasks would be lost")
            file.seek(offset)
            *lines, _ = file.read().split(b"\n")  # a kill may tear the last
        self.backlog: deque[tuple[Item, int]] = deque()  # with the size of each line
        end = offset
        for line in lines:
            try:
                self.backlog.append((check(json.loads(line)), len(line) + 1))
            except (ValueError, RecursionError) as error:
                raise RunFailed(f"{path} is damaged at byte {end}: {error}") from None
            end += len(line) + 1
        self._file = Appender(folder, name, end)

    def add(self, item: Item) -> None:
        line = json.dumps(item) + "\n"
        self._file.append(line)
        self.backlog.append((item, len(line)))

    def take(self) -> Item:
        item, size = self.backlog.popleft()
        self.offset += size
        return item

    def sync(self) -> None:
        self._file.sync()

    def close(self) -> None:
        self._file.close()


class Live(Source):
    """The iterator is made at the first pull, and lives on one thread, so that a wait can end."""

    def __init__(
        self,
        name: str,
        identity: str,
        factory: Callable[[], Iterable[object]],
        read_level: Callable[[str], np.ndarray],
        timeout: float,
        skip_bad_levels: bool = False,
    ) -> None:
        self._name, self.identity, self._timeout = name, identity, timeout
        self._factory, self._read_level = factory, read_level
        self._skips, self._skipped = skip_bad_levels, 0
        self._iterator: Iterator[object] | None = None
        self._exhausted = self._closed = False
        self._failure: RunFailed | None = None
        self._count = self._offset = 0
        self._journal: Journal | None = None
        self._levels: dict[int, tuple[str, np.ndarray]] = {}  # of unfinished tasks, by ticket
        self._requests: queue.SimpleQueue[int | None] | None = None
        self._replies: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def open(self, folder: Folder, name: str) -> None:
        """After any `restore`, and before the first `draw`."""
        self._journal = Journal(folder, name, self._offset, self._checked)

    def draw(self, count: int) -> np.ndarray:
        assert self._journal
        if self._failure:  # another collector has met it already
            raise self._failure
        backlog = self._journal.backlog
        if len(backlog) < count and not self._exhausted:
            try:
                self._await_pulls(count - len(backlog))
            except RunFailed as error:
                self._failure = error
                raise
        items = [self._journal.take() for _ in range(min(count, len(backlog)))]
        if self._exhausted and not backlog:
            self.ending = "has no more tasks from its source"
        tickets = np.arange(self._count, self._count + len(items))
        self._count += len(items)
        tasks = records.new_tasks(records.SEED_TASK, tickets, tickets)
        for task, item in zip(tasks, items, strict=True):
            if isinstance(item, str):
                task["kind"] = records.LEVEL_TASK
                self._levels[int(task["ticket"])] = (item, self._read_level(item))
            else:
                task["seed"] = item
        return self.locate(tasks)

    def _await_pulls(self, count: int) -> None:
        assert self._journal
        if not self._requests and not self._start_thread():
            enter_phase(f"pulling from {self._name}")  # only the watchdog can end this wait
            self._pull(count)
            return
        assert self._requests
        self._requests.put(count)
        clock = StallClock(self._timeout)
        while not clock.has_stalled(len(self._journal.backlog)):
            try:
                error = self._replies.get(timeout=TICK_SECONDS)
            except queue.Empty:
                mark_progress()
                continue
            if error:
                raise error
            return
        raise RunFailed(f"{self._name} gave no task for {self._timeout:g} s (base.stall_timeout)")

    def _start_thread(self) -> bool:
        requests: queue.SimpleQueue[int | None] = queue.SimpleQueue()

        def serve() -> None:
            while count := requests.get():
                try:
                    self._pull(count)
                    self._replies.put(None)
                except Exception as error:
                    self._replies.put(error)

        try:
            threading.Thread(target=serve, name=self._name, daemon=True).start()
        except RuntimeError:
            return False
        self._requests = requests
        return True

    def _pull(self, count: int) -> None:
        """Each item is in the journal before the next is claimed."""
        assert self._journal
        wanted = len(self._journal.backlog) + count
        while len(self._journal.backlog) < wanted:
            try:
                if self._iterator is None:
                    self._iterator = iter(self._factory())
                item = next(self._iterator)
            except StopIteration:
                self._exhausted = True
                break
            except (Exception, SystemExit) as error:
                raise RunFailed(f"{self._name}'s source raised {error!r}") from error
            if self._closed:
                return
            try:
                self._journal.add(self._checked(item))
                mark_progress()
            except BadInput as problem:
                self._refuse(item, problem)
        self._journal.sync()

    def _checked(self, item: object) -> Item:
        if (
            isinstance(item, numbers.Integral)
            and not isinstance(item, bool)
            and 0 <= int(item) < 2**64
        ):
            return int(item)
        if not isinstance(item, str) or len(item) > MAX_TEXT:
            raise BadInput("a task is a seed from 0 to 2^64 - 1, or a level's text of up to 1 MiB")
        self._read_level(item)
        return item

    def _refuse(self, item: object, problem: BadInput) -> None:
        message = f"{self._name}'s source gave {reprlib.repr(item)}: {problem}"
        if not (self._skips and isinstance(item, str)):
            raise RunFailed(message)
        self._skipped += 1
        if math.log10(self._skipped).is_integer():
            logger.warning("skipped %d bad levels so far; %s", self._skipped, message)

    def locate(self, tasks: np.ndarray) -> np.ndarray:
        for index in np.flatnonzero(tasks["kind"] == records.LEVEL_TASK):
            _, level = self._levels[int(tasks["ticket"][index])]
            tasks["level"][index] = address_of(level)
            tasks["level_size"][index] = len(level)
        return tasks

    def finish(self, finished: np.ndarray, now: int) -> None:
        for ticket in finished["task"]["ticket"].tolist() if self._levels else ():
            self._levels.pop(ticket, None)

    def state(self) -> State:
        return {
            "count": self._count,
            "offset": self._journal.offset if self._journal else self._offset,
            "levels": [(ticket, text) for ticket, (text, _) in self._levels.items()],
        }

    def restore(self, state: State) -> None:
        self._count, self._offset = state["count"], state["offset"]
        self._levels = {ticket: (text, self._read_level(text)) for ticket, text in state["levels"]}

    def reshard(self, states: list[State], epoch: int) -> None:
        raise BadInput(
            f"{self._name} has claimed tasks for {len(states)} ranks: resume with as many"
        )

    def close(self) -> None:
        self._closed = True
        if self._requests:
            self._requests.put(None)
        if self._journal:
            self._journal.close()
