"""Making a Python env from its reference: gym:, pettingzoo:, envpool: or python:."""

import ast
import copy
import dataclasses
import functools
import importlib
import inspect
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import load_env_creator

from puffer.config.arguments import as_call, as_parameters
from puffer.config.parameters import MAX_STEPS, Parameter
from puffer.envs.building import mujoco
from puffer.errors import BadInput, import_extra
from puffer.system.imports import (
    check_found,
    import_call,
    import_module,
    import_object,
    lend,
    look_in_working_directory,
    name_of,
)

VECTORIZER = Parameter(
    str,
    "auto",
    "sync is in this process, workers a process for each thread, async one for each env, "
    "vector the env's own vector form",
    choices=("auto", "sync", "workers", "async", "vector"),
)
WRAPPERS = Parameter(list, None, "module:callable(arguments), innermost first", unset="none")
REGISTERED_BY = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}

Values = Mapping[str, Any]

WRAPPERS_EXAMPLE = "gymnasium.wrappers:ClipAction, gymnasium.wrappers:FrameStackObservation(4)"

Wrapper = Callable[[Any], Any]


def is_vector(env: Any) -> bool:
    return hasattr(env, "single_observation_space") and hasattr(env, "num_envs")


def has_agents(env: Any) -> bool:
    return hasattr(env, "possible_agents")


def wrapper_chain(env: Any) -> Iterator[Any]:
    """Its wrappers, and then the env itself."""
    yield env
    inner = vars(env).get("env", vars(env).get("aec_env"))  # the second is PettingZoo's
    if hasattr(inner, "step"):
        yield from wrapper_chain(inner)


class PythonDefinition(ABC):
    """Undeclared parameters go to the env's constructor."""

    open_parameters, binary, takes_time_limit = True, None, True
    models: tuple[str, ...] = ()
    reports_scores: bool | None = None  # in info["episode"]; None until its play has shown
    ini: Path | None = Path(__file__).with_name("gym.ini")

    def __init__(self, reference: str) -> None:
        self.reference, self.id = reference, reference.partition(":")[2]
        self.name = re.sub(r"[^\w.-]", "-", reference)
        self.parameters = {"max_steps": MAX_STEPS, "vectorizer": VECTORIZER, "wrappers": WRAPPERS}
        self.aliases = {"max_episode_steps": "max_steps"}
        self._agents: dict[str, int] = {}
        self._unused: dict[str, Any] = {}  # a vector env that was made only to count its agents

    def check(self, given: Mapping[str, object]) -> dict[str, Any]:
        return {name: each.default for name, each in self.parameters.items()} | dict(given)

    def agents_per_env(self, given: Mapping[str, object]) -> int:
        return 1

    @property
    def is_own_vector(self) -> bool:
        return False

    def is_light(self, values: Values) -> bool:
        """One more env is only one more row of some arrays."""
        return False

    def _count_agents(self, given: Mapping[str, object]) -> int:
        """By making one."""
        values = self.check(given)
        if (key := repr(values)) not in self._agents:
            env = self.make(values, 1)
            self._agents[key] = len(env.possible_agents) if has_agents(env) else 1
            if is_vector(env):
                self._unused = {key: env}
            elif hasattr(env, "close"):
                env.close()
        return self._agents[key]

    def make(self, values: Values, count: int, recording: bool = False) -> Any:
        """Gives one env, or a vector env: of `count` if it can be told."""
        if (key := repr(values)) in self._unused:
            return self._unused.pop(key)
        # The env may change what it is given, and the run's record must not follow.
        options = {k: copy.deepcopy(v) for k, v in values.items() if k not in self.parameters}
        wrappers = parse_wrappers(values["wrappers"] or ())
        try:
            with mujoco.warnings_taken_over():
                env = self._make(values, options, count, recording)
            for wrapper in wrappers:
                env = wrapper(env)
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(f"cannot make {self.reference}: {error!r}{_place_of(error)}") from error
        if not hasattr(env, "step"):
            raise BadInput(f"{self.reference} gave {type(env).__name__}, which is no env")
        return env

    @abstractmethod
    def _make(
        self, values: Values, options: dict[str, Any], count: int, recording: bool
    ) -> Any: ...

    def _call(self, make: Callable[..., Any], options: dict[str, Any], values: Values) -> Any:
        options, steps = _for_constructor(options, values, make), values["max_steps"]
        env = make(**options)
        is_single = not (is_vector(env) or has_agents(env))
        self.takes_time_limit = is_single or "max_steps" in inspect.signature(make).parameters
        if steps and is_single:
            return gymnasium.wrappers.TimeLimit(env, steps)
        if steps and "max_steps" not in options:
            raise BadInput(f"env.max_steps cannot limit {self.reference}: use a key of its own")
        return env


