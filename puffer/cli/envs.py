"""puffer envs, and the choice of the default one."""

import dataclasses
import os
import sys

from puffer.cli.arguments import Parser
from puffer.cli.console import complain
from puffer.compat.sources import RAYLIB_FILE
from puffer.envs.building.binaries import binary_of
from puffer.envs.building.catalog import DEFAULT_ENV_FILE, default_env, env_names, find_env
from puffer.envs.cpu import current_isa
from puffer.envs.opening import build_options
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput, RunFailed
from puffer.store.files import user_path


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
