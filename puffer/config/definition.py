"""What the configuration needs to know of an env."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from puffer.config.parameters import Parameter
from puffer.config.recipe import Recipe

ENV_KEYS = ("base.env", "base.env_name")  # either names the env; the second is PufferLib's


class Build(Protocol):
    """How an env in C or C++ was compiled."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def own_files(self) -> Mapping[Path, bytes]: ...
    @property
    def style(self) -> int: ...
    @property
    def raylib(self) -> Path | None: ...


class EnvDefinition(Protocol):
    name: str
    reference: str  # finds the env again from any working directory
    ini: Path | None
    parameters: dict[str, Parameter]
    aliases: dict[str, str]
    open_parameters: bool  # it takes undeclared ones too
    takes_time_limit: bool  # env.max_steps can set one; known once an env has been made
    models: tuple[str, ...]  # the bundled ones, if its `xml_file` names a MuJoCo model
    reports_scores: bool | None  # in info["episode"]; None until its play has shown

    @property
    def binary(self) -> Build | None: ...

    @property
    def is_own_vector(self) -> bool:
        """A user's function makes all the envs at once, and each may differ from the next."""

    def check(self, given: Mapping[str, object]) -> dict[str, Any]: ...

    def agents_per_env(self, given: Mapping[str, object]) -> int: ...

    def is_light(self, values: Mapping[str, Any]) -> bool: ...
