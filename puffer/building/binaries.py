"""From an env's source to a shared object that this CPU can run."""

import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from puffer.building import compiler
from puffer.building.catalog import BUNDLED, EnvSource
from puffer.errors import BadInput, RunFailed, explained
from puffer.system.storage import user_path

INCLUDE = BUNDLED / "include"
RAYLIB_FILE = BUNDLED / "raylib"  # the folder that was last named to build.sh
MAX_SOURCE_BYTES = 1 << 28

_INCLUDES = re.compile(rb'^[ \t\xef\xbb\xbf]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)


@dataclass(frozen=True)
class BuildOptions:
    spare_cache: Path | None = None  # serves where the user's cache cannot be written
    raylib: str | None = None  # a folder with include/ and lib/
    flags: tuple[str, ...] = ()


class Binary(NamedTuple):
    path: Path
    own_files: dict[Path, bytes]  # what it takes to build it again, besides puffer's headers


def binary_of(source: EnvSource, isa: str, options: BuildOptions) -> Binary:
    if source.bundled and not options.flags:
        return Binary(source.path.with_name(f"{isa}.so"), {})
    if source.path.suffix == ".so":
        return Binary(source.path, {source.path: _read(source.path)})
    main, flags, advice = source.path, list(options.flags), ""
    included = _included_names(source.path, set())
    if "pufferenv.h" in included:
        raylib = _raylib_flags(options.raylib)
        if not raylib:
            advice = "raylib was not found: give --raylib=DIR, or install it for pkg-config"
        if advice and "raylib.h" in included:
            raise BadInput(f"{source.path} includes raylib.h, and {advice}")
        main = INCLUDE / "pufferlib" / "adapter.h"
        flags += ["-include", str(source.path), f"-I{main.parent}", *raylib]
        flags += ["-Wno-error=incompatible-pointer-types"]
    cache = writable_cache(options.spare_cache)
    try:
        compiled = compiler.compile_env(main, isa, cache, INCLUDE, flags)
    except compiler.CompilerError as error:
        raise BadInput(f"cannot compile {source.path}: {error}\n{advice}".rstrip()) from None
    except OSError as error:
        reason = error.strerror or error
        raise RunFailed(f"cannot compile {source.path} in {cache}: {reason}") from None
    inputs = {Path(name).resolve(): content for name, content in compiled.inputs.items()}
    return Binary(compiled.path, {p: c for p, c in inputs.items() if not p.is_relative_to(BUNDLED)})


def _read(path: Path) -> bytes:
    try:
        if path.suffix != ".so" and path.stat().st_size > MAX_SOURCE_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise explained(error, f"cannot read {path}") from None


def _included_names(path: Path, seen: set[Path]) -> set[str]:
    """Follows headers that lie beside the source."""
    seen.add(path.resolve())
    found = [path.parent / os.fsdecode(name) for name in _INCLUDES.findall(_read(path))]
    local = [each for each in found if os.path.isfile(each)]
    names = {each.name for each in found if each not in local or each.name == "pufferenv.h"}
    for each in local:
        if each.resolve() not in seen:
            names |= _included_names(each, seen)
    return names


def _raylib_flags(folder: str | None) -> list[str]:
    """Empty if there is no raylib."""
    folder = folder or os.environ.get("PUFFER_RAYLIB")
    if not folder and RAYLIB_FILE.exists():
        folder = os.fsdecode(RAYLIB_FILE.read_bytes())
    if folder:
        root = user_path(folder).resolve()
        headers = [
            each for each in (root / "include", root / "src", root) if (each / "raylib.h").is_file()
        ]
        libraries = [
            p for kind in ("a", "so", "dylib") if headers for p in root.glob(f"**/libraylib.{kind}")
        ]
        if not libraries:
            raise BadInput(
                f"{folder} is no raylib: it needs raylib.h, and libraylib.a, .so or .dylib"
            )
        rpath = ["-Xlinker", "-rpath", "-Xlinker", str(libraries[0].parent)]
        return ["-isystem", str(headers[0]), str(libraries[0]), *rpath, "-ldl", "-pthread"]
    try:
        command = ["pkg-config", "--cflags", "--libs", "raylib"]
        return shlex.split(subprocess.run(command, capture_output=True, text=True).stdout)
    except OSError:
        return []


def writable_cache(spare: Path | None) -> Path:
    failure, advice = "there is nowhere to compile the env", "set PUFFER_CACHE to a writable folder"
    errors = []
    for folder in filter(None, (_user_cache(), spare)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder.resolve()
        except OSError as error:
            errors.append(explained(error, failure, advice))
    passing = [error for error in errors if isinstance(error, RunFailed)]
    raise (passing or errors or [BadInput(f"{failure}: {advice}")])[0]


def _user_cache() -> Path | None:
    if folder := os.environ.get("PUFFER_CACHE"):
        return Path(folder)
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(folder, "puffer")
    return Path(home, ".cache", "puffer") if (home := os.environ.get("HOME")) else None
