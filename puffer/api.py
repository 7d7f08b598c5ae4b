"""The functions that `import puffer` offers. Stepping envs does not load the trainer."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from puffer.config.arguments import as_call, is_constant
from puffer.config.entries import Entry, entries_from
from puffer.config.parameters import (
    BUFFERS,
    EPISODES,
    REPLAY,
    SEED,
    SIMULATIONS,
    SKILL,
    THREADS,
    Parameter,
    WrongType,
)
from puffer.envs.cpu import start_pool
from puffer.envs.opening import is_python, open_library
from puffer.envs.vector.native import AUTORESET_MODES, NativeEnvs, plain_blocks
from puffer.envs.vector.vecenv import VecEnv
from puffer.errors import BadInput, require_torch
from puffer.settings import resolve
from puffer.store.files import user_path
from puffer.store.run_folder import RUNS, RunFolder, find_weights
from puffer.system.imports import name_of, own_changes_allowed

if TYPE_CHECKING:
    from puffer.playing.bot import Bot
    from puffer.playing.player import Player
    from puffer.policy.module import Policy

StrPath = str | os.PathLike[str]
Playable = Union[StrPath, "Bot", Callable[..., Any]]

_ENVS = Parameter(int, 1, "", 1)
_AUTORESET = Parameter(str, "same_step", "", choices=AUTORESET_MODES)


@own_changes_allowed()
def make(
    env: StrPath | Callable[..., Any],
    num_envs: int = 1,
    *,
    seed: int = 0,
    num_threads: int | str | None = None,
    num_buffers: int | str | None = None,
    autoreset: str = "same_step",
    **parameters: object,
) -> VecEnv:
    """Makes `num_envs` copies of a bundled env, of the env at a path, or of a Python env.

    Threads default to the usable CPUs, and buffers to the threads. `autoreset` is `same_step`,
    `next_step` or `disabled`. Other keywords are the env's parameters, and `max_steps`.
    """
    num_envs, seed = _ENVS.check("num_envs", num_envs), SEED.check("seed", seed)
    threads = THREADS.check("num_threads", num_threads)
    buffers = BUFFERS.check("num_buffers", num_buffers)
    autoreset = _AUTORESET.check("autoreset", autoreset)
    given = _given(env, {})
    if is_python(reference := given.env or ""):
        if autoreset != "same_step":
            raise BadInput("for a Python env, autoreset must be same_step")
        settings = {f"env.{key}": value for key, value in parameters.items()}
        settings |= {"base.seed": seed, "vec.num_threads": threads, "vec.num_buffers": buffers}
        return _make_python(given, num_envs, settings)
    library, defaults = open_library(reference)
    if library.core.resets_itself and autoreset != "same_step":
        raise BadInput(f"{library.name} resets itself, so autoreset must be same_step")
    bound = {entry.spelled_key.removeprefix("env."): entry.value for entry in given.entries}
    blocks = plain_blocks(library.configure(defaults | bound | parameters), num_envs)
    return VecEnv(NativeEnvs(blocks, start_pool(threads), buffers, autoreset), seed)


def _make_python(given: "_Given", count: int, settings: dict[str, object]) -> VecEnv:
    from puffer.envs.batch import open_envs
    from puffer.envs.python.batch import PythonEnvs
    from puffer.envs.python.vecenv import PythonVecEnv

    draws = settings.pop("env.render_mode", None) == "rgb_array"
    config = resolve(given.env, None, [*given.entries, *_entries(settings)])
    agents = count * config.definition.agents_per_env(config.env)
    own = {"vec.total_agents": agents, "train.horizon": 1}  # no rollout needs room beside them
    own_policy = {"policy.encoder": "linear", "policy.sharing": "all"}
    envs = open_envs(config.with_settings(own | own_policy), recording=draws).envs
    assert isinstance(envs, PythonEnvs)
    return PythonVecEnv(envs, config.base.seed)


@own_changes_allowed()
def train(
    env: StrPath | Callable[..., Any] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    config: StrPath | None = None,
    run_dir: StrPath | None = None,
    resume: StrPath | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Does what `puffer train` does, and gives the content of the run's summary.json.

    `env` may be a subclass of `Env`; or a function that makes a Python env, a vector env or a
    parallel one.
    `settings` maps keys such as "train.total_timesteps" to values. A network, a loss or an
    algorithm may be given as its class, and a teacher as a function.
    `callback` gets the log after each epoch, and ends the run by giving False. Numbers that it adds
    are logged, and `log.player` is the present policy.
    `progress` shows a bar on stderr: by default in a terminal or a notebook, and nowhere else.
    On Ctrl-C it writes a checkpoint before it raises KeyboardInterrupt.
    """
    from puffer.report.formats import Bar
    from puffer.training.loop import deferred_in_python
    from puffer.training.request import Request
    from puffer.training.session import train_run

    given = _given(env, settings)
    request = Request(
        env=given.env,
        config_file=user_path(config) if config else None,
        overrides=given.entries,
        run_dir=user_path(run_dir) if run_dir else None,
        resume=os.fspath(resume) if resume else None,
    )
    if not (callback is None or callable(callback)):
        raise WrongType("callback must be a function of the log")
    if progress is None:
        progress = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return train_run(request, deferred_in_python, Bar if progress else None, callback)


