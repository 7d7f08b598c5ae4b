"""Levels from files, packed one after another."""

import functools
import glob
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from puffer.errors import BadInput
from puffer.system.text import read_utf8

MAX_FILE_BYTES = 1 << 30

# An env's reader: from text to the levels' bytes, their offsets, the largest extent and its line.
Reader = Callable[[bytes], tuple[bytes, bytes, int, int]]


@dataclass(frozen=True, eq=False)
class Levels:
    data: np.ndarray  # uint8
    offsets: np.ndarray  # int64 [count + 1]
    extent: int  # the largest level's
    largest_at: str  # FILE:LINE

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
                f"{self.largest_at}: this level spans {self.extent} cells, and {setting} is {limit}"
            )


def parse_levels(text: bytes, origin: str, reader: Reader) -> Levels:
    try:
        data, offsets, extent, line = reader(text)
    except ValueError as error:
        raise BadInput(f"{origin}:{error.args[1]}: {error.args[0]}") from None
    arrays = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64)
    return Levels(*arrays, extent, f"{origin}:{line}")


def matching_files(pattern: str) -> list[Path]:
    """Takes a file, a folder or a glob. The order is the same on every machine."""
    if os.path.isfile(pattern):
        return [Path(pattern)]
    if os.path.isdir(pattern):
        pattern = f"{glob.escape(pattern)}/*"
    found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - Path takes no absolute glob
    return [Path(name) for name in found if os.path.isfile(name)]


def load_levels(pattern: str, reader: Reader) -> Levels:
    if not (files := matching_files(pattern)):
        raise BadInput(f"no file of levels matches {pattern}")
    parts = [parse_levels(read_utf8(path, MAX_FILE_BYTES), str(path), reader) for path in files]
    if not any(parts):
        raise BadInput(f"there are no levels in {pattern}")
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    largest = max(parts, key=lambda part: part.extent)
    data = np.concatenate([part.data for part in parts])
    return Levels(data, np.cumsum(sizes, dtype=np.int64), largest.extent, largest.largest_at)
