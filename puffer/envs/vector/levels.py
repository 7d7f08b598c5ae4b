"""Levels from files, packed one after another."""

import functools
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from puffer.errors import BadInput
from puffer.system.text import matching_files, read_utf8

MAX_FILE_BYTES = 1 << 30

SKIPPING = "--env.skip-bad-levels skips such levels"
MOVED = "give a new path with each that names it: --env.levels, --eval.env.levels or a set's source"

# Library.read_levels, with its limit chosen.
Reader = Callable[[bytes], tuple[bytes, bytes, int, int, tuple[int, int, str]]]

logger = logging.getLogger("puffer")


@dataclass(frozen=True, eq=False)
class Levels:
    data: np.ndarray  # uint8
    offsets: np.ndarray  # int64 [count + 1]
    extent: int  # the largest level's
    largest_at: str  # FILE:LINE
    skipped: int = 0
    first_skipped: str = ""  # FILE:LINE: REASON

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes()

    @functools.cached_property
    def digest(self) -> str:
        """Of the levels alone: moving their files or editing a comment does not change it."""
        digest = hashlib.sha256(self.data.data)
        digest.update(self.offsets.data)
        return digest.hexdigest()

    def check_extent(self, limit: int, setting: str) -> None:
        if self.extent > limit:
            raise BadInput(
                f"{self.largest_at}: this level spans {self.extent} cells, "
                f"and {setting} is {limit} ({SKIPPING})"
            )


def parse_levels(text: bytes, origin: str, reader: Reader) -> Levels:
    try:
        data, offsets, extent, line, (skipped, skipped_line, reason) = reader(text)
    except ValueError as error:
        raise BadInput(f"{origin}:{error.args[1]}: {error.args[0]} ({SKIPPING})") from None
    arrays = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64)
    return Levels(
        *arrays, extent, f"{origin}:{line}", skipped, f"{origin}:{skipped_line}: {reason}"
    )


def load_levels(pattern: str, reader: Reader) -> Levels:
    if not (files := matching_files(pattern)):
        raise BadInput(f"no file of levels matches {pattern} ({MOVED})")
    parts = [parse_levels(read_utf8(path, MAX_FILE_BYTES), str(path), reader) for path in files]
    if skipping := [part for part in parts if part.skipped]:
        count, kept = sum(part.skipped for part in skipping), sum(map(len, parts))
        first = skipping[0].first_skipped
        logger.warning("skipped %d of %d levels; the first is at %s", count, count + kept, first)
    if not any(parts):
        raise BadInput(f"there are no levels in {pattern}")
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    largest = max(parts, key=lambda part: part.extent)
    data = np.concatenate([part.data for part in parts])
    return Levels(data, np.cumsum(sizes, dtype=np.int64), largest.extent, largest.largest_at)
