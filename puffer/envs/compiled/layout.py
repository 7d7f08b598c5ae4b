"""How one instance of a class lies in memory, and what each of its methods is given."""

import enum
import inspect
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.config.parameters import INT32_MAX, Parameter
from puffer.envs.compiled.env import METHODS, Env, fields_of
from puffer.envs.compiled.program import as_table
from puffer.envs.compiled.spaces import action_of, observation_of
from puffer.errors import BadInput

BEGUN = "(begun)"  # the state's first field; see PufClass.first_state
MOST_METRICS, MOST_TEAMS = 30, 16
COUNTS = {"agents": (1, 1 << 16), "max_steps": (0, INT32_MAX), "frame_rate": (1, 1000)}
COUNTS["block_envs"] = 0, 64
LEVEL = np.dtype((np.int32, (2,)))  # its sides, which its float32 cells follow


class Word(enum.IntEnum):
    """Of a PufCall."""

    OWNER, CONSTANTS, STATE, RNG, RESULT, AGENT, FIRST, SECOND, THIRD = range(9)


class Access(enum.IntEnum):
    """The runtime calls some methods more or less often, so they must leave no trace."""

    READS, DRAWS, WRITES = range(3)


class Argument(NamedTuple):
    name: str
    word: Word
    dtype: np.dtype | None = None  # of what the word points to; None if it is the number itself


class Method(NamedTuple):
    access: Access
    arguments: tuple[Argument, ...]  # a class may leave out all but the `required` first
    required: int = 0
    returns: str = "nothing"
    numbers: int = 0  # in what it returns


class Layout(NamedTuple):
    """All that compiled code depends on, beside the class's own code."""

    state: np.dtype
    tuples: frozenset[str]  # fields of the state that lie as arrays
    constants: np.dtype
    parameters: frozenset[str]
    others: dict[str, Any]  # attributes that fit in no record
    methods: dict[str, Method]
    action_parts: tuple[str, ...]


class Instance:
    """A class with one choice of parameters, after `setup`. Compiled code reads only `used`."""

    def __init__(self, env: Env, used: Collection[str]) -> None:
        self.env, (parameters, kinds) = env, fields_of(type(env))
        for name, bounds in COUNTS.items():
            value = Parameter(int, 0, "", *bounds).check(name, getattr(env, name) or bounds[0])
            setattr(env, name, value)  # so that it is no part of the code
        seen, self.obs_info = observation_of(getattr(env, "observation_space", None))
        done = action_of(getattr(env, "action_space", None))
        self.spec = seen.spec | done.spec | _play_of(env, seen.dtype.names, done.dtype.names)
        state = {name: _state_value(env, name, kind) for name, kind in kinds.items()}
        own = {k: as_table(v) for k, v in vars(env).items() if k in used and k not in state}
        own.pop("rng", None)
        constants = {k: np.asarray(v) for k, v in own.items() if _fits_a_record(v)}
        self.first_state = _record({BEGUN: np.array(True)} | state)
        self.constants = _record(constants)
        self.layout = Layout(
            self.first_state.dtype,
            frozenset(name for name, kind in kinds.items() if kind is not None and kind.shape),
            self.constants.dtype,
            frozenset(parameters),
            {name: value for name, value in own.items() if name not in constants},
            _methods_of(env, seen.dtype, done.dtype, done.spec["choices"]),
            done.dtype.names or (),
        )

    @property
    def steps_agents(self) -> bool:
        return len(self.layout.methods["step"].arguments) > 1


def _fits_a_record(value: Any) -> bool:
    if isinstance(value, enum.Enum) or not isinstance(value, numbers.Real | np.bool_ | np.ndarray):
        return False
    return _is_plain(np.asarray(value).dtype)


def _is_plain(dtype: np.dtype) -> bool:
    if dtype.names:
        return all(_is_plain(dtype[name].base) for name in dtype.names)
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def _state_value(env: Env, name: str, kind: np.dtype | None) -> np.ndarray:
    value = getattr(env, name)
    if kind is None and not (
        isinstance(value, np.ndarray) and value.ndim and _is_plain(value.dtype)
    ):
        raise BadInput(
            f"{name} must be an array of numbers, with its whole size: make it in setup, as in "
            f"self.{name} = np.zeros(8), or give that as its default"
        )
    try:
        return value if kind is None else np.array(value, kind.base).reshape(kind.shape)
    except (TypeError, ValueError, OverflowError):
        raise BadInput(f"{name} starts as {value!r:.100}, which does not fit its type") from None


def _record(values: dict[str, np.ndarray]) -> np.ndarray:
    if sum(x.nbytes for x in values.values()) > INT32_MAX // 2:
        raise BadInput("its state, and its constants, may each take 1 GiB")
    record = np.zeros(1, np.dtype([(k, x.dtype, x.shape) for k, x in values.items()], align=True))
    for name, value in values.items():
        record[name][0] = value
    return record


