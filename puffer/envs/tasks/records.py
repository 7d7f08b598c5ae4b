"""The structs of csrc/vec/task_queue.h, and the queues through which blocks take tasks."""

import numpy as np

from puffer.store.state import State

NO_TASK, SEED_TASK, LEVEL_TASK, ORDINARY_EPISODE = range(4)

# `seed` is what a user calls the task: its seed, or its level's index. `ticket` is the source's.
_TASK_FIELDS = [
    ("kind", "u8"),
    ("seed", "u8"),
    ("ticket", "i8"),
    ("epoch", "i8"),
    ("level", "u8"),
    ("level_size", "u8"),
]
TASK = np.dtype(_TASK_FIELDS)
RECORD = np.dtype(
    [("task", TASK), *((name, "f8") for name in ("episodes", "return", "length", "score", "perf"))]
)
COUNTS = np.dtype(
    [*((name, "i8") for name in ("dealt", "taken", "finished", "closed")), ("padding", "i8", 12)]
)

TASKS_PER_ENV = 7  # waiting; with the one that it plays, an env accounts for at most eight


def new_tasks(kind: int, tickets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    tasks = np.zeros(len(tickets), TASK)
    tasks["kind"], tasks["ticket"], tasks["seed"] = kind, tickets, seeds
    return tasks


def mean_of(records: np.ndarray, name: str) -> np.ndarray:
    """For each task, over the agents that played it."""
    means: np.ndarray = records[name] / np.maximum(records["episodes"], 1)
    return means


def packed(array: np.ndarray) -> np.ndarray:
    """A copy that a checkpoint can hold; `.view` turns it back."""
    return np.frombuffer(array.tobytes(), np.uint8)


class TaskQueues:
    """A method may be given only blocks that are idle."""

    def __init__(self, block_envs: np.ndarray) -> None:
        blocks, widest = len(block_envs), int(block_envs.max())
        self._envs, self._capacity = block_envs.astype(np.int64), TASKS_PER_ENV * widest
        self.counts = np.zeros(blocks, COUNTS)
        self.waiting = np.zeros((blocks, self._capacity), TASK)
        self.running = np.zeros((blocks, widest), RECORD)
        self.finished = np.zeros((blocks, self._capacity + widest), RECORD)
        self._demand = np.zeros(blocks, np.int64)  # recent episodes between two refills

    def _held(self, blocks: slice) -> np.ndarray:
        held: np.ndarray = self.counts["dealt"][blocks] - self.counts["taken"][blocks]
        return held

    def any_short(self, blocks: slice) -> bool:
        short = self._held(blocks) < self._envs[blocks]
        return bool((short & (self.counts["closed"][blocks] == 0)).any())

    def gather(self, blocks: slice) -> np.ndarray:
        """Empties the records of finished tasks, in block order."""
        counts = self.counts["finished"][blocks]
        self._demand[blocks] = np.maximum(counts, self._demand[blocks] * 7 // 8)
        finished: np.ndarray = self.finished[blocks][
            np.arange(self.finished.shape[1]) < counts[:, None]
        ]
        counts[:] = 0
        return finished

    def room(self, blocks: slice) -> np.ndarray:
        """It follows demand, since a long queue delays the filter and claims work early."""
        envs = self._envs[blocks]
        wanted = np.minimum(2 * (envs + self._demand[blocks]), TASKS_PER_ENV * envs)
        room: np.ndarray = np.maximum(wanted - self._held(blocks), 0)
        return room

    def give(self, blocks: slice, tasks: np.ndarray, room: np.ndarray) -> None:
        owners = np.repeat(np.arange(len(room)), room)
        places = np.arange(len(owners)) - (np.cumsum(room) - room)[owners]
        if len(tasks) < len(owners):  # the last few go to the emptiest queues
            first = np.argsort(places + self._held(blocks)[owners], kind="stable")[: len(tasks)]
            owners, places = owners[first], places[first]
        dealt = self.counts["dealt"][blocks]
        self.waiting[blocks][owners, (dealt[owners] + places) % self._capacity] = tasks
        dealt += np.bincount(owners, minlength=len(room))

    def waiting_places(self, blocks: slice) -> tuple[np.ndarray, np.ndarray]:
        """Indexes `waiting[blocks]`, in the order of play."""
        owners, places = np.nonzero(np.arange(self._capacity) < self._held(blocks)[:, None])
        return owners, (self.counts["taken"][blocks][owners] + places) % self._capacity

    def state(self) -> State:
        arrays = {"counts": self.counts, "waiting": self.waiting, "running": self.running}
        return {name: packed(array) for name, array in arrays.items()} | {"demand": self._demand}

    def restore(self, state: State) -> None:
        for name in ("counts", "waiting", "running"):
            array = getattr(self, name)
            array[...] = state[name].view(array.dtype).reshape(array.shape)
        self._demand[:] = state["demand"]

    def unfinished(self, blocks: slice) -> np.ndarray:
        """The tasks that are running or waiting, in that order."""
        running = self.running[blocks]["task"]
        waiting = self.waiting[blocks][self.waiting_places(blocks)]
        return np.concatenate([running[running["kind"] != NO_TASK], waiting])

    def withdraw(self, blocks: slice) -> np.ndarray:
        tasks = self.unfinished(blocks)
        self.running[blocks]["task"]["kind"] = NO_TASK
        self.counts[blocks] = 0
        return tasks
