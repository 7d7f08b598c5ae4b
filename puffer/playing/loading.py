"""The players that a user names: saved weights, with the settings of the run beside them if there
is one; `random`; and the env's own `expert`.
"""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from puffer._core import bindings
from puffer.config.entries import Entry, entries_from, last_value
from puffer.config.ini import read_ini
from puffer.config.schema import ENV_KEYS, Config, PolicySettings, is_expert
from puffer.envs.batch import open_envs
from puffer.envs.building.catalog import SOURCE_SUFFIXES, env_names
from puffer.envs.opening import env_name, is_python
from puffer.envs.vector.teacher import Teacher, teacher_named
from puffer.errors import BadInput
from puffer.playing.player import Player, with_env
from puffer.policy.architecture import Architecture
from puffer.policy.files import PolicyFile, read_as_given, unnamed
from puffer.policy.initial import first_weights
from puffer.policy.trained_on import Trained, announce_edits
from puffer.policy.weights import Version
from puffer.selfplay.seating import scripted_rival
from puffer.settings import following_moves, levels_named_by, resolve, using_copy
from puffer.store.files import user_path
from puffer.store.run_folder import RUNS, RunFolder, find_weights
from puffer.teams.envs import by_policy
from puffer.teams.learning import networks_for

# A run trained on a GPU can be played anywhere.
ANYWHERE = {"train.device": "cpu", "train.acting_device": "auto", "train.backend": "auto"}
OF_THE_ENV = ("env.", "build.", "eval.env.", "schedule.", "tasks.")

SCRIPTS = ("random", "expert")


def _settings_of_run(file: PolicyFile) -> list[Entry]:
    """Empty unless the weights lie in a run of their own env."""
    saved = using_copy([*file.run_settings().values()], file.run.path, file.origin.source)
    env = last_value(saved, "base.env")
    return (
        following_moves(saved, file.run) if env and file.origin.name in ("", env_name(env)) else []
    )


def _saved_settings(file: PolicyFile, env: str | None, given: Sequence[Entry]) -> list[Entry]:
    origin, saved = file.origin, _settings_of_run(file)
    if env and env_name(env) != origin.name:
        return [e for e in saved if not (is_python(env) and e.key.startswith(OF_THE_ENV))]
    if not saved and not env and origin.reference not in env_names():
        if origin.reference:
            raise unnamed(file.path, "the env", origin.reference, "--env")
        which = f"{origin.name}'s source" if origin.name else "the env"
        raise BadInput(f"{file.path} is not in its run's folder: name {which} with --env")
    saved = saved or [Entry("base.env", env or origin.reference, str(file.path))]
    # A vector form of its own may be another env, so that choice goes with the weights.
    is_vector = origin.parameters.get("vectorizer") == "vector"
    saved = [entry for entry in saved if not (is_vector and entry.key == "env.vectorizer")]
    return file.env_settings({entry.key for entry in (*saved, *given)}) + saved


def with_given_env(config: Config, given: Sequence[Entry]) -> Config:
    keys = {entry.key for entry in given}
    return with_env(
        config, {key: v for key, v in config.env.items() if f"env.{key}".lower() in keys}
    )


def names_seeds(given: Sequence[Entry]) -> bool:
    return any(e.key.startswith("tasks.") and e.key.endswith(".source") for e in given)


def as_asked(file: PolicyFile, given: Sequence[Entry], names_env: bool) -> Trained:
    """The result says by itself which levels were played."""
    keys = {entry.key for entry in given} | {"env.levels"}
    return Trained(file.origin, keys | ({"base.env"} if names_env else set()))