def _drawing(recording: bool) -> dict[str, Any]:
    return {"render_mode": "rgb_array"} if recording else {}


def _place_of(error: Exception) -> str:
    """The calls beyond ours. Where there are none, a parameter was wrong, and the error says so."""
    calls = [
        each for each in traceback.extract_tb(error.__traceback__) if each.filename != __file__
    ]
    is_ours = all(Path(each.filename).match("gymnasium/envs/registration.py") for each in calls)
    return "" if is_ours else "\n" + "".join(traceback.format_list(calls)).rstrip()


def _for_constructor(options: dict[str, Any], values: Values, make: Any) -> dict[str, Any]:
    """A key keeps its capitals, unless `make` takes it only without. It may take the limit too."""
    takes = inspect.signature(make).parameters
    limit = (
        {"max_steps": values["max_steps"]} if values["max_steps"] and "max_steps" in takes else {}
    )
    is_lowered = (takes.keys() & map(str.lower, options)) - options.keys()
    return {k.lower() if k.lower() in is_lowered else k: v for k, v in options.items()} | limit


def _takes_vector_form(spec: Any, values: Values) -> bool:
    """Another maker's may be another env: ALE's clips rewards, and stacks small frames."""
    is_same = str(spec.vector_entry_point).startswith(("gymnasium.", "puffer."))
    wanted = values["vectorizer"] == "vector" or (values["vectorizer"] == "auto" and is_same)
    return bool(spec.vector_entry_point and wanted and not values["wrappers"])


class GymDefinition(PythonDefinition):
    def is_light(self, values: Values) -> bool:
        spec = gymnasium.registry.get(self.id)
        is_numpy = spec and str(spec.vector_entry_point).startswith("gymnasium.")
        return bool(is_numpy and _takes_vector_form(spec, values))

    def _make(self, values: Values, options: dict[str, Any], count: int, recording: bool) -> Any:
        look_in_working_directory()
        module, _, name = self.id.rpartition(":")
        for start, package in REGISTERED_BY.items():
            module = module or (package if name.startswith(start) else "")
        if module and not (name in gymnasium.registry and ":" not in self.id):
            importlib.import_module(module)
        options |= _drawing(recording)
        options |= {"max_episode_steps": values["max_steps"]} if values["max_steps"] else {}
        spec = gymnasium.registry.get(name)
        if spec and (point := spec.entry_point):
            maker = point if callable(point) else load_env_creator(point)
            options = _for_constructor(options, values, maker)
        # Gymnasium's own vector forms cannot draw one env alone.
        draws_alone = recording and (values["vectorizer"] == "auto" or self.is_light(values))
        if spec and (
            not spec.entry_point or (_takes_vector_form(spec, values) and not draws_alone)
        ):
            return gymnasium.make_vec(name, count, **options)
        try:
            return gymnasium.make(name, **options)
        except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound) as error:
            advice = "gym:module:ID imports a module that registers it"
            raise BadInput(f"cannot make {self.reference}: {error} ({advice})") from None


class PettingZooDefinition(PythonDefinition):
    agents_per_env = PythonDefinition._count_agents

    def _make(self, values: Values, options: dict[str, Any], count: int, recording: bool) -> Any:
        name, options = self.id, options | _drawing(recording)
        if re.search(r"/|-v\d+$", name):
            return self._call(_registered_with_pettingzoo(name), options, values)
        if ":" not in name:
            is_parallel = "parallel_env" in vars(import_module(name, "the env"))
            name += ":parallel_env" if is_parallel else ":env"
        return self._call(import_object(name, "the env"), options, values)


def _registered_with_pettingzoo(name: str) -> Callable[..., Any]:
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    if not hasattr(pettingzoo, "make"):
        raise BadInput(f"this PettingZoo has no ids such as {name}: upgrade it, or name a module")
    is_parallel = any(
        name in (key, key.rpartition("-v")[0]) for key in pettingzoo.parallel_registry
    )
    return functools.partial(pettingzoo.make, "parallel" if is_parallel else "aec", name)


class EnvPoolDefinition(PythonDefinition):
    def _make(self, values: Values, options: dict[str, Any], count: int, recording: bool) -> Any:
        envpool = import_extra("envpool", "envpool")
        if self.id not in envpool.list_all_envs():
            raise BadInput(f"EnvPool has no env {self.id}")
        if "batch_size" in options:
            raise BadInput("EnvPool's batch_size cannot be set: every env takes each step")
        options |= {"max_episode_steps": values["max_steps"]} if values["max_steps"] else {}
        if envpool.make_spec(self.id, **options).config.max_num_players > 1:
            raise BadInput(f"{self.reference} has several players: take PettingZoo's form of it")
        options |= _drawing(recording) | {"num_envs": count}
        return _Reseeded(lambda seed: envpool.make_gymnasium(self.id, **options | {"seed": seed}))


