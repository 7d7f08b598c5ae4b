"""Finding an env by name or by path."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from puffer.compat import sources as pufferlib
from puffer.errors import BadInput, suggestion
from puffer.store.files import user_path
from puffer.system.compiler import CXX_SUFFIXES
from puffer.system.text import BUNDLED

DEFAULT_ENV_FILE = BUNDLED / "default_env"
MUJOCO = BUNDLED / "envs" / "mujoco"
C_SUFFIXES = (".c", *CXX_SUFFIXES, ".h")
SOURCE_SUFFIXES = (*C_SUFFIXES, ".py")


@dataclass(frozen=True)
class EnvSource:
    path: Path  # a source file, or a shared object

    @property
    def name(self) -> str:
        if self.is_mujoco:
            return f"mujoco-{self.path.stem}"
        return self.path.parent.name if self.path.name == pufferlib.BINDING else self.path.stem

    @property
    def is_mujoco(self) -> bool:
        return self.path.parent == MUJOCO

    @property
    def is_class(self) -> bool:
        return self.path.suffix == ".py"

    @property
    def bundled(self) -> bool:
        return self.path.is_relative_to(BUNDLED)

    @property
    def reference(self) -> str:
        """Finds this env again from any working directory."""
        return self.name.replace("mujoco-", "mujoco:") if self.bundled else str(self.path)

    @property
    def ini(self) -> Path | None:
        beside = self.path.with_suffix(".ini"), self.path.with_name(f"{self.name}.ini")
        return next(filter(os.path.isfile, beside), None) or pufferlib.ini_of(self.path)


def env_names() -> list[str]:
    """The names of the bundled envs."""
    return sorted({path.parent.name for path in BUNDLED.glob("envs/*/*.so")})


def default_env() -> str:
    """The env that was last named to build.sh."""
    return os.fsdecode(DEFAULT_ENV_FILE.read_bytes()) if DEFAULT_ENV_FILE.exists() else "breakout"


def find_env(env: str | os.PathLike[str]) -> EnvSource:
    """Takes a bundled env's name, or a path to a source file or to its folder."""
    text = os.fspath(env)
    name = text.lower().removeprefix("puffer_")
    if name in env_names():
        return EnvSource(BUNDLED / "envs" / name / f"{name}.c")
    if name.startswith("mujoco:"):
        tasks = {path.stem: path for path in sorted(MUJOCO.glob("*.c"))}
        if (task := re.sub(r"-v5$|_", "", name.partition(":")[2])) not in tasks:
            raise BadInput(f"unknown env {text[:200]!r}: MuJoCo's are {', '.join(tasks)}")
        return EnvSource(tasks[task])
    if text and (path := source_at(text)):
        return EnvSource(path)
    if "/" in text or text.endswith((*SOURCE_SUFFIXES, ".so")):
        raise BadInput(
            f"no env at {text!r}: expected NAME.c, .cpp, .h or .py, or a folder NAME with one"
        )
    if re.fullmatch(r"[\w-]{1,200}-v\d+", text):
        raise BadInput(f"unknown env {text!r}: Gymnasium's are named as in gym:{text}")
    hint = suggestion(name, env_names()) or f": give a path, or one of {', '.join(env_names())}"
    raise BadInput(f"unknown env {text[:200]!r}{hint}")


def source_at(text: str) -> Path | None:
    try:
        path = user_path(text).resolve()
        if path.suffix == ".ini" and path.is_file():
            homes = path.with_suffix(""), pufferlib.folder_of(path, path.stem)
            return next(filter(None, (source_at(str(home)) for home in homes)), None)
        stems = (path / path.name, path)
        candidates = [path] if path.suffix in (*SOURCE_SUFFIXES, ".so") else []
        candidates += [Path(f"{stem}{suffix}") for stem in stems for suffix in C_SUFFIXES]
        candidates += [path / pufferlib.BINDING, *(Path(f"{stem}.py") for stem in stems)]
        found = next(filter(Path.is_file, candidates), None)
        return found and pufferlib.exporting(found)
    except BadInput:
        raise
    except (OSError, ValueError):  # too long a name, or a NUL in it
        return None