def _play_of(
    env: Env, seen: tuple[str, ...] | None, done: tuple[str, ...] | None
) -> dict[str, Any]:
    """Teams are numbered in the order in which they first appear."""
    names = list(dict.fromkeys(env.teams))
    if env.teams and (isinstance(env.teams, str) or len(env.teams) != env.agents):
        raise BadInput(f"teams must list the team of each of its {env.agents} agents")
    are_named = any(isinstance(name, str) for name in names)
    if len(names) > (MOST_TEAMS if are_named else 256):
        raise BadInput(f"it may have {MOST_TEAMS} teams with names, or 256 with numbers")
    if not are_named and set(names) != set(range(len(names))):
        raise BadInput("teams must be names, or numbers from 0 without a gap")
    known = {*(seen or ()), *(done or ())}
    for team, parts in env.team_parts.items():
        if stray := {team} - set(names) or set(parts) - known:
            raise BadInput(f"team_parts names {min(stray)!r}, which is no team and no part")
    if isinstance(env.metrics, str) or len({*env.metrics, "score", "perf"}) != len(env.metrics) + 2:
        raise BadInput("metrics must list names that differ, and are neither score nor perf")
    if len(env.metrics) > MOST_METRICS:
        raise BadInput(f"it may have {MOST_METRICS} metrics")

    def listed(team: Any, parts: tuple[str, ...] | None) -> bytes:
        return " ".join(x for x in parts or () if x in env.team_parts.get(team, ())).encode()

    named = names if are_named else []
    return {name: getattr(env, name) for name in (*COUNTS, "hides_nothing")} | {
        "teams": bytes(map(names.index, env.teams) if are_named else map(int, env.teams)),
        "team_specs": [(str(x).encode(), listed(x, seen), listed(x, done)) for x in named],
        "metrics": [str(name).encode() for name in env.metrics],
    }


def _offered(env: Env, obs: np.dtype, action: np.dtype, choices: int) -> dict[str, Method]:
    agent, dims = Argument("agent", Word.AGENT), action.itemsize // 8

    def first(name: str, dtype: Any) -> Argument:
        return Argument(name, Word.FIRST, np.dtype(dtype))

    report = first("report", [(name, np.float32) for name in ("score", "perf", *env.metrics)])
    step = Method(Access.WRITES, (first("action", action),), 1, "reward, terminated", 2)
    if env.agents > 1 or _count_arguments(env, "step") > 1:
        each = (
            first("actions", (action.base, (env.agents, *action.shape))),
            Argument("rewards", Word.SECOND, np.dtype((np.float32, (env.agents,)))),
            Argument("terminated", Word.THIRD, np.dtype((bool, (env.agents,)))),
        )
        step = Method(Access.WRITES, each, 2, "whether the game is over", 1)
    if env.agents * dims > bindings.MOST_CLASS_ACTIONS:
        raise BadInput(f"its agents' actions may have {bindings.MOST_CLASS_ACTIONS:,} dimensions")
    return {
        "reset": Method(Access.WRITES, (first("level", LEVEL),), hasattr(env, "read_levels")),
        "step": step,
        "observe": Method(Access.READS, (first("obs", obs), agent), 1),
        "mask": Method(Access.READS, (first("allowed", (bool, (choices,))), agent), 1),
        "is_active": Method(Access.READS, (agent,), 0, "whether the agent acts now", 1),
        "expert": Method(Access.DRAWS, (agent,), 0, f"an action, of {dims} in all", dims),
        "report": Method(Access.READS, (report, agent), 1),
        "winner": Method(Access.READS, (), 0, "a team's number, or -1 for a draw", 1),
        "redraw": Method(Access.WRITES, (agent,)),
    }


def _count_arguments(env: Env, name: str) -> int:
    return len(inspect.signature(getattr(env, name)).parameters)


def _methods_of(env: Env, obs: np.dtype, action: np.dtype, choices: int) -> dict[str, Method]:
    methods, offered = {}, _offered(env, obs, action, choices)
    for name in (each for each in METHODS if has_method(type(env), each)):
        method, count = offered[name], _count_arguments(env, name)
        if not method.required <= count <= len(method.arguments):
            shown = method.arguments[: max(method.required, count * (env.agents > 1))]
            wanted = ", ".join(["self", *(each.name for each in shown)])
            raise BadInput(f"its method must read {name}({wanted})")
        methods[name] = method._replace(arguments=method.arguments[:count])
    return methods


def has_method(cls: type, name: str) -> bool:
    """A field may have such a name too, as `winner` often does."""
    return inspect.isfunction(inspect.getattr_static(cls, name, None))
