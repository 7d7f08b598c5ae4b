"""Transitions, and the buffer that replays them.

A checkpoint only counts its records, and writes the new ones as a piece,
replay/FIRST-END.safetensors. So saving costs the same however many came before.
"""

import contextlib
import logging
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from puffer._core.bindings import Pool, draw_batches, mark_progress
from puffer.errors import RunFailed
from puffer.experience.rollout import Rollout
from puffer.store.files import Folder
from puffer.store.run_folder import REPLAY
from puffer.store.state import Damaged, State, read_tensors, tensor_file

PIECE_BYTES = 1 << 26  # at most, so that reading one takes little memory

logger = logging.getLogger("puffer")


class Transitions(NamedTuple):
    """A rollout's actions whose outcome it holds, each agent's together and in order."""

    acted: tuple[np.ndarray, ...]  # the segment, step and row of each
    last: tuple[np.ndarray, ...]  # and of its outcome, which is later if the agent then waited
    following: np.ndarray  # observations. After a termination, the next episode's first
    rewards: np.ndarray  # with what it earned while it waited
    masks: np.ndarray  # at `following`


def transitions_in(rollout: Rollout) -> Transitions:
    horizon, ended = rollout.shape.horizon, rollout.terminated | rollout.truncated
    outcomes = np.where(ended | rollout.active[:, 1:], np.arange(horizon)[:, None], horizon)
    outcomes = np.minimum.accumulate(outcomes[:, ::-1], axis=1)[:, ::-1]  # the step of each one's
    segments, rows, steps = np.nonzero(
        (rollout.active[:, :-1] & (outcomes < horizon)).swapaxes(1, 2)
    )
    acted = segments, steps, rows
    last = segments, outcomes[acted], rows
    earned = rollout.rewards.cumsum(axis=1, dtype=float)
    following, masks = (x[segments, last[1] + 1, rows] for x in (rollout.obs, rollout.masks))
    if len(cut := np.flatnonzero(rollout.truncated[last])):
        slots = last[1][cut] // rollout.shape.final_period
        following[cut] = rollout.final_obs[segments[cut], slots, rows[cut]]
        if rollout.shape.has_final_masks:
            masks[cut] = rollout.final_masks[segments[cut], slots, rows[cut]]
    rewards = rollout.rewards[acted] + (earned[last] - earned[acted])
    return Transitions(acted, last, following, rewards, masks)


def _name(first: int, end: int) -> PurePath:
    return PurePath(REPLAY, f"{first:012}-{end:012}.safetensors")


def _pieces(folder: Folder) -> list[tuple[int, int]]:
    found = (re.fullmatch(r"(\d{12,})-(\d{12,})\.safetensors", x) for x in folder.names(REPLAY))
    return [(int(each[1]), int(each[2])) for each in found if each]


class Replay:
    """Records are numbered as they come, and number n lies at n % capacity."""

    def __init__(self, record: np.dtype, capacity: int, kept_checkpoints: int) -> None:
        self._records, self._kept_checkpoints = np.zeros(capacity, record), kept_checkpoints
        self._first = self._end = self._saved = 0
        self._borrowed = 0  # of the oldest records
        self._needed: list[int] = []  # the first record of each checkpoint that is still kept

    def __len__(self) -> int:
        return self._end - self._first

    def _put(self, first: int, records: np.ndarray) -> None:
        self._records[np.arange(first, first + len(records)) % len(self._records)] = records

    def add(self, records: np.ndarray) -> None:
        self._end += len(records)
        self._drop(len(self) - len(self._records))
        kept = records[-len(self._records) :]
        self._put(self._end - len(kept), kept)

    def _drop(self, count: int) -> None:
        """The oldest."""
        if count > 0:
            self._first, self._borrowed = self._first + count, max(self._borrowed - count, 0)

    def borrow(self, records: np.ndarray) -> None:
        """Another run's, before it has any of its own."""
        self.add(records)
        self._borrowed = len(self)

    def give_back(self, most_left: int) -> None:
        self._drop(self._borrowed - most_left)

    def shuffled(self, rng: np.random.Generator, most: int) -> np.ndarray:
        numbers = self._first + rng.permutation(len(self))[:most]
        return self._records.take(numbers % len(self._records))

    def keep(self, is_kept: Callable[[np.ndarray], np.ndarray]) -> None:
        """Drops the others. Those that stay get new numbers, and so are saved again."""
        places = np.arange(self._first, self._end) % len(self._records)
        if not (flags := is_kept(self._records)[places]).all():
            self._first, self._borrowed = self._end, int(flags[: self._borrowed].sum())
            self.add(self._records.take(places[flags]))

    def sample(
        self, pool: Pool, seed: int, updates: int, rows: int, dims: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives records and noise, as Batches has them."""
        records = np.empty((updates, rows), self._records.dtype)
        noise = np.empty((updates, 2, rows, dims), np.float32)
        draw_batches(pool, self._records, self._first, self._end, seed, records, noise)
        return records, noise

    def state(self) -> State:
        """As it will stand after `save`. A checkpoint that is written again counts once."""
        earlier = self._needed[:-1] if self._saved == self._end else self._needed
        needed = [*earlier, self._first][-self._kept_checkpoints :]
        return {"end": self._end, "needed": needed, "borrowed": self._borrowed}

    def restore(self, state: State) -> None:
        """`load` brings the records."""
        self._first = self._end = self._saved = state["end"]
        self._needed, self._borrowed = state["needed"], state["borrowed"]

    def save(self, folder: Folder) -> None:
        """Until the checkpoint is written, a resume may need what any earlier one does."""
        for first, end in _pieces(folder):
            if end > self._saved or end <= min(self._needed, default=0):
                folder.remove(_name(first, end))
        most = max(PIECE_BYTES // self._records.itemsize, 1)
        for first in range(max(self._saved, self._first), self._end, most):
            end = min(first + most, self._end)
            records = self._records.take(np.arange(first, end) % len(self._records))
            folder.write(_name(first, end), *tensor_file({"records": records.view(np.uint8)}, {}))
            mark_progress()
        self._saved, self._needed = self._end, self.state()["needed"]

    def load(self, folder: Folder) -> None:
        """From the newest back. A piece that is lost takes the older ones with it."""
        starts = {end: first for first, end in _pieces(folder)}
        wanted = max(self._needed[-1] if self._needed else 0, self._end - len(self._records))
        with contextlib.suppress(KeyError, Damaged):
            while self._first > wanted:
                records = self._read(folder, starts[self._first], self._first)[
                    wanted - self._first :
                ]
                self._first -= len(records)
                self._put(self._first, records)
        self._borrowed = max(self._borrowed - (self._first - (self._needed or [0])[-1]), 0)
        if self._first > wanted:
            logger.warning(
                "%s is missing or damaged before transition %s: going on with the newest %s",
                *(folder.path / REPLAY, f"{self._first:,}", f"{len(self):,}"),
            )

    def _read(self, folder: Folder, first: int, end: int) -> np.ndarray:
        name = _name(first, end)
        mark_progress()
        try:
            with folder.open(name, "rb") as file:
                stored = read_tensors(file)[0]["records"]
        except OSError as error:
            raise RunFailed(f"cannot read {folder.path / name}: {error.strerror}") from None
        if stored.size != (end - first) * self._records.itemsize:
            raise Damaged("it holds other records than its name says")
        return stored.view(self._records.dtype)
