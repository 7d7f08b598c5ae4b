"""A loaded env, its parameters, and what it becomes under one choice of them."""

import ctypes
import functools
import gc
import hashlib
import math
import os
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.config.parameters import INT32_MAX, MAX_STEPS, Parameter
from puffer.envs.building.binaries import BuildOptions, binary_of
from puffer.envs.building.catalog import find_env
from puffer.envs.building.mujoco import MODELS, model_path
from puffer.envs.cpu import current_isa
from puffer.envs.vector.declared import declared_roles, declared_spaces
from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.levels import Levels, load_levels
from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import FEW_BLOCKS, block_size
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput, RunFailed, suggestion
from puffer.system.text import read_source

# By PufParamType: the Python type, and the struct format of the field.
_KINDS = [(int, "i"), (float, "f"), (bool, "?"), (str, "P"), (int, "i")]
_TEXT, _EXTENT = 3, 4

AT_ONCE = "its agents move at the same time"
UNDECLARED = (
    "it does not say what its agents may know: set `hides_nothing`, or give it `redraw` (see "
    "docs/search.md). A run plays its own copy of the source, unless --env names yours"
)
SKIP_BAD_LEVELS = Parameter(bool, False, "skip levels that are broken or too large, with a count")

_libc = ctypes.CDLL(None)
_libc.dlopen.restype = ctypes.c_void_p
_digests: dict[str, bytes] = {}  # by each name that the loader may know a library by
_handles: list[tuple[weakref.ref, int]] = []  # of the binaries that bring such libraries


@dataclass(frozen=True)
class Variant:
    library: "EnvLibrary"
    core: bindings.Variant
    values: dict[str, Any]  # every parameter
    spaces: Spaces
    agents: int  # per env
    teams: tuple[int, ...]  # each agent's; empty if the env does not say
    roles: tuple[Role, ...]  # each agent's; empty if the env describes no team
    max_steps: int
    frame_shape: tuple[int, int, int]
    frame_rate: int
    state_bytes: tuple[int, int]  # per block and per env
    block_envs: int  # the most in a block; 0: any
    metrics: tuple[str, ...]
    levels: Levels | None  # those of the parameter `levels`
    own_keys: tuple[str, ...] = ()  # the parameters that its task set gives
    # A Python class's. It has no state_version, and draws an env from a copy of its state.
    state_fields: str = ""
    draws: Callable[[bytes], np.ndarray] | None = None

    def block_size(self, envs: int, least: int = FEW_BLOCKS) -> int:
        """In a batch of that many."""
        return min(block_size(envs, self.agents, least), self.block_envs or INT32_MAX)

    @property
    def obstacle_to_search(self) -> str:
        core = self.library.core
        obstacles = {
            "its actions are not all choices": set(self.spaces.action_kinds) != {CHOICE},
            AT_ONCE: self.agents > 1 and not core.idles,
            "it has more than two teams": len(set(self.teams or range(self.agents))) > 2,
            "it resets itself": core.resets_itself,
            "its state holds pointers": not core.snapshots,
            UNDECLARED: not (core.redraws or self.core.spec["hides_nothing"]),
        }
        return next(filter(obstacles.get, obstacles), "")

    def layout(self) -> dict[str, Any]:
        """All that its state depends on. Where its levels came from is no part of that."""
        values = {key: value for key, value in self.values.items() if key != "skip_bad_levels"}
        return {
            "parameters": values | {"levels": ""} if self.levels else values,
            "levels": self.levels and self.levels.digest,
            "state_bytes": self.state_bytes,
            "agents": self.agents,
        } | ({"fields": self.state_fields} if self.state_fields else {})


