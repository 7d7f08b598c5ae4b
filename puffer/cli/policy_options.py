"""What the commands that take a trained policy share."""

import argparse
import os
from pathlib import Path

from puffer.cli.arguments import Parser
from puffer.config.entries import Entry, last_value
from puffer.config.parameters import Parameter
from puffer.envs.building.catalog import SOURCE_SUFFIXES
from puffer.envs.opening import env_name
from puffer.errors import BadInput
from puffer.store.files import user_path
from puffer.store.outputs import Output
from puffer.store.run_folder import RunFolder, find_weights

FRAMES = Parameter(int, 300, "in the GIF", 1, 10**6)
EVERY = Parameter(int, 1, "steps between its frames", 1, 10**6)


def add_run_argument(parser: Parser) -> None:
    help = "a run, a checkpoint, a weights file, an env or latest"
    parser.add_argument("run", nargs="?", default="latest", help=help)


def add_team_option(parser: Parser, help: str) -> None:
    parser.add_argument("--team", metavar="N", help=f"{help}, by its number or its name")


def add_gif_options(parser: Parser) -> None:
    parser.add_argument("--gif", type=user_path, metavar="FILE.gif", help="also record the play")
    parser.add_number("frames", FRAMES)
    parser.add_number("every", EVERY)
    parser.add_force()


def gif_output(options: argparse.Namespace) -> Output | None:
    if options.gif and options.gif.suffix.lower() != ".gif":
        raise BadInput(f"--gif takes the file to write, which must end in .gif: not {options.gif}")
    return Output(options.gif, ".gif", options.force) if options.gif else None


def locate_weights(target: str, settings: list[Entry]) -> tuple[Path, str | None]:
    """Gives the weights or their run, and the env if `target` names one."""
    named, path = last_value(settings, "base.load_model_path"), user_path(target)
    is_weights = os.path.isfile(path) and not target.endswith((*SOURCE_SUFFIXES, ".so", ".ini"))
    if target == "latest" or is_weights or RunFolder(path).holds_run:
        return find_weights(named or target), None
    try:
        name = env_name(target)
    except BadInput as error:
        RunFolder(path).refuse_several()
        raise BadInput(f"there is no run in {target}, and {error}") from None
    return find_weights(named or "latest", name), target
