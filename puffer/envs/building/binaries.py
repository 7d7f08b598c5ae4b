"""From an env's source and its [build] to a shared object that this CPU can run."""

import hashlib
import os
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from puffer.compat import sources as pufferlib
from puffer.compat.sources import expanded, included_names
from puffer.config.build import Build
from puffer.envs.building import mujoco
from puffer.envs.building.catalog import EnvSource
from puffer.envs.building.isa_table import ISAS
from puffer.errors import BadInput, RunFailed, explained
from puffer.system import compiler
from puffer.system.text import BUNDLED, read_source

INCLUDE = BUNDLED / "include"
CXX_LIBRARY = "-lc++" if sys.platform == "darwin" else "-lstdc++"


@dataclass(frozen=True)
class BuildOptions:
    spare_cache: Path | None = None  # serves where the user's cache cannot be written
    raylib: str | None = None  # a folder with include/ and lib/
    flags: tuple[str, ...] = ()
    build: Build = field(default_factory=Build)


class Binary(NamedTuple):
    path: Path
    build: Build
    # What it takes to build and play it again, besides what is installed.
    own_files: dict[Path, bytes]
    data_digest: str = ""
    style: int = 0  # the version of PufferLib that it is written for
    raylib: Path | None = None

    def shared_libraries(self) -> set[Path]:
        return {path for path in self.build.library_files() if path.suffix != ".a"}


def binary_of(source: EnvSource, isa: str, options: BuildOptions) -> Binary:
    isa = ISAS[isa].envs
    prebuilt = source.path.with_name(f"{isa}.so")
    is_as_shipped = source.bundled and not options.flags and options.build == Build()
    if is_as_shipped and prebuilt.exists():
        return Binary(prebuilt, Build(), {})
    build = options.build + Build(data=mujoco.gymnasium_models() if source.is_mujoco else ())
    data = build.read_data()
    if source.path.suffix == ".so" or source.is_class:
        binary = Binary(source.path, build, {source.path: read_source(source.path)})
    else:
        cache = writable_cache(options.spare_cache)
        try:
            binary = _compiled(source.path, build, _Compiler(isa, cache), options)
        except OSError as error:
            reason = error.strerror or error
            raise RunFailed(f"cannot compile {source.path} in {cache}: {reason}") from None
    hashes = b"".join(hashlib.sha256(content).digest() for content in data.values())
    return binary._replace(
        own_files={} if source.bundled else binary.own_files | data,
        data_digest=hashlib.sha256(hashes).hexdigest() if data else "",
    )


class _Compiler(NamedTuple):
    isa: str
    cache: Path

    def _usual_flags(self, cxx: bool) -> list[str]:
        return compiler.env_flags(ISAS[self.isa].flags, INCLUDE, cxx)

    def compile(self, main: Path, cxx: bool, build: Build, flags: list[str]) -> compiler.Compiled:
        """Gives the inputs of every source."""
        flags = [*flags, *(f"-I{folder}" for folder in build.include), *build.flags]
        inputs: dict[str, bytes] = {}
        linking, files = [], build.library_files()
        for source in build.sources:
            is_cxx = source.suffix in compiler.CXX_SUFFIXES
            own = [*self._usual_flags(is_cxx), *flags, "-c"]
            compiled = compiler.compile_cached(source, own, self.cache, ".o", is_cxx)
            inputs |= compiled.inputs
            linking.append(str(compiled.path))
        named = [str(each) if isinstance(each, Path) else f"-l{each}" for each in build.libraries]
        if sys.platform == "linux":
            # The env's own functions come before the C library's of the same name. It loads every
            # listed library itself, since they may need each other and know no folder to look in.
            group = ["-Wl,--push-state,--no-as-needed,--start-group", *named]
            named = ["-Wl,-Bsymbolic", *group, "-Wl,--end-group,--pop-state"]
        linking += named
        for folder in dict.fromkeys(each.parent for each in files if each.suffix != ".a"):
            linking += compiler.rpath_flags(folder)
        if any(source.suffix in compiler.CXX_SUFFIXES for source in build.sources):
            linking.append(CXX_LIBRARY)
        own = [*self._usual_flags(cxx), "-shared", *linking, *flags, "-lm"]
        compiled = compiler.compile_cached(main, own, self.cache, ".so", cxx, files)
        return compiled._replace(inputs=inputs | compiled.inputs)


def _compiled(path: Path, build: Build, cc: _Compiler, options: BuildOptions) -> Binary:
    checkout = pufferlib.checkout_build(path)
    text = expanded(path, (build + checkout).include)
    flags, cxx = list(options.flags), path.suffix in compiler.CXX_SUFFIXES
    has_own_mujoco = any("mujoco" in str(each) for each in build.libraries)
    if "mujoco.h" in included_names(text) and not has_own_mujoco:
        flags += mujoco.mujoco_flags()
    if pufferlib.style_of(text):
        build += Build(include=tuple(f for f in checkout.include if f not in build.include))
        adapted = pufferlib.adapt(path, text, options.raylib, cc.cache)
        return _compiled_with_adapter(path, adapted, build, cc, flags)
    try:
        compiled = cc.compile(path, cxx, build, flags)
    except compiler.CompilerError as error:
        raise BadInput(f"cannot compile {path}: {error}") from None
    inputs = _inputs_of(compiled, build)
    return Binary(compiled.path, build, _not_installed(inputs) | {path: inputs[path]})


def _compiled_with_adapter(
    path: Path, adapted: pufferlib.Adapted, build: Build, cc: _Compiler, flags: list[str]
) -> Binary:
    errors = []
    for cxx in adapted.as_cxx:
        lenient = [] if cxx else ["-Wno-error=incompatible-pointer-types"]
        try:
            compiled = cc.compile(adapted.copy, cxx, build, flags + adapted.flags + lenient)
        except compiler.CompilerError as error:
            errors.append(error)
            continue
        own = _not_installed(_inputs_of(compiled, build)) | {path: adapted.original}
        own.pop(adapted.copy, None)
        return Binary(compiled.path, build, own, "", adapted.style, adapted.raylib)
    raise BadInput(f"cannot compile {path}: {adapted.advice}{errors[0]}")


def _inputs_of(compiled: compiler.Compiled, build: Build) -> dict[Path, bytes]:
    linked = set(build.library_files())  # a link's own name is what the loader asks for
    named = {Path(name): content for name, content in compiled.inputs.items()}
    return {path if path in linked else path.resolve(): each for path, each in named.items()}


def _not_installed(files: dict[Path, bytes]) -> dict[Path, bytes]:
    return {path: content for path, content in files.items() if not path.is_relative_to(BUNDLED)}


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
