"""A Python class, opened as an env that the core steps."""

import contextlib
import dataclasses
import functools
import inspect
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.config.build import Build
from puffer.config.parameters import MAX_STEPS, Parameter
from puffer.envs.building.binaries import BuildOptions
from puffer.envs.compiled.cache import CompiledCalls
from puffer.envs.compiled.env import METHODS, Env, fields_of
from puffer.envs.compiled.files import class_at
from puffer.envs.compiled.layout import Instance, has_method
from puffer.envs.compiled.plain import PlainCalls, failure, own_places, with_state
from puffer.envs.compiled.program import Program
from puffer.envs.vector.library import EnvLibrary, Variant
from puffer.errors import BadInput

COMPILED = Parameter(bool, True, "false runs it as plain Python, for a debugger")


@contextlib.contextmanager
def _users_code(name: str, doing: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    except Exception as error:
        raise BadInput(f"{failure(f'{name}, in {doing},', error, own_places(error))}") from error


def _check_class(cls: type[Env]) -> None:
    if cls.__init__ is not Env.__init__:
        raise BadInput(
            "it has an __init__: make its arguments annotated fields with defaults, as in "
            "`size: int = 9`, and put the rest in setup(self)"
        )
    if lacking := [name for name in METHODS[:3] if not has_method(cls, name)]:
        raise BadInput(f"it needs the methods reset, step and observe, and lacks {lacking[0]}")


class ClassEnvLibrary(EnvLibrary):
    def _load(self, options: BuildOptions) -> bindings.Library:
        if options.build != Build(data=options.build.data):
            raise BadInput(f"{self.name} is in Python, so its [build] may name only data")
        self._spare_cache, self._made = options.spare_cache, dict[str, Instance]()
        self.cls, files = class_at(self.source.path)
        self.binary = self.binary._replace(own_files=self.binary.own_files | files)
        with _users_code(self.name, "its class"):
            _check_class(self.cls)
            self._program, self._own_parameters = Program(self.cls), fields_of(self.cls)[0]
        methods = sum(has_method(self.cls, name) << bit for bit, name in enumerate(METHODS))
        summary = inspect.cleandoc(self.cls.__doc__ or "").partition("\n")[0]
        parse = getattr(self.cls, "read_levels", None)
        reader = parse and functools.partial(_read_levels, self.name, parse)
        renders = has_method(self.cls, "render")
        return bindings.ClassLibrary(self.name, summary, methods, renders, reader)

    def _declare_parameters(self) -> None:
        self.parameters = {"max_steps": MAX_STEPS, "compiled": COMPILED} | self._own_parameters

    def _instance(self, values: Mapping[str, Any]) -> Instance:
        """The newest is kept, since `setup` may load a world."""
        if (key := repr(values)) not in self._made:
            located = self.located(values)
            with _users_code(self.name, "setup"):
                env = self.cls.__new__(self.cls)
                env.max_steps = values["max_steps"] or env.max_steps  # which `setup` may read
                Env.__init__(env, **{name: located[name] for name in self._own_parameters})
                env.max_steps = values["max_steps"] or env.max_steps
                self._made = {key: Instance(env, self._program.attributes)}
        return self._made[key]

    def agents_per_env(self, given: Mapping[str, object]) -> int:
        return self._instance(self.check(given)).env.agents

    def _described(self, values: dict[str, Any]) -> bindings.Variant:
        own = self._instance(values)
        calls: object = PlainCalls(self.name, own)
        if values["compiled"] and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0":
            calls = CompiledCalls(self.name, self._program, own.layout, self._spare_cache)
        arrays = own.constants, own.first_state, own.obs_info
        config = bindings.ClassConfig(self.core, own.spec, calls, *arrays, own.steps_agents)
        return bindings.Variant(self.core, config.raw, {}, [], 0, config)

    def configure(self, given: Mapping[str, object]) -> Variant:
        variant = super().configure(given)
        own = self._instance(variant.values)
        draws = functools.partial(self._picture, own) if self.core.renders else None
        return dataclasses.replace(variant, state_fields=str(own.layout.state.descr), draws=draws)

    def first_state(self, variant: Variant) -> np.ndarray:
        """Of the newest variant: the very record that its envs copy when they are seeded."""
        return self._instance(variant.values).first_state

    def _picture(self, instance: Instance, state: bytes) -> np.ndarray:
        env: Any = with_state(instance, np.frombuffer(bytearray(state), instance.layout.state))
        with _users_code(self.name, "render"):
            picture = np.asarray(env.render())
        if picture.ndim != 3 or picture.shape[2] not in (3, 4) or picture.dtype != np.uint8:
            given = f"{picture.dtype} of shape {picture.shape}"
            raise BadInput(f"{self.name}: render must return uint8 [height, width, 3], not {given}")
        return picture[..., :3].copy()


def _read_levels(name: str, parse: Any, text: bytes) -> tuple[Any, ...]:
    """As Library.read_levels."""
    levels = [b""]
    with _users_code(name, "read_levels"):
        for each in parse(text.decode()):
            if (cells := np.atleast_2d(np.asarray(each, np.float32))).ndim > 2 or not cells.size:
                raise BadInput("a level must be an array of numbers, with one axis or two")
            levels.append(struct.pack("ii", *cells.shape) + cells.tobytes())
    offsets = np.cumsum([len(each) for each in levels], dtype=np.int64)
    return b"".join(levels), offsets.tobytes(), 0, 0, (0, 0, "")