class EnvLibrary:
    reports_scores: bool | None = False  # it has no infos

    def __init__(self, env: str | os.PathLike[str], options: BuildOptions | None = None) -> None:
        self.source = find_env(env)
        self.isa = current_isa()
        self.name, self.reference = self.source.name, self.source.reference
        self.binary = binary_of(self.source, self.isa, options or BuildOptions())
        self.core = self._load(options or BuildOptions())
        self.models = tuple(MODELS) if self.source.is_mujoco else ()
        self.ini = self.source.ini
        self.open_parameters = self.core.open_parameters
        self.takes_time_limit = not self.core.resets_itself
        self.extent_parameter: str | None = None  # no level may exceed it
        self._levels: dict[str, Levels] = {}
        self._agents: dict[str, int] = {}  # by parameters, since describing may load a world
        self.parameters: dict[str, Parameter] = {}
        self.aliases: dict[str, str] = {}
        self._fields: dict[str, tuple[int, int, float]] = {}  # type, offset and fallback
        self._declare_parameters()

    def _load(self, options: BuildOptions) -> bindings.Library:
        libraries = self.binary.shared_libraries() | ({self.binary.path} & {self.source.path})
        try:
            return load(self.binary.path, libraries, self)
        except OSError as error:
            lacks_symbol = "undefined symbol" in str(error)
            advice = "; name what defines it under [build]" if lacks_symbol else ""
            raise BadInput(f"cannot load {self.source.path}: {error}{advice}") from None

    def _declare_parameters(self) -> None:
        for name, kind, offset, number, low, high, help, text, alias in self.core.parameters:
            python_type = _KINDS[kind][0]
            if kind == _EXTENT:
                self.extent_parameter = name
                self.parameters[name] = Parameter(int, None, help, low, high, unset="auto")
            else:
                default = text if kind == _TEXT else python_type(number)
                self.parameters[name] = Parameter(python_type, default, help, low, high)
            self._fields[name] = (kind, offset, number)
            if alias:
                self.aliases[alias] = name
        if not self.core.resets_itself:
            self.parameters.setdefault("max_steps", MAX_STEPS)
        if self.core.reads_levels:
            self.parameters.setdefault("skip_bad_levels", SKIP_BAD_LEVELS)

    def check(self, given: Mapping[str, object]) -> dict[str, Any]:
        """Gives every parameter's value."""
        values = {name: parameter.default for name, parameter in self.parameters.items()}
        for key, value in given.items():
            name = self.aliases.get(key, key)
            if name in self.parameters:
                values[name] = self.parameters[name].check(key, value)
            elif self.open_parameters:
                values[name] = value
            else:
                hint = suggestion(key, self.parameters)
                raise BadInput(f"{self.name} has no parameter {key}{hint}")
        return values

    def agents_per_env(self, given: Mapping[str, object]) -> int:
        if (key := repr(given)) not in self._agents:
            self._agents[key] = self.configure(given).agents
        return self._agents[key]

    @property
    def is_own_vector(self) -> bool:
        return False

    def is_light(self, values: Mapping[str, Any]) -> bool:
        return True

    def located(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With the whole path of each `data` file that a parameter names."""
        find = functools.partial(self.binary.build.data_named, folder=self.source.path.parent)
        located = {k: str(find(v) or v) if isinstance(v, str) else v for k, v in values.items()}
        if self.source.is_mujoco:
            located["xml_file"] = model_path(located["xml_file"])
        return located

    def read_levels(self, pattern: str, values: Mapping[str, Any] | None = None) -> Levels:
        """`values` are the env's parameters, which say whether to skip bad levels."""
        if not self.core.reads_levels:
            raise BadInput(f"{self.name} has no level reader: give it seeds as tasks")
        limit = 0
        if values and values.get("skip_bad_levels"):
            key = self.extent_parameter
            limit = int(values[key] or self.parameters[key].high) if key else INT32_MAX
        if pattern not in self._levels or 0 < limit < self._levels[pattern].extent:
            reader = functools.partial(self.core.read_levels, skip_beyond=limit)
            self._levels[pattern] = load_levels(pattern, reader)
        return self._levels[pattern]

    def levels_named_in(self, values: Mapping[str, Any]) -> Levels | None:
        pattern = values.get("levels") if self.core.reads_levels else None
        return self.read_levels(pattern, values) if pattern else None

    def fitted(self, values: dict[str, Any], named: Sequence[Levels]) -> dict[str, Any]:
        """Replaces an extent of auto by the largest level's, and refuses any level beyond it."""
        if not (key := self.extent_parameter):
            return values
        extent, parameter = values[key], self.parameters[key]
        if extent is None:
            largest = max((levels.extent for levels in named), default=self._fields[key][2])
            extent = int(min(max(largest, parameter.low), parameter.high))
        for levels in named:
            levels.check_extent(extent, f"env.{key}")
        return values | {key: extent}

    def _described(self, values: dict[str, Any]) -> bindings.Variant:
        config, texts, located = bytearray(self.core.config_size), {}, self.located(values)
        for name, (kind, offset, _) in self._fields.items():
            if kind == _TEXT:
                texts[offset] = os.fsencode(located[name])
            else:
                struct.pack_into(_KINDS[kind][1], config, offset, values[name])
        undeclared = [
            (os.fsencode(name), os.fsencode(str(value)), _as_number(value))
            for name, value in located.items()
            if name not in self.parameters
        ]
        max_steps = values.get("max_steps") if "max_steps" in self.parameters else None
        return bindings.Variant(self.core, bytes(config), texts, undeclared, max_steps or 0)

    def configure(self, given: Mapping[str, object]) -> Variant:
        values = self.check(given)
        levels = self.levels_named_in(values)
        values = self.fitted(values, [levels] if levels else [])
        try:
            core = self._described(values)
        except BadInput:
            raise
        except ValueError as error:
            raise BadInput(f"{self.name}: {error}") from None
        if levels:
            core.draw_from(levels.data, levels.offsets)
        keys = ("agents", "max_steps", "frame_shape", "frame_rate", "state_bytes", "metrics")
        described = {key: core.spec[key] for key in (*keys, "block_envs", "teams")}
        spaces = declared_spaces(self.name, core, self.core.masked)
        roles = declared_roles(self.name, core, spaces)
        return Variant(self, core, values, spaces, roles=roles, levels=levels, **described)


def _as_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def load(binary: Path, libraries: set[Path], owner: object) -> bindings.Library:
    """Never the old code of `libraries`, which keep their names when they are rebuilt. The binary
    stays while `owner` lives."""
    for path in libraries:
        digest = hashlib.sha256(read_source(path)).digest()
        for name in (path.name, str(path)):
            if _digests.get(name, digest) != digest and not _unload(name):
                raise RunFailed(
                    f"this process still uses another {path.name} than {path} now is: "
                    "delete the envs that were made with it, or restart"
                )
            _digests[name] = digest
    core = bindings.Library(os.fsencode(binary), bool(libraries - {binary}))
    if libraries:
        _handles.append((weakref.ref(owner), core.handle))
    return core


def _unload(name: str) -> bool:
    gc.collect()
    for owner, handle in _handles[:]:
        if owner() is None:
            _handles.remove((owner, handle))
            _libc.dlclose(ctypes.c_void_p(handle))
    if handle := _libc.dlopen(os.fsencode(name), os.RTLD_NOW | os.RTLD_NOLOAD):
        _libc.dlclose(ctypes.c_void_p(handle))
    return not handle
