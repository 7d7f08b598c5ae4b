"""What the commands that take a trained policy share."""

import os
from pathlib import Path

from puffer.building.catalog import SOURCE_SUFFIXES
from puffer.cli.arguments import Parser
from puffer.config.entries import Entry
from puffer.config.envs import env_name
from puffer.errors import BadInput
from puffer.store.files import user_path
from puffer.store.run_folder import RunFolder, find_weights
from puffer.vector.parameters import Parameter

FRAMES = Parameter(int, 300, "in the GIF", 1, 10**6)
EVERY = Parameter(int, 1, "steps between its frames", 1, 10**6)


def add_run_argument(parser: Parser) -> None:
    help = "a run, a checkpoint, a weights file, an env or latest"
    parser.add_argument("run", nargs="?", default="latest", help=help)


def add_gif_options(parser: Parser) -> None:
    parser.add_argument("--gif", type=user_path, metavar="FILE", help="also record the play")
    parser.add_number("frames", FRAMES)
    parser.add_number("every", EVERY)


def locate_weights(target: str, settings: list[Entry]) -> tuple[Path, str | None]:
    """Gives the weights, and the env if `target` names one."""
    named = [str(entry.value) for entry in settings if entry.key == "base.load_model_path"]
    is_weights = os.path.isfile(target) and not target.endswith((*SOURCE_SUFFIXES, ".so", ".ini"))
    if target == "latest" or is_weights or RunFolder(user_path(target)).holds_run:
        return find_weights(named[-1] if named else target), None
    try:
        name = env_name(target)
    except BadInput as error:
        raise BadInput(f"there is no run in {target}, and {error}") from None
    return find_weights(named[-1] if named else "latest", name), target
