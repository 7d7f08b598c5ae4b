"""puffer eval, puffer compare and puffer match"""

import argparse
from typing import Any

from puffer.cli.arguments import Parser
from puffer.cli.console import show_result, show_table, stdout_reserved
from puffer.config.entries import Entry
from puffer.config.parameters import EPISODES, REPLAY, Parameter
from puffer.errors import BadInput
from puffer.playing.comparing import both_players, comparison
from puffer.playing.evaluation import evaluation, record_gif
from puffer.playing.loading import locate_weights, saved_player, script_named, scripted_player
from puffer.playing.match import pair_up, play_match
from puffer.playing.player import Player
from puffer.playing.repeats import say_if_repeated
from puffer.playing.searching import searching
from puffer.report.log import recordable
from puffer.store.files import user_path
from puffer.store.outputs import Output

GAMES = Parameter(int, 1000, "to play, in all seats together", 1, 10**9)

FRAMES = Parameter(int, 300, "in the GIF", 1, 10**6)
EVERY = Parameter(int, 1, "steps between its frames", 1, 10**6)


def _add_play_options(parser: Parser) -> None:
    parser.add_number("episodes", EPISODES)
    parser.add_argument("--greedy", action="store_true", help="take the likeliest action")
    parser.add_argument(
        "--tasks", metavar="SOURCE", help="play each of seeds:A..B or file:GLOB once"
    )
    parser.add_search()
    parser.add_team("score only this team")
    parser.add_argument(
        "--trace-episodes", "--base.trace-episodes", action="store_true", help="list each episode"
    )
    parser.add_json()
    parser.add_config("an INI laid over the run's own")


def _player(name: str, options: argparse.Namespace, settings: list[Entry]) -> Player:
    if script := script_named(name):
        player = scripted_player(script, None, settings, options.config)
    else:
        found = locate_weights(name, settings)
        player = saved_player(*found, settings, options.config, options.greedy, options.tasks)
    player.team = options.team
    return player


def _show(names: dict[str, str], result: dict[str, Any], options: argparse.Namespace) -> None:
    if options.trace_episodes and "records" not in result:
        raise BadInput("--trace-episodes has nothing to list: single episodes are not known here")
    records = {"records": result["records"]} if options.trace_episodes else {}
    show_result(names | recordable(result) | (records if options.json else {}), options.json)
    if records and not options.json:
        show_table(result["records"])


def eval_command(arguments: list[str]) -> int:
    parser = Parser(
        "eval",
        "Play a policy; or random, expert or module:function with --env=ENV. Settings such as "
        "--seed apply.",
    )
    parser.add_run()
    _add_play_options(parser)
    parser.add_number("replay", REPLAY)
    add_gif_options(parser)
    parser.add_argument("--headless", action="store_true", help="accepted: no window ever opens")
    options, settings = parser.parse_with_settings(arguments)
    gif, which = gif_output(options), (options.tasks, options.replay)
    with stdout_reserved():
        player = _player(options.run, options, settings)
        player = searching(player, options.simulations, options.skill)
        recording = record_gif(player, options.frames, options.every, *which) if gif else b""
        result = evaluation(player, options.episodes, *which)
    if gif:
        gif.write(recording)
    names = {"env": player.config.definition.name, "policy": player.name}
    _show(
        names | ({"opponent": result["opponent"]} if "opponent" in result else {}), result, options
    )
    return 0


def compare_command(arguments: list[str]) -> int:
    parser = Parser(
        "compare", "Score A and B on the same episodes. Only A searches. --seed and --env apply."
    )
    for name in "ab":
        help = "a run, a checkpoint, weights, latest, random, expert or module:function"
        parser.add_argument(name, metavar=name.upper(), help=help)
    _add_play_options(parser)
    options, settings = parser.parse_with_settings(arguments)
    with stdout_reserved():
        sides = [script_named(name) or name for name in (options.a, options.b)]
        a, b = both_players(
            sides, lambda index: _player((options.a, options.b)[index], options, settings)
        )
        a = searching(a, options.simulations, options.skill)
        result = comparison(a, b, options.episodes, options.tasks)
    _show({"env": a.config.definition.name, "a": a.name, "b": b.name}, result, options)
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
