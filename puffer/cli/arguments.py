"""Parsing a command's own arguments, and the settings among them."""

import argparse
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from puffer.config.entries import BOOLEANS, Entry, canonical_key
from puffer.config.parameters import SIMULATIONS, SKILL, Parameter
from puffer.config.schema import PARAMETERS
from puffer.envs.building.catalog import env_names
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

        help = parameter.help + f" (default: {parameter.default})" * (parameter.default is not None)
        self.add_argument(
            f"--{name}", type=parse, default=parameter.default, metavar="N", help=help
        )

    def add_config(self, help: str = "an INI laid over the env's own") -> None:
        self.add_argument("--config", type=user_path, metavar="FILE", help=help)

    def add_run(self) -> None:
        help = "a run, a checkpoint, a weights file, an env or latest"
        self.add_argument("run", nargs="?", default="latest", help=help)

    def add_team(self, help: str) -> None:
        self.add_argument("--team", metavar="N", help=f"{help}, by its number or its name")

    def add_search(self) -> None:
        self.add_number("simulations", SIMULATIONS)
        self.add_number("skill", SKILL)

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
        for entry in settings if "--simulations" in self._flags else ():
            if entry.key in ("eval.simulations", "train.simulations"):
                raise entry.error(f"{entry.key} applies while a run trains: give --simulations")
        return self.parse_args(rest), settings


def split_flags(
    arguments: Sequence[str], reserved: Collection[str]
) -> tuple[list[Entry], list[str]]:
    """Gives the settings, and the arguments left for a command whose own flags are `reserved`."""
    entries, rest = [], []
    pending = list(reversed(arguments))
    while pending:
        argument = pending.pop()
        flag, equals, value = argument.partition("=")
        if not flag.startswith("--") or flag == "--":
            rest.append(argument)
        elif flag.replace("_", "-") in reserved:
            rest.append(flag.replace("_", "-") + equals + value)
        else:
            key = canonical_key(flag[2:])
            if not equals:
                follows = bool(pending) and _is_value(key, pending[-1])
                value = pending.pop() if follows else _bare(key, flag)
            entries.append(Entry(key, value, flag, typed=flag))
    return entries, rest


def _is_value(key: str, word: str) -> bool:
    if key == "base.slowly" or (key in PARAMETERS and PARAMETERS[key].kind is bool):
        return word.lower() in (*BOOLEANS, "0", "1")
    # The env's keys are not known yet: `--env.continuous cartpole` names the env.
    return not word.startswith("--") and not (key.startswith("env.") and word in env_names())


def _bare(key: str, flag: str) -> str:
    if key in PARAMETERS and PARAMETERS[key].kind is not bool:
        raise BadInput(f"{flag} needs a value: {PARAMETERS[key].expectation}")
    return "true"
