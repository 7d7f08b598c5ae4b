"""What is installed here: puffer envs, puffer doctor, and the default env."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import sys

from puffer._core import bindings
from puffer.cli.arguments import Parser
from puffer.cli.console import complain, show_result
from puffer.compat.sources import RAYLIB_FILE
from puffer.envs.building.binaries import binary_of
from puffer.envs.building.catalog import DEFAULT_ENV_FILE, default_env, env_names, find_env
from puffer.envs.building.isa_table import ISAS
from puffer.envs.cpu import current_isa, supported_isas, try_region
from puffer.envs.opening import build_options
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput, RunFailed
from puffer.store.files import user_path
from puffer.system import compiler, machine
from puffer.system.text import BUNDLED


def envs_command(arguments: list[str]) -> int:
    Parser("envs", "List the bundled envs. A star marks the default.").parse_args(arguments)
    width = max(map(len, env_names()))
    for name in env_names():
        library = EnvLibrary(name)
        spaces = library.configure({}).spaces
        obs = f"{'x'.join(map(str, spaces.obs_shape))} {spaces.obs_dtype}"
        obs = f"{len(spaces.obs_parts)} parts" if spaces.has_parts else obs
        actions = f"{'x'.join(map(str, spaces.action_sizes))} choices"
        if spaces.has_numbers:
            actions = (
                f"{len(spaces.action_sizes)} {'mixed' if spaces.choice_sizes else 'continuous'}"
            )
        mark = "*" if name == default_env() else " "
        print(f"{mark} {name:{width}} {obs:14} {actions:13} {library.core.summary}")
    return 0


def doctor_command(arguments: list[str]) -> int:
    parser = Parser("doctor", "Report what this machine allows, and how puffer was built.")
    parser.add_json()
    options = parser.parse_args(arguments)
    cpus = machine.usable_cpus()
    build = json.loads((BUNDLED / "build.json").read_text())
    flags = [*compiler.COMMON_FLAGS, *ISAS[current_isa()].flags]
    report = {
        "puffer": version_of("puffer-runtime"),
        "python": platform.python_version(),
        "torch": version_of("torch"),
        "usable_cpus": cpus.usable,
        "usable_cpus_reason": cpus.reason,
        "usable_memory_mb": machine.usable_memory() // 10**6,
        "isa": current_isa(),
        "supported_isas": ", ".join(supported_isas()),
        "compiler": build["compiler"],
        "build_flags": " ".join(flags),
        "debug_build": build["debug"],
        "openmp_build": bindings.HAS_OPENMP,
        "threads_start": bindings.Pool(2).threads == 2,
        "openmp_region": try_region(),
        "default_env": default_env(),
    }
    show_result(report, options.json)
    return 0


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def set_default(env: str, raylib: str) -> int:
    """For build.sh: builds a user's own env, and remembers both."""
    try:
        if env:
            source = find_env(env)
            binary_of(
                source, current_isa(), dataclasses.replace(build_options(source), raylib=raylib)
            )
            DEFAULT_ENV_FILE.write_bytes(os.fsencode(source.reference))
    except (BadInput, RunFailed) as error:
        complain(str(error))
        return 2 if isinstance(error, BadInput) else 1
    if raylib:
        RAYLIB_FILE.write_bytes(os.fsencode(user_path(raylib).resolve()))
    complain(f"built; `puffer train` trains {default_env()}")
    return 0


if __name__ == "__main__":
    sys.exit(set_default(*sys.argv[1:]))
