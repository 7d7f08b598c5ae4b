"""Compiling an env, its policy and web/host.c to WebAssembly, with Zig's C compiler."""

import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from puffer._core import bindings
from puffer.envs.building.binaries import INCLUDE, writable_cache
from puffer.envs.vector.levels import Levels
from puffer.envs.vector.library import Variant
from puffer.errors import BadInput, import_extra
from puffer.export.c_layers import wrapped
from puffer.system.compiler import CXX_SUFFIXES
from puffer.system.processes import start_child
from puffer.system.text import BUNDLED

WEB = Path(__file__).with_name("web")
RUNTIME = BUNDLED / "runtime"
RUNTIME_SOURCES = [
    RUNTIME / "vec" / f"{name}.c" for name in ("actions", "block", "spaces", "variant")
]
FLAGS = ["-target", "wasm32-wasi", "-mexec-model=reactor", "-O2", "-s", "-ffp-contract=off"]
FLAGS += [
    "-Wl,-z,stack-size=8388608",
    "-D_WASI_EMULATED_PROCESS_CLOCKS",
    "-lwasi-emulated-process-clocks",
]
CXX_FLAGS = ["-fno-exceptions", "-lc++"]
OPENS_FILES = b"wasi_snapshot_preview1\x09path_open"  # an import: two names, each after its length
MAX_LEVELS = 1000
PROGRESS_SECONDS = 5
PROGRESS = "compiling %s to WebAssembly, %.0f s so far; the first page takes a minute or so"

logger = logging.getLogger("puffer")


def check_portable(variant: Variant) -> None:
    library, build = variant.library, variant.library.binary.build
    obstacles = {
        "it is written in Python": library.source.is_class,
        "it has no source": library.source.path.suffix == ".so",
        "it links libraries": build.libraries or library.source.is_mujoco,
        "it reads data files": build.data,
        "it has no `render` (and raylib's drawing cannot go in a page)": not variant.frame_shape[0],
    }
    if reason := next(filter(obstacles.get, obstacles), None):
        raise BadInput(f"{library.name} cannot run in a page: {reason}")


def _text(value: object) -> str:
    """As a C string, in which no byte can mean anything."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(str(value))) + '"'


def _setting(name: str, value: object) -> str:
    """As a PufSetting."""
    number = float(value) if isinstance(value, int | float) and math.isfinite(value) else "NAN"
    return f"{{{_text(name)}, {_text(value)}, {number}}}"


def _levels(levels: Levels | None) -> str:
    """As a PufLevels."""
    if not levels:
        return "{0}"
    if len(levels) > MAX_LEVELS:
        logger.warning("the page holds the first %d of %d levels", MAX_LEVELS, len(levels))
    offsets = levels.offsets[: MAX_LEVELS + 1].tolist()
    content = wrapped(map(str, levels.data[: offsets[-1]].tolist()))
    arrays = f"(uint8_t[]){{{content}}}, .offsets = (int64_t[]){{{wrapped(map(str, offsets))}}}"
    return f"{{.bytes = {arrays}, .count = {len(offsets) - 1}}}"


def _game_header(variant: Variant) -> str:
    """Parameters go by name, since a struct's offsets differ in WebAssembly."""
    settings = [_setting(name, value) for name, value in variant.values.items()]
    return (
        '#include <math.h>\n#include "vec/variant.h"\n'
        f"static const PufSetting SETTINGS[] = {{{', '.join([*settings, '{0}'])}}};\n"
        f"static const PufLevels LEVELS = {_levels(variant.levels)};\n"
        f"enum {{ MAX_STEPS = {variant.max_steps} }};\n"
    )


def compile_module(variant: Variant, policies_header: str) -> bytes:
    import_extra("ziglang", "web")
    library, build = variant.library, variant.library.binary.build
    own = [library.source.path, *build.sources]
    is_cxx = any(path.suffix in CXX_SUFFIXES for path in own)
    cache = str(writable_cache(None) / "zig")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "game.h").write_text(_game_header(variant))
        Path(folder, "policies.h").write_text(policies_header)
        command = [sys.executable, "-m", "ziglang", "cc", *FLAGS, "-o", f"{folder}/out.wasm"]
        command += [f"-I{each}" for each in (INCLUDE, RUNTIME, folder, *build.include)]
        command += [*build.flags, *(CXX_FLAGS if is_cxx else [])]
        command += map(str, [*own, WEB / "host.c", *RUNTIME_SOURCES])
        caches = {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
        if failure := _run(command, os.environ | caches, library.name):
            raise BadInput(f"{library.name} cannot be compiled to WebAssembly:\n{failure}")
        module = Path(folder, "out.wasm").read_bytes()
    if OPENS_FILES in module:
        raise BadInput(f"{library.name} cannot run in a page: it opens files, and a page has none")
    return module


def _run(command: list[str], variables: dict[str, str], name: str) -> str:
    """Gives what the compiler said, if it failed."""
    began = time.monotonic()
    zig = start_child(command, env=variables, stderr=subprocess.PIPE, errors="replace")
    with zig:
        while True:
            bindings.enter_phase(f"compiling {name} to WebAssembly")
            try:
                said = zig.communicate(timeout=PROGRESS_SECONDS)[1]
                return (said.rstrip() or "the compiler was killed") if zig.returncode else ""
            except subprocess.TimeoutExpired:
                logger.warning(PROGRESS, name, time.monotonic() - began)
