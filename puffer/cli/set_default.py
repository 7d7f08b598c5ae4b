"""Run by build.sh: builds an env if it is the user's own, and makes it the default."""

import os
import sys

from puffer.cli.console import complain
from puffer.errors import BadInput
from puffer.vector.building import binary_of
from puffer.vector.catalog import DEFAULT_ENV_FILE, find_env
from puffer.vector.machine import current_isa


def main(env: str) -> int:
    try:
        source = find_env(env)
        binary_of(source, current_isa())
    except BadInput as error:
        complain(str(error))
        return 2
    DEFAULT_ENV_FILE.write_bytes(os.fsencode(source.reference))
    complain(f"built; `puffer train` now trains {source.reference}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
