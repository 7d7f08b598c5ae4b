"""The recipe for MuJoCo: the wheel's headers and library, and Gymnasium's models."""

import importlib.util
import os
from pathlib import Path

from puffer.building.compiler import rpath_flags
from puffer.errors import MissingExtra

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
    if os.path.isfile(name):
        return name
    asset = _assets() / name
    return str(asset) if name[:1] != "." and os.path.isfile(asset) else os.path.expanduser(name)
