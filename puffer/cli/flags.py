"""Settings given as flags."""

from collections.abc import Collection, Sequence

from puffer.config.entries import BOOLEANS, Entry, canonical_key
from puffer.config.schema import PARAMETERS
from puffer.envs.building.catalog import env_names
from puffer.errors import BadInput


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