@own_changes_allowed()
def evaluate(
    run: Playable = "latest",
    settings: Mapping[str, object] | None = None,
    *,
    episodes: int = EPISODES.default,
    tasks: str | None = None,
    greedy: bool = False,
    env: StrPath | Callable[..., Any] | None = None,
    team: int | str | None = None,
    simulations: int = 0,
    skill: float | None = None,
    replay: int | None = None,
) -> dict[str, Any]:
    """Does what `puffer eval` does. `run` may also be a player, or a function of the observation.

    Gives `episodes`, the means of `score` and the rest, `score_std`, all the `scores`, and each
    episode's record in `records`. `replay` takes a record's seed, and plays that episode alone.
    """
    from puffer.playing.evaluation import evaluation

    given = _given(env, settings)
    player = _player(_as_side(run), given, greedy, tasks, team)
    player = _searching(player, run, simulations, skill)
    counts = EPISODES.check("episodes", episodes), REPLAY.check("replay", replay)
    return evaluation(player, counts[0], tasks, counts[1])


@own_changes_allowed()
def compare(
    a: Playable,
    b: Playable,
    settings: Mapping[str, object] | None = None,
    *,
    episodes: int = EPISODES.default,
    tasks: str | None = None,
    greedy: bool = False,
    env: StrPath | Callable[..., Any] | None = None,
    team: int | str | None = None,
    simulations: int = 0,
    skill: float | None = None,
) -> dict[str, Any]:
    """Does what `puffer compare` does: scores two of what `evaluate` takes, on the same episodes.

    Gives `a_score`, `b_score`, their `difference`, and its 95% interval in `difference_low` and
    `difference_high`. `simulations` and `skill` are A's.
    """
    from puffer.playing.comparing import both_players, comparison

    given, sides = _given(env, settings), [_as_side(a), _as_side(b)]
    first, second = both_players(sides, lambda i: _player(sides[i], given, greedy, tasks, team))
    players = _searching(first, a, simulations, skill), _searching(second, b, 0, None)
    return comparison(*players, EPISODES.check("episodes", episodes), tasks)


def _as_side(given: Playable) -> Any:
    """A script's name, a Teacher, a player, or the text that finds some weights."""
    from puffer.envs.vector.teacher import Teacher
    from puffer.playing.bot import Bot
    from puffer.playing.loading import script_named

    if isinstance(given, str):
        return script_named(given) or given
    if isinstance(given, os.PathLike | Bot):
        return given
    if hasattr(given, "act") or not callable(given):
        raise WrongType(
            f"a {type(given).__name__} cannot be played: give a run, a player from load_player, "
            "or a function from an observation to an action"
        )
    return Teacher(given)


def _player(
    side: Any, given: "_Given", greedy: bool, tasks: str | None, team: int | str | None
) -> "Player":
    from puffer.playing.bot import Bot
    from puffer.playing.loading import SCRIPTS, saved_player, scripted_player

    if callable(side) or side in SCRIPTS:
        player = scripted_player(side, given.env, given.entries)
    else:
        weights = side.file if isinstance(side, Bot) else find_weights(os.fspath(side))
        player = saved_player(weights, given.env, given.entries, greedy=greedy, tasks=tasks)
    player.team = side.team if team is None and isinstance(side, Bot) else team
    return player


def _searching(
    player: "Player", given: Playable, simulations: int, skill: float | None
) -> "Player":
    """A player from `load_player` searches as it was told to, unless it is told again."""
    from puffer.playing.bot import Bot
    from puffer.playing.searching import searching

    if isinstance(given, Bot) and given.rules.simulations and not simulations and skill is None:
        simulations, skill = given.rules.simulations, given.rules.skill
    return searching(player, *_checked_search(simulations, skill))