def saved_player(
    target: Path | PolicyFile,
    env: str | None = None,
    overrides: Sequence[Entry] = (),
    config_file: Path | None = None,
    greedy: bool = False,
    tasks: str | None = None,
) -> Player:
    given = [*(read_ini(config_file) if config_file else ()), *overrides]
    file = read_as_given(target, given) if isinstance(target, Path) else target
    saved = _saved_settings(file, named := env or last_value(given, *ENV_KEYS), given)
    trained_on = {levels_named_by(e) for e in saved if not e.key.startswith("eval.")}
    if tasks and tasks.startswith("file:"):  # its own levels are not needed, and may be gone
        saved = [entry for entry in saved if entry.key != "env.levels"]
    defaults = [Entry(key, value, "eval") for key, value in ANYWHERE.items()]
    cache = (file.run if file.run.holds_run else RunFolder(RUNS)).cache
    config = resolve(env, config_file, [*defaults, *overrides], saved=saved, spare_cache=cache)
    if (config.definition.reference, config.env) == (file.origin.reference, file.origin.parameters):
        config.definition.reports_scores = file.origin.reports_scores
    if file.origin.gamma is not None and not last_value(given, "train.gamma"):
        config = config.with_settings({"train.gamma": file.origin.gamma})
    if named:
        announce_edits(file, config, {entry.key for entry in given})
    bindings.watch_env(config.definition.name, config.base.stall_timeout)
    return Player(
        str(file.path),
        with_given_env(config, given),
        file.architecture,
        Version(0, file.weights, scales=tuple(x.reward_scale or 0 for x in file.origins)),
        greedy,
        replays_seeds=names_seeds(given),
        training_levels=frozenset(trained_on - {""}),
        trained={str(file.path): as_asked(file, given, bool(named))},
    )


def script_named(text: str) -> str | Teacher | None:
    """`random`, `expert` or module:function. None for anything else, such as a run or an env."""
    is_env = is_python(text) or text.startswith("mujoco:")
    if is_expert(text) and text != "expert" and not (is_env or os.path.exists(text)):
        return teacher_named(text, "the player")
    return text if text in SCRIPTS else None


def as_script(script: str | Teacher, host: Player) -> Player:
    """It plays in the host's env."""
    teacher = script if isinstance(script, Teacher) else None
    like_host = host.architecture, host.version.weights
    _, net, weights, _, is_scripted = scripted_rival(
        "expert" if teacher else str(script), *like_host
    )
    name = teacher.name if teacher else str(script)
    own = dataclasses.replace(host, name=name, architecture=net, version=Version(0, weights))
    return dataclasses.replace(
        own, greedy=False, is_expert=is_scripted, teacher=teacher, simulations=0, skill=1.0
    )


def scripted_player(
    script: str | Teacher,
    env: str | None,
    overrides: Sequence[Entry],
    config_file: Path | None = None,
) -> Player:
    """Each has the smallest network, which acts at random."""
    name = script.name if isinstance(script, Teacher) else script
    given = [*(read_ini(config_file) if config_file else ()), *overrides]
    if not env and all(entry.key != "base.env" for entry in given):
        run = f" (a run of that name is ./{name})" * (name in SCRIPTS)
        raise BadInput(f"{name} needs an env: name one with --env{run}")
    own = entries_from(ANYWHERE | {"train.imitate": "none"})
    config = resolve(env, config_file, [*overrides, *own])
    sharing, picks = config.policy.sharing, config.policy.picks
    policy = PolicySettings(hidden_size=1, num_layers=1, sharing=sharing, picks=picks)
    config = dataclasses.replace(config, policy=policy)
    bindings.watch_env(config.definition.name, config.base.stall_timeout)
    with contextlib.closing(open_envs(config)) as whole:
        batch = by_policy(whole)
        net = (
            networks_for(batch) if batch.teams else Architecture.of(batch.config, batch.envs.spaces)
        )
        version = Version(0, first_weights(net, batch.policy_spaces, 0))
    config, replays = with_given_env(batch.config, given), names_seeds(given)
    return as_script(script, Player(name, config, net, version, replays_seeds=replays))


def locate_weights(target: str, settings: list[Entry]) -> tuple[Path, str | None]:
    """Gives the weights or their run, and the env if `target` names one."""
    named, path = last_value(settings, "base.load_model_path"), user_path(target)
    is_weights = os.path.isfile(path) and not target.endswith((*SOURCE_SUFFIXES, ".so", ".ini"))
    if target == "latest" or is_weights or RunFolder(path).holds_run:
        return find_weights(named or target), None
    try:
        name = env_name(target)
    except BadInput as error:
        RunFolder(path).refuse_several()
        raise BadInput(f"there is no run in {target}, and {error}") from None
    return find_weights(named or "latest", name), target
