"""MuJoCo: the wheel's headers and library, Gymnasium's models, and its warnings in Python."""

import contextlib
import functools
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from puffer.errors import MissingExtra
from puffer.system.compiler import rpath_flags

MODELS = ("hopper", "half_cheetah", "walker2d_v5", "ant", "humanoid")


def _folder_of(package: str) -> Path | None:
    """Importing either would take longer than the rest of the start."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def mujoco_flags() -> list[str]:
    folder = _folder_of("mujoco")
    libraries = sorted(folder.glob("libmujoco.*")) if folder else []
    if not (folder and libraries):
        raise MissingExtra("MuJoCo is not installed: run pip install 'puffer-runtime[mujoco]'")
    rpath = rpath_flags(folder)
    return ["-isystem", str(folder / "include"), str(libraries[-1]), *rpath, "-pthread"]


def _assets() -> Path:
    return Path(_folder_of("gymnasium") or "", "envs", "mujoco", "assets")


def gymnasium_models() -> tuple[Path, ...]:
    return tuple(_assets() / f"{name}.xml" for name in MODELS)


def model_path(name: str) -> str:
    """As Gymnasium finds an `xml_file`, except that a file in the working directory comes first."""
    asset = _assets() / name
    if not name.startswith(".") and os.path.isfile(asset) and not os.path.isfile(name):
        return str(asset)
    return os.path.expanduser(name)  # noqa: PTH111  Path's raises for an unknown user


@functools.cache
def _take_over_warnings(mujoco: Any) -> None:
    import mmap

    said = memoryview(mmap.mmap(-1, 1 << 16)).cast("q")  # hashes, shared with forked workers

    def say_once(message: str) -> None:
        if said[(code := hash(message)) % len(said)] != code:
            said[code % len(said)] = code
            logging.getLogger("puffer").warning("MuJoCo says: %s", message)

    if hasattr(mujoco, "get_mju_user_warning") and not mujoco.get_mju_user_warning():
        mujoco.set_mju_user_warning(say_once)


class _ImportWatcher:
    """An env may import MuJoCo and load its model in one call."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "mujoco" else None
        if spec and spec.loader:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: run(module) or _take_over_warnings(module)
        return spec


@contextlib.contextmanager
def warnings_taken_over() -> Iterator[None]:
    """If MuJoCo is imported by its end, each warning is said once, and goes to no log file."""
    if "mujoco" in sys.modules:
        _take_over_warnings(sys.modules["mujoco"])
    sys.meta_path.insert(0, watcher := _ImportWatcher())
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)
