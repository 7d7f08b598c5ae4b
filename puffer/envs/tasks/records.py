"""The structs of csrc/vec/task_queue.h, as numpy types."""

import numpy as np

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
