"""puffer eval and puffer match"""

import argparse

from puffer.cli.arguments import Parser
from puffer.cli.console import show_result, stdout_reserved
from puffer.config.parameters import EPISODES, Parameter
from puffer.errors import BadInput
from puffer.playing.evaluation import evaluation, record_gif
from puffer.playing.loading import SCRIPTS, locate_weights, saved_player, scripted_player
from puffer.playing.match import pair_up, play_match
from puffer.playing.repeats import say_if_repeated
from puffer.playing.searching import searching
from puffer.report.log import recordable
from puffer.store.files import user_path
from puffer.store.outputs import Output

GAMES = Parameter(int, 1000, "to play, in all seats together", 1, 10**9)

FRAMES = Parameter(int, 300, "in the GIF", 1, 10**6)
EVERY = Parameter(int, 1, "steps between its frames", 1, 10**6)


def eval_command(arguments: list[str]) -> int:
    parser = Parser(
        "eval", "Play a policy, or random or expert with --env=ENV. Settings such as --seed apply."
    )
    parser.add_run()
    parser.add_number("episodes", EPISODES)
    parser.add_argument("--greedy", action="store_true", help="take the likeliest action")
    parser.add_argument(
        "--tasks", metavar="SOURCE", help="play each of seeds:A..B or file:GLOB once"
    )
    parser.add_search()
    parser.add_team("score only this team")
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
        player = searching(player, options.simulations, options.skill)
        recording = record_gif(player, options.frames, options.every, options.tasks) if gif else b""
        result = evaluation(player, options.episodes, options.tasks)
    if gif:
        gif.write(recording)
    names = {"env": player.config.definition.name, "policy": player.name}
    names |= {"opponent": result["opponent"]} if "opponent" in result else {}
    show_result(names | recordable(result), options.json)
    return 0


def match_command(arguments: list[str]) -> int:
    parser = Parser(
        "match",
        "Play A against B, and give A's results. Only A searches. --seed and --env.KEY apply.",
    )
    for name in "ab":
        parser.add_argument(
            name,
            metavar=name.upper(),
            help="a run, a checkpoint, weights, latest, random or expert",
        )
    parser.add_number("games", GAMES)
    parser.add_argument("--greedy", action="store_true", help="both take their likeliest actions")
    parser.add_search()
    parser.add_team("give only the games in which A plays this team")
    add_gif_options(parser)
    parser.add_json()
    options, settings = parser.parse_with_settings(arguments)
    gif = gif_output(options)
    with stdout_reserved():
        player = pair_up(options.a, options.b, settings, options.greedy)
        player.team = options.team
        player = searching(player, options.simulations, options.skill)
        recording = record_gif(player, options.frames, options.every) if gif else b""
        result = play_match(player, options.games)
    say_if_repeated(int(result["effective_games"]), int(result["games"]), "games")
    if gif:
        gif.write(recording)
    assert player.rival
    names = {"env": player.config.definition.name, "a": player.name, "b": player.rival.name}
    show_result(names | recordable(result), options.json)
    return 0


def add_gif_options(parser: Parser) -> None:
    parser.add_argument("--gif", type=user_path, metavar="FILE.gif", help="also record the play")
    parser.add_number("frames", FRAMES)
    parser.add_number("every", EVERY)
    parser.add_force()


def gif_output(options: argparse.Namespace) -> Output | None:
    if options.gif and options.gif.suffix.lower() != ".gif":
        raise BadInput(f"--gif takes the file to write, which must end in .gif: not {options.gif}")
    return Output(options.gif, ".gif", options.force) if options.gif else None
