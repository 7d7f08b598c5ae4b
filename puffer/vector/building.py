"""From an env's source to a shared object that this CPU can run."""

import os
import tempfile
from pathlib import Path

from puffer.errors import BadInput
from puffer.vector.catalog import BUNDLED, EnvSource

INCLUDE = BUNDLED / "include"


def binary_of(source: EnvSource, isa: str, spare_cache: Path | None = None) -> Path:
    """`spare_cache` serves where the user's cache folder cannot be written."""
    if source.bundled:
        return source.path.with_name(f"{isa}.so")
    if source.path.suffix == ".so":
        return source.path
    from puffer.vector import compiler

    try:
        return compiler.compile_env(source.path, isa, writable_cache(spare_cache), INCLUDE)
    except compiler.CompilerError as error:
        raise BadInput(f"cannot compile {source.path}: {error}") from None


def writable_cache(spare: Path | None) -> Path:
    for folder in filter(None, (_user_cache(), spare)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder.resolve()
        except OSError:
            continue
    raise BadInput("there is nowhere to compile the env: set PUFFER_CACHE to a writable folder")


def _user_cache() -> Path | None:
    if folder := os.environ.get("PUFFER_CACHE"):
        return Path(folder)
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(folder, "puffer")
    return Path(home, ".cache", "puffer") if (home := os.environ.get("HOME")) else None
