"""What the configuration needs to know of an env."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from puffer.config.parameters import Parameter
from puffer.envs.building.catalog import find_env

ENV_KEYS = ("base.env", "base.env_name")  # either names the env; the second is PufferLib's


class EnvDefinition(Protocol):
    name: str
    reference: str  # finds the env again from any working directory
    ini: Path | None
    parameters: dict[str, Parameter]
    aliases: dict[str, str]
    open_parameters: bool  # it takes undeclared ones too

    def check(self, given: Mapping[str, object]) -> dict[str, Any]: ...

    def agents_per_env(self, given: Mapping[str, object]) -> int: ...

    def is_light(self, values: Mapping[str, Any]) -> bool: ...


def is_python(env: str) -> bool:
    return env.startswith(("gym:", "pettingzoo:", "envpool:", "python:"))


def open_python_env(env: str) -> EnvDefinition:
    from puffer.envs.python.definitions import DEFINITIONS

    return DEFINITIONS[env.partition(":")[0]](env)


def env_name(env: str) -> str:
    """Without compiling or loading anything."""
    return open_python_env(env).name if is_python(env) else find_env(env).name
