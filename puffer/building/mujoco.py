"""The recipe for MuJoCo: the wheel's headers and library, and Gymnasium's models."""

import importlib.util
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


def gymnasium_models() -> tuple[Path, ...]:
    assets = Path(_folder_of("gymnasium") or "", "envs", "mujoco", "assets")
    return tuple(assets / f"{name}.xml" for name in MODELS)
