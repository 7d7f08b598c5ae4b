"""Parsing a command's own arguments, and the settings among them."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from puffer.cli.flags import split_flags
from puffer.config.entries import Entry
from puffer.config.parameters import Parameter
from puffer.errors import BadInput
from puffer.store.files import user_path


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, add_help: bool = True) -> None:
        self._flags: set[str] = set()
        super().__init__(
            f"puffer {command}", description=description, allow_abbrev=False, add_help=add_help
        )

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        self._flags.update(names)
        return super().add_argument(*names, **options)

    def add_number(self, name: str, parameter: Parameter) -> None:
        """It is read as a setting would be."""

        def parse(text: str) -> Any:
            try:
                return parameter.check(name, Entry(name, text, name).literal)
            except BadInput:
                raise argparse.ArgumentTypeError(f"must be {parameter.expectation}") from None

        help = f"{parameter.help} (default: {parameter.default})"
        self.add_argument(
            f"--{name}", type=parse, default=parameter.default, metavar="N", help=help
        )

    def add_config(self, help: str = "an INI laid over the env's own") -> None:
        self.add_argument("--config", type=user_path, metavar="FILE", help=help)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object")

    def add_force(self) -> None:
        help = "replace a file that puffer did not write, or that has been edited since"
        self.add_argument("--force", action="store_true", help=help)

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see {self.prog} --help)")

    def parse_with_settings(
        self, arguments: Sequence[str]
    ) -> tuple[argparse.Namespace, list[Entry]]:
        settings, rest = split_flags(arguments, self._flags)
        return self.parse_args(rest), settings
