"""puffer new"""

import re
from pathlib import Path

from puffer.cli.arguments import Parser
from puffer.config.parameters import Parameter
from puffer.envs.building.catalog import find_env
from puffer.errors import BadInput
from puffer.store.outputs import write_new_files

TEMPLATE = Path(__file__).with_name("template")
STEMS = {"": ("env", "game"), "cpp": ("cpp",), "python": ("maze", "board")}  # by the players
TEAMS = "tag"  # a bundled env, which serves as a template
PLAYERS = Parameter(int, 1, "2 writes a board game whose players take turns", 1, 2)


def new_command(arguments: list[str]) -> int:
    parser = Parser("new", "Write a small working env and its INI into the folder NAME.")
    parser.add_argument("name")
    languages = parser.add_mutually_exclusive_group()
    for name, help in ("cpp", "in C++, with a [build] section"), ("python", "as a Python class"):
        languages.add_argument(
            f"--{name}", dest="language", action="store_const", const=name, default="", help=help
        )
    parser.add_argument(
        "--kind",
        choices=["arena", "teams"],
        help="a real-time game with things and an aim, or one with unequal sides",
    )
    parser.add_number("players", PLAYERS)
    options = parser.parse_args(arguments)
    if options.players > len(STEMS[options.language]):
        raise BadInput("the two-player env comes in C or Python: leave out --cpp, or --players=2")
    if options.kind and (options.language or options.players > 1):
        raise BadInput(
            f"--kind={options.kind} is in C, with its own players: leave out the other option"
        )
    stem = options.kind or STEMS[options.language][options.players - 1]
    name, templates = options.name, TEMPLATE.glob(f"{stem}.*")
    placeholder = b'"NAME"'
    if options.kind == "teams":
        templates = find_env(TEAMS).path.parent.glob(f"{TEAMS}.*[ci]")
        placeholder = f'"{TEAMS}"'.encode()
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise BadInput(f"{name!r} is no name for an env: use letters, digits and _, a letter first")
    files = {
        Path(name, name + path.suffix): path.read_bytes().replace(placeholder, f'"{name}"'.encode())
        for path in sorted(templates)
    }
    write_new_files(Path(name), {path.name: content for path, content in files.items()})
    for path in files:
        print(f"wrote {path}")
    print(f"next: puffer check ./{name} && puffer train ./{name}")
    return 0