class _Reseeded(gymnasium.vector.VectorWrapper):
    """EnvPool takes its seed only when it is made."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make, self.env = make, make(0)
        self._observation_space = self._action_space = self._metadata = None
        self._single_observation_space = self._single_action_space = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self.env.close()
            self.env = self._make(seed)
        return self.env.reset()


class FunctionDefinition(PythonDefinition):
    """python:module:function, with any literal arguments in brackets. It is given `num_envs` and
    `render_mode` if it names them."""

    def __init__(self, reference: str) -> None:
        super().__init__(reference)
        self._called = self.id.partition("(")[0]
        self.name = re.sub(r".*[.:]|_*__[0-9a-f]+$|_+$|\W", "", self._called) or "env"

    @property
    def is_own_vector(self) -> bool:
        return "num_envs" in self._takes()

    def agents_per_env(self, given: Mapping[str, object]) -> int:
        return 1 if self.is_own_vector else self._count_agents(given)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        advice = "give it to puffer.evaluate or puffer.train as env=, or name another with --env"
        check_found(self._called, advice)
        function, arguments, keywords = import_call(self.id, "base.env")
        if not callable(function):
            raise BadInput(f"{self.id} must be a function that makes an env")
        return functools.partial(function, *arguments, **keywords)

    def _takes(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self._function).parameters

    def _make(self, values: Values, options: dict[str, Any], count: int, recording: bool) -> Any:
        offered = _drawing(recording) | {"num_envs": count}
        options |= {key: value for key, value in offered.items() if key in self._takes()}
        return self._call(self._function, options, values)


class Recorded(NamedTuple):
    """A function that makes an env, as settings."""

    reference: str
    arguments: dict[str, Any]  # MISSING for one that the reference has, and no earlier run may set
    function: Callable[..., Any]  # the reference finds it while this is kept


def recorded(function: Callable[..., Any]) -> Recorded:
    """A partial's arguments are part of its reference, so that no other function inherits them."""
    if type(function) is not functools.partial:
        return Recorded(f"python:{name_of(function)}", {}, function)
    inner, given, keywords = function.func, function.args, function.keywords
    filled = list(inspect.signature(inner).parameters.values())[: len(given)]
    if [each.kind for each in filled] == [inspect.Parameter.POSITIONAL_OR_KEYWORD] * len(given):
        keywords = dict(zip((each.name for each in filled), given, strict=True)) | keywords
        given = ()
    bound = dict.fromkeys(as_parameters(keywords), dataclasses.MISSING)
    if (call := as_call(given, keywords)) is None:
        return Recorded(f"python:{name_of(function)}", bound, function)
    # This call shares the user's own lists and dicts. Later ones get them as they now stand.
    name = name_of(inner) + call
    if call:
        lend(name, function := copy.copy(function))
    return Recorded(f"python:{name}", bound, function)


DEFINITIONS: dict[str, type[PythonDefinition]] = {
    "gym": GymDefinition,
    "pettingzoo": PettingZooDefinition,
    "envpool": EnvPoolDefinition,
    "python": FunctionDefinition,
}


def parse_wrappers(items: Sequence[str]) -> list[Wrapper]:
    """env.wrappers: a list of module:callable, each with any literal arguments after the env. The
    innermost comes first. Nothing in the text is run, but for importing what it names."""
    text = ", ".join(items).replace("\xa0", " ")
    try:
        # Between braces, such a list reads as a dict from modules to names or calls.
        pairs: Any = ast.parse(f"{{{text}}}", mode="eval").body
        return [_wrapper(*pair) for pair in zip(pairs.keys, pairs.values, strict=True)]
    except BadInput:
        raise
    except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError):
        raise BadInput(
            f"env.wrappers must read like {WRAPPERS_EXAMPLE}, not {text[:200]!r}"
        ) from None


def _wrapper(module: ast.expr, value: ast.expr) -> Wrapper:
    call = value if isinstance(value, ast.Call) else ast.Call(value, [], [])
    function = import_object(f"{ast.unparse(module)}:{ast.unparse(call.func)}", "env.wrappers")
    arguments = [ast.literal_eval(each) for each in call.args]
    keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    return lambda env: function(env, *arguments, **keywords)
