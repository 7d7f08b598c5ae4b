"""puffer eval"""

import os
from pathlib import Path

from puffer.building.catalog import SOURCE_SUFFIXES
from puffer.cli.arguments import Parser
from puffer.cli.console import show_result, stdout_reserved
from puffer.config.entries import Entry
from puffer.config.envs import env_name
from puffer.errors import BadInput
from puffer.report.log import recordable
from puffer.runs.folder import RunFolder, find_weights
from puffer.runs.playing.episodes import play_episodes, play_tasks
from puffer.runs.playing.gif import record_gif
from puffer.runs.playing.saved_player import saved_player
from puffer.system.storage import user_path
from puffer.vector.parameters import EPISODES, Parameter

FRAMES = Parameter(int, 300, "in the GIF", 1, 10**6)
EVERY = Parameter(int, 1, "steps between its frames", 1, 10**6)


def main(arguments: list[str]) -> int:
    parser = Parser("eval", "Play a trained policy. Settings such as --seed and --env.KEY apply.")
    parser.add_argument(
        "run",
        nargs="?",
        default="latest",
        help="a run, a checkpoint, a weights file, an env or latest",
    )
    parser.add_number("episodes", EPISODES)
    parser.add_argument("--greedy", action="store_true", help="take the likeliest action")
    parser.add_argument(
        "--tasks", metavar="SOURCE", help="play each of seeds:A..B or file:GLOB once"
    )
    add_gif_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--config", type=user_path, metavar="FILE", help="an INI laid over the run's own"
    )
    parser.add_argument("--headless", action="store_true", help="accepted: no window ever opens")
    options, settings = parser.parse_with_settings(arguments)
    with stdout_reserved():
        weights, env = locate(options.run, settings)
        player = saved_player(weights, env, settings, options.config, options.greedy)
        if options.gif:
            record_gif(player, options.gif, options.frames, options.every)
        if options.tasks is None:
            result = play_episodes(player, options.episodes)
        else:
            result = play_tasks(player, options.tasks)
    show_result(
        {"env": player.config.definition.name, "policy": str(weights)} | recordable(result),
        options.json,
    )
    return 0


def add_gif_options(parser: Parser) -> None:
    parser.add_argument("--gif", type=user_path, metavar="FILE", help="also record the play")
    parser.add_number("frames", FRAMES)
    parser.add_number("every", EVERY)


def locate(target: str, settings: list[Entry]) -> tuple[Path, str | None]:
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
