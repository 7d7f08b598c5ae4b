"""Saved weights, with the settings of the run beside them if there is one."""

from collections.abc import Sequence
from pathlib import Path

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.envs import ENV_KEYS, env_name, is_python
from puffer.config.ini import read_ini
from puffer.config.resolve import resolve
from puffer.errors import BadInput
from puffer.policy.files import PolicyFile, read_policy
from puffer.policy.weights import Version
from puffer.runs.playing.player import Player, with_env
from puffer.runs.saved_settings import (
    config_text,
    following_move,
    is_whole,
    saved_entries,
    using_copy,
)
from puffer.store.checkpoints import newest_checkpoint
from puffer.store.run_folder import RUNS, RunFolder


def _settings_of_run(file: PolicyFile) -> list[Entry]:
    """Empty unless the weights lie in a run of their own env."""
    text = config_text(file.run)
    checkpoint = None if is_whole(text, file.run) else newest_checkpoint(file.run)
    saved = saved_entries(file.run, text, checkpoint)
    saved = using_copy(saved, file.run, file.origin.source)
    envs = [str(entry.value) for entry in saved if entry.key == "base.env"]
    origin = file.origin
    return [] if origin.name and envs and origin.name != env_name(envs[0]) else saved


def _settings_in_file(file: PolicyFile, env: str | None) -> list[Entry]:
    origin = file.origin
    if not (reference := env or origin.reference) or env_name(reference) != origin.name:
        return []
    settings = {f"env.{key}": value for key, value in (origin.parameters or {}).items()}
    entries = (Entry(k, v, "the weights") for k, v in ({"base.env": reference} | settings).items())
    return [following_move(entry, file.run) for entry in entries]


def saved_player(
    path: Path,
    env: str | None = None,
    overrides: Sequence[Entry] = (),
    config_file: Path | None = None,
    greedy: bool = False,
) -> Player:
    file = read_policy(path)
    run = RunFolder(file.run)
    given = [*(read_ini(config_file) if config_file else ()), *overrides]
    named = env or next((e.value for e in reversed(given) if e.key in ENV_KEYS), None)
    saved = _settings_of_run(file) or _settings_in_file(file, named and str(named))
    if named and is_python(str(named)) and file.origin.name != env_name(str(named)):
        own = ("env.", "build.", "eval.env.", "schedule.", "tasks.")
        saved = [entry for entry in saved if not entry.key.startswith(own)]
    if not saved and not named:
        which = f"{file.origin.name}'s source" if file.origin.name else "the env"
        raise BadInput(f"{path} is not in its run's folder: name {which} with --env")
    # A run trained on a GPU can be played anywhere.
    anywhere = {"train.device": "cpu", "train.acting_device": "auto", "train.backend": "auto"}
    defaults = [Entry(key, value, "eval") for key, value in anywhere.items()]
    cache = (run if run.holds_run else RunFolder(RUNS)).cache
    config = resolve(env, config_file, [*defaults, *overrides], saved=saved, spare_cache=cache)
    bindings.watch_env(config.definition.name, config.base.stall_timeout)
    chosen = {
        key: value for key, value in config.env.items() if any(e.key == f"env.{key}" for e in given)
    }
    return Player(
        str(path), with_env(config, chosen), file.architecture, Version(0, file.weights), greedy
    )
