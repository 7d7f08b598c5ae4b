"""puffer match"""

from puffer.cli.arguments import Parser
from puffer.cli.console import show_result, stdout_reserved
from puffer.cli.policy_options import add_gif_options, add_team_option, gif_output
from puffer.config.parameters import Parameter
from puffer.playing.gif import record_gif
from puffer.playing.match import pair_up, play_match
from puffer.playing.repeats import say_if_repeated
from puffer.report.log import recordable

GAMES = Parameter(int, 1000, "to play, in all seats together", 1, 10**9)


def main(arguments: list[str]) -> int:
    parser = Parser("match", "Play A against B, and give A's results. --seed and --env.KEY apply.")
    for name in "ab":
        parser.add_argument(
            name,
            metavar=name.upper(),
            help="a run, a checkpoint, weights, latest, random or expert",
        )
    parser.add_number("games", GAMES)
    parser.add_argument("--greedy", action="store_true", help="both take their likeliest actions")
    add_team_option(parser, "give only the games in which A plays this team")
    add_gif_options(parser)
    parser.add_json()
    options, settings = parser.parse_with_settings(arguments)
    gif = gif_output(options)
    with stdout_reserved():
        player = pair_up(options.a, options.b, settings, options.greedy)
        player.team = options.team
        recording = record_gif(player, options.frames, options.every) if gif else b""
        result = play_match(player, options.games)
    say_if_repeated(int(result["effective_games"]), int(result["games"]), "games")
    if gif:
        gif.write(recording)
    assert player.rival
    names = {"env": player.config.definition.name, "a": player.name, "b": player.rival.name}
    show_result(names | recordable(result), options.json)
    return 0