def load_policy(
    run: StrPath = "latest", *, network: type | str | None = None, team: int | str | None = None
) -> "Policy":
    """Gives the policy of a run, a checkpoint or a weights file, as a torch module on the CPU.

    A file outside its run imports nothing: if it has a network of your own, give that class.
    Where each team has a policy, `team` is the number or the name of one.
    """
    require_torch("load_policy")
    from puffer.policy.files import read_policy
    from puffer.policy.module import loaded_policy

    named = network if isinstance(network, str | None) else name_of(network)
    file = read_policy(find_weights(os.fspath(run)), named)
    net, weights, origin = file.one_policy(team, "team=")
    policy = loaded_policy(net, weights)
    policy.origin = origin
    return policy


def load_player(
    run: StrPath = "latest",
    *,
    simulations: int = 0,
    skill: float | None = None,
    team: int | str | None = None,
    seed: int = 0,
) -> "Bot":
    """Gives the policy of a run, a checkpoint or a weights file, as a player that needs no torch.

    With `simulations` or a `skill`, it can also `search`. Where each team has a policy, `team` is
    the one that it acts for.
    """
    from puffer.playing.bot import Bot, check_built_in
    from puffer.playing.searching import search_of
    from puffer.policy.files import read_policy

    file = read_policy(find_weights(os.fspath(run)))
    check_built_in(file.architecture)
    search, scales = search_of(file, *_checked_search(simulations, skill))
    return Bot(file, team, search, scales, SEED.check("seed", seed))


def _checked_search(simulations: int, skill: float | None) -> tuple[int, float | None]:
    return SIMULATIONS.check("simulations", simulations), SKILL.check("skill", skill)


class _Given(NamedTuple):
    env: str | None
    entries: list[Entry]
    function: object = None  # `env` finds it only while this is kept


def _given(
    env: StrPath | Callable[..., Any] | None, settings: Mapping[str, object] | None
) -> _Given:
    if isinstance(env, str | os.PathLike | None):
        return _Given(os.fspath(env) if env else None, _entries(settings))
    if not callable(env):
        raise WrongType(
            "env must be a name, a path or a function: for an env, give one that makes it"
        )
    from puffer.envs.compiled.env import Env

    inner, keywords = getattr(env, "func", env), getattr(env, "keywords", {})
    if isinstance(inner, type) and issubclass(inner, Env) and not getattr(env, "args", ()):
        from puffer.envs.compiled.files import lend_class

        lent = lend_class(inner, RunFolder(RUNS).cache)
        own = entries_from({f"env.{key}": value for key, value in keywords.items()})
        return _Given(str(lent.path), own + _entries(settings), lent)
    from puffer.envs.python.definitions import recorded

    reference, arguments, function = recorded(env)
    own = entries_from({f"env.{key}": value for key, value in arguments.items()})
    return _Given(reference, own + _entries(settings), function)


def _entries(settings: Mapping[str, object] | None) -> list[Entry]:
    """A network, losses, an algorithm, a teacher and wrappers may be given as themselves."""
    entries = entries_from(settings or {})
    for index, entry in enumerate(entries):
        if entry.key == "policy.network" and callable(entry.value):
            entries[index] = entry.renamed(entry.key, name_of(entry.value))
        elif entry.key == "train.imitate" and callable(entry.value):
            entries[index] = entry.renamed(entry.key, _call_name(entry.value))
        elif entry.key in ("train.algorithm", "train.losses") and entry.value is not None:
            items = entry.value if isinstance(entry.value, list | tuple) else [entry.value]
            names = ", ".join(str(_call_name(each)) for each in items)
            entries[index] = entry.renamed(entry.key, names)
        elif entry.key.endswith("env.wrappers") and entry.value:
            items = entry.value if isinstance(entry.value, list | tuple) else [entry.value]
            if any(map(callable, items)):
                entries[index] = entry.renamed(entry.key, [*map(_call_name, items)])
    return entries


def _call_name(given: Any) -> Any:
    if type(given) is functools.partial and not given.args:
        call = as_call((), given.keywords)
        if call and is_constant((*given.keywords.values(),)):
            return name_of(given.func) + call
    return name_of(given) if callable(given) else given
