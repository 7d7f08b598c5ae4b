"""What the configuration needs to know of an env."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from puffer.building.binaries import BuildOptions
from puffer.building.catalog import find_env
from puffer.vector.library import EnvLibrary
from puffer.vector.parameters import Parameter


class EnvDefinition(Protocol):
    name: str
    reference: str  # finds the env again from any working directory
    ini: Path | None
    parameters: dict[str, Parameter]
    aliases: dict[str, str]
    open_parameters: bool  # it takes undeclared ones too

    def check(self, given: Mapping[str, object]) -> dict[str, Any]: ...

    def agents_per_env(self, given: Mapping[str, object]) -> int: ...


def open_env(env: str, options: BuildOptions | None = None) -> EnvDefinition:
    if not env.startswith("gym:"):
        return EnvLibrary(env, options)
    from puffer.vector.python.gym_envs import GymDefinition

    return GymDefinition(env)


def env_name(env: str) -> str:
    """Without compiling or loading anything."""
    return open_env(env).name if env.startswith("gym:") else find_env(env).name
