"""Finding an env by name or by path."""

import os
from dataclasses import dataclass
from pathlib import Path

from puffer.errors import BadInput, suggestion
from puffer.system.storage import user_path

BUNDLED = Path(__file__).resolve().parents[1] / "_bundled"
DEFAULT_ENV_FILE = BUNDLED / "default_env"
SOURCE_SUFFIXES = (".c", ".h")


@dataclass(frozen=True)
class EnvSource:
    path: Path  # a source file, or a shared object

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def bundled(self) -> bool:
        return self.path.is_relative_to(BUNDLED)

    @property
    def reference(self) -> str:
        """Finds this env again from any working directory."""
        return self.name if self.bundled else str(self.path)

    @property
    def ini(self) -> Path | None:
        ini = self.path.with_suffix(".ini")
        return ini if ini.is_file() else None


def env_names() -> list[str]:
    """The names of the bundled envs."""
    return sorted(path.parent.name for path in BUNDLED.glob("envs/*/baseline.so"))


def default_env() -> str:
    """The env that was last named to build.sh."""
    return os.fsdecode(DEFAULT_ENV_FILE.read_bytes()) if DEFAULT_ENV_FILE.exists() else "breakout"


def find_env(env: str | os.PathLike[str]) -> EnvSource:
    """Takes a bundled env's name, or a path to a source file or to its folder."""
    text = os.fspath(env)
    name = text.lower().removeprefix("puffer_")
    if name in env_names():
        return EnvSource(BUNDLED / "envs" / name / f"{name}.c")
    if text and (path := source_at(text)):
        return EnvSource(path)
    if "/" in text or text.endswith((*SOURCE_SUFFIXES, ".so")):
        raise BadInput(f"no env at {text!r}: expected NAME.c or NAME.h, or a folder NAME with one")
    hint = suggestion(name, env_names()) or f": give a path, or one of {', '.join(env_names())}"
    raise BadInput(f"unknown env {text[:200]!r}{hint}")


def source_at(text: str) -> Path | None:
    try:
        path = user_path(text).resolve()
        if path.suffix in (*SOURCE_SUFFIXES, ".so") and path.is_file():
            return path
        stems = (path / path.name, path)
        candidates = (Path(f"{stem}{suffix}") for stem in stems for suffix in SOURCE_SUFFIXES)
        return next((candidate for candidate in candidates if candidate.is_file()), None)
    except (OSError, ValueError):  # too long a name, or a NUL in it
        return None
