"""Paths that may be globs."""

import glob
import os
from pathlib import Path


def matching_files(pattern: str) -> list[Path]:
    """Takes a file, a folder or a glob. The order is the same on every machine."""
    if os.path.isfile(pattern):
        return [Path(pattern)]
    if os.path.isdir(pattern):
        pattern = f"{glob.escape(pattern)}/*"
    found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - Path takes no absolute glob
    return [Path(name) for name in found if os.path.isfile(name)]


def patterns_under(folder: Path, pattern: str | Path) -> list[str]:
    """As a plain path, and as a glob in which the folder's name is not one."""
    return [str(base / pattern) for base in (folder, Path(glob.escape(str(folder))))]
