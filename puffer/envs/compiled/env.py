"""What a user's class derives from, and how its fields are read."""

import inspect
import linecache
import math
import re
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from puffer.config.parameters import Parameter
from puffer.errors import BadInput, suggestion

if TYPE_CHECKING:
    import gymnasium

# Those that are compiled, in the order of PufMethod. The first three are required.
METHODS = ("reset", "step", "observe", "mask", "is_active", "expert", "report", "winner", "redraw")
STATE_TYPES = (
    "int, float, bool, a numpy scalar type, np.ndarray, or a tuple such as tuple[int, int]"
)


class Bounded(NamedTuple):
    default: bool | int | float | str
    low: float
    high: float
    help: str


def param(
    default: bool | int | float | str,
    low: float = -math.inf,
    high: float = math.inf,
    help: str = "",
) -> Any:
    """A parameter's default, with the range that it is held to."""
    return Bounded(default, low, high, help)


class Definition(NamedTuple):
    """How a class stood when it was made. A script or a notebook may change all of it later."""

    lines: list[str]  # of its file or cell
    body: types.CodeType | None
    outside: dict[str, Any]  # what its body read
    members: dict[str, Any]
    annotations: dict[str, Any]


class Env:
    """An env in Python. See docs/compiled-envs.md.

    An annotated field is a parameter if it has a number or a text as its default, and otherwise is
    part of the state. Any other attribute is a constant.
    """

    observation_space: "gymnasium.Space"
    action_space: "gymnasium.Space"
    max_steps = 0  # no limit
    agents = 1
    teams: Sequence[str | int] = ()  # of each agent
    team_parts: Mapping[str, Sequence[str]] = types.MappingProxyType({})
    metrics: Sequence[str] = ()
    hides_nothing = False
    frame_rate = 30
    block_envs = 0
    rng: np.random.Generator
    _definition: ClassVar[Definition]

    def __init_subclass__(cls) -> None:
        frame = sys._getframe(1)
        codes = (x for x in frame.f_code.co_consts if isinstance(x, types.CodeType))
        line = frame.f_lineno
        bodies = [x for x in codes if x.co_name == cls.__name__ and x.co_firstlineno <= line]
        body, scope = bodies[-1] if bodies else None, frame.f_globals | dict(frame.f_locals)
        read = re.findall(r"\w+", str(inspect.get_annotations(cls)))  # they may be texts
        read += [*body.co_names, *body.co_freevars] if body else []
        cls._definition = Definition(
            linecache.getlines(frame.f_code.co_filename, frame.f_globals),
            body,
            {name: scope[name] for name in read if name in scope},
            dict(vars(cls)),
            inspect.get_annotations(cls, globals=scope, eval_str=True),
        )

    def __init__(self, **parameters: object) -> None:
        declared, state = fields_of(type(self))
        for name in parameters.keys() - declared.keys():
            hint = suggestion(name, declared)
            raise BadInput(f"{type(self).__name__} has no parameter {name}{hint}")
        for name, each in declared.items():
            setattr(self, name, each.check(name, parameters.get(name, each.default)))
        for name, kind in state.items():
            first = getattr(self, name, _zero_of(kind))
            setattr(self, name, first.copy() if isinstance(first, np.ndarray) else first)
        self.rng = np.random.default_rng(0)
        self.setup()

    def setup(self) -> None:
        """Runs as plain Python, once the parameters are set."""


def own_classes(cls: type[Env]) -> list[type[Env]]:
    """It and its bases under Env, the most basic first."""
    return [each for each in reversed(cls.__mro__) if issubclass(each, Env) and each is not Env]


def name_of_class(cls: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()


def fields_of(cls: type[Env]) -> tuple[dict[str, Parameter], dict[str, np.dtype | None]]:
    """Its parameters; and its state's types, with None for an array."""
    parameters, state = {}, {}
    annotations = {k: v for x in own_classes(cls) for k, v in x._definition.annotations.items()}
    for name, kind in annotations.items():
        default, where = getattr(cls, name, None), f"{cls.__name__}.{name}"
        if ClassVar in (kind, typing.get_origin(kind)):
            continue
        if isinstance(default, Bounded | int | float | str):
            given = default if isinstance(default, Bounded) else param(default)
            parameters[name] = _parameter(where, kind, given)
        elif not hasattr(Env, name) and name not in Env.__annotations__:
            state[name] = _state_type(where, kind)
    if hasattr(cls, "read_levels"):
        parameters.setdefault("levels", Parameter(str, "", "files of levels: a path or a glob"))
    return parameters, state


def _parameter(where: str, kind: Any, given: Bounded) -> Parameter:
    if kind not in (bool, int, float, str):
        raise BadInput(f"{where} has a default, so it is a parameter: int, float, bool or str")
    bounds = (-(2**63), 2**63 - 1) if kind is int and math.isinf(given.low) else given[1:3]
    parameter = Parameter(kind, None, given.help, bounds[0], min(bounds[1], given.high))
    default = parameter.check(f"the default of {where}", given.default)
    return Parameter(kind, default, given.help, parameter.low, parameter.high)


def _state_type(where: str, kind: Any) -> np.dtype | None:
    origin, items = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is np.ndarray:
        return None
    if origin is tuple and len(set(items)) == 1 and _is_scalar(items[0]):
        return np.dtype((items[0], (len(items),)))
    if not _is_scalar(kind):
        raise BadInput(f"{where} is part of the state, so it must be {STATE_TYPES}")
    dtype: np.dtype = np.dtype(kind)
    return dtype


def _is_scalar(kind: Any) -> bool:
    scalars = np.integer, np.float32, np.float64, np.bool_
    return kind in (bool, int, float) or (isinstance(kind, type) and issubclass(kind, scalars))


def _zero_of(kind: np.dtype | None) -> Any:
    return None if kind is None else as_python(np.zeros((), kind))


def as_python(value: np.ndarray | np.generic) -> Any:
    """A field that is no array, as its annotation has it."""
    return tuple(value.tolist()) if value.ndim else value.item()
