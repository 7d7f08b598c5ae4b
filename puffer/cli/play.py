"""puffer play"""

import webbrowser
from pathlib import Path

from puffer.cli.arguments import Parser
from puffer.cli.export import add_export_options, write_export
from puffer.report import formats


def main(arguments: list[str]) -> int:
    parser = Parser("play", "Watch a policy in a browser, or play against it. --env.KEY applies.")
    add_export_options(parser)
    options, settings = parser.parse_with_settings(arguments)
    page = (options.out or Path("play.html")).absolute()
    write_export("web", page, options, settings)
    if not webbrowser.open(page.as_uri()):
        print(formats.printable(f"there is no browser here: open {page} in one"))
    return 0
