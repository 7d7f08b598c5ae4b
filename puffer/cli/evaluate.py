"""puffer eval"""

from puffer.cli.arguments import Parser
from puffer.cli.console import show_result, stdout_reserved
from puffer.cli.policy_options import (
    add_gif_options,
    add_run_argument,
    add_team_option,
    gif_output,
    locate_weights,
)
from puffer.config.parameters import EPISODES
from puffer.playing.evaluation import evaluation
from puffer.playing.gif import record_gif
from puffer.playing.saved_player import saved_player
from puffer.playing.scripted import SCRIPTS, scripted_player
from puffer.report.log import recordable


def main(arguments: list[str]) -> int:
    parser = Parser(
        "eval", "Play a policy, or random or expert with --env=ENV. Settings such as --seed apply."
    )
    add_run_argument(parser)
    parser.add_number("episodes", EPISODES)
    parser.add_argument("--greedy", action="store_true", help="take the likeliest action")
    parser.add_argument(
        "--tasks", metavar="SOURCE", help="play each of seeds:A..B or file:GLOB once"
    )
    add_team_option(parser, "score only this team")
    add_gif_options(parser)
    parser.add_json()
    parser.add_config("an INI laid over the run's own")
    parser.add_argument("--headless", action="store_true", help="accepted: no window ever opens")
    options, settings = parser.parse_with_settings(arguments)
    gif = gif_output(options)
    with stdout_reserved():
        if options.run in SCRIPTS:
            player = scripted_player(options.run, None, settings, options.config)
        else:
            found = locate_weights(options.run, settings)
            player = saved_player(*found, settings, options.config, options.greedy, options.tasks)
        player.team = options.team
        recording = record_gif(player, options.frames, options.every, options.tasks) if gif else b""
        result = evaluation(player, options.episodes, options.tasks)
    if gif:
        gif.write(recording)
    names = {"env": player.config.definition.name, "policy": player.name}
    names |= {"opponent": result["opponent"]} if "opponent" in result else {}
    show_result(names | recordable(result), options.json)
    return 0
