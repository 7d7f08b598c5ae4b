"""Run by build.sh with ENV and RAYLIB: builds a user's own env, and remembers both."""

import dataclasses
import os
import sys

from puffer.cli.console import complain
from puffer.envs.building.binaries import binary_of
from puffer.envs.building.catalog import DEFAULT_ENV_FILE, default_env, find_env
from puffer.envs.building.isa import current_isa
from puffer.envs.building.pufferlib import RAYLIB_FILE
from puffer.envs.opening import build_options
from puffer.errors import BadInput, RunFailed
from puffer.store.files import user_path


def main(env: str, raylib: str) -> int:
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
    sys.exit(main(*sys.argv[1:]))
