"""A run's settings, from all their layers; and saved ones, fitted to where its files now are."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from puffer.algorithms.base import Algorithm
from puffer.algorithms.ppo import Ppo
from puffer.compat.settings import TranslatedSettings, is_theirs, read_layer
from puffer.config.build import is_of_build, read_build
from puffer.config.defaults import OWN_KEYS, TUNING
from puffer.config.entries import Entry, entries_from
from puffer.config.resolve import SEARCH, algorithm_in, learner_of
from puffer.config.schema import BUILT_IN_ALGORITHMS, PARAMETERS, Config, EnvDefinition
from puffer.envs.batch import open_envs
from puffer.envs.opening import open_named_env
from puffer.envs.source_copy import copied_build, copied_source
from puffer.errors import BadInput, require_torch
from puffer.ranks import Ranks
from puffer.report.log import quietly
from puffer.store.checkpoints import read_run
from puffer.store.migrations import with_layout
from puffer.store.run_folder import RunFolder
from puffer.store.state import State
from puffer.system.imports import import_call, without_digests
from puffer.system.text import matching_files, patterns_under

logger = logging.getLogger("puffer")


def resolve(
    env: str | None = None,
    config_file: Path | None = None,
    overrides: Sequence[Entry] = (),
    *,
    saved: list[Entry] | None = None,
    spare_cache: Path | None = None,
    inherit: Callable[[str, EnvDefinition], list[Entry]] | None = None,
) -> Config:
    """Lays the env's INI, `config_file` and `overrides` over the defaults, in that order.

    A run's `saved` config.ini takes the place of the env's INI. `inherit` is given any
    base.load_model_path, and gives settings to lay over that INI.
    """
    from_file = read_layer(config_file) if config_file else []
    definition = open_named_env(env, saved or [], [*from_file, *overrides], spare_cache)
    settings, first = TranslatedSettings(definition), []
    if saved:
        settings.is_resumed = True
        first = [entry for entry in saved if settings.still_applies(entry)]
    elif definition.ini and not is_theirs(from_file):
        first = read_layer(definition.ini)
    starts = [e for e in (*first, *from_file, *overrides) if e.key == "base.load_model_path"]
    start = starts[-1].parse(PARAMETERS[starts[-1].key]) if starts else None
    inherited = inherit(start, definition) if inherit and start else []
    inherited = list(filter(settings.still_applies, inherited))
    later = [*inherited, *from_file, *overrides]
    first = _fitted_to_algorithm(first, later, bool(saved))
    of_class = [] if saved else _defaults_of_class([*first, *later])
    for layer in (of_class, first, inherited, from_file, list(overrides)):
        settings.apply(layer)
    config = settings.finish(algorithm_named(settings.algorithm))
    if settings.notes:
        logger.warning("settings: %s", "; ".join(dict.fromkeys(settings.notes)))
    return dataclasses.replace(config, env_defaults=_own_values(definition))


def algorithm_named(name: str) -> type[Algorithm]:
    """A run imports no other."""
    if name == "sac":
        from puffer.algorithms.sac.learner import Sac

        return Sac
    if name == SEARCH:
        from puffer.algorithms.search import Searching

        return Searching
    if name != "ppo":
        from puffer.algorithms.own.learner import Own

        return Own
    return Ppo


def _algorithm_in(entries: list[Entry]) -> str:
    named = [entry for entry in entries if entry.key == "train.algorithm"]
    counts = [e.parse(PARAMETERS[e.key]) for e in entries if e.key == "train.simulations"]
    return learner_of(algorithm_in(named[-1]) if named else "ppo", counts[-1] if counts else 0)


def _defaults_of_class(entries: list[Entry]) -> list[Entry]:
    """A user's algorithm may have `defaults`. A run saves them, so playing it imports nothing."""
    if (name := _algorithm_in(entries)) in (*BUILT_IN_ALGORITHMS, SEARCH):
        return []
    require_torch("a train.algorithm of your own")
    defaults = getattr(import_call(name, "train.algorithm")[0], "defaults", {})
    origin = f"{without_digests(name)}.defaults"
    if not (isinstance(defaults, dict) and all(isinstance(key, str) for key in defaults)):
        raise BadInput(f"{origin} must be a dict of settings, as in {{'train.horizon': 8}}")
    return [dataclasses.replace(entry, origin=origin) for entry in entries_from(defaults)]


def _fitted_to_algorithm(first: list[Entry], later: list[Entry], is_saved: bool) -> list[Entry]:
    """An env's INI loses its tuning if that was for another algorithm."""
    before, now = _algorithm_in(first), _algorithm_in(first + later)
    is_own = not {before, now} & {*BUILT_IN_ALGORITHMS, SEARCH}  # a resume goes by their code
    if before == now or (is_saved and is_own):
        return first
    if is_saved and {before, now} == {"ppo", SEARCH}:
        raise BadInput(
            "a run cannot turn train.simulations on or off: start a new one with --load-model-path"
        )
    if is_saved:
        raise BadInput(
            f"a run's train.algorithm cannot change: it was {before}, and is now {now[:200]}"
        )
    own = OWN_KEYS.get("ppo" if before == SEARCH else before, ())
    return [entry for entry in first if entry.key not in (*TUNING, *own)]


def _own_values(env: EnvDefinition) -> dict[str, Any] | None:
    """Its parameters as its source and its INI give them. A saved run needs no valid INI."""
    with contextlib.suppress(BadInput):
        if env.binary:
            (settings := TranslatedSettings(env)).apply(read_layer(env.ini) if env.ini else [])
            return env.check(settings.under("env."))
    return None


def levels_named_by(entry: Entry) -> str:
    """The pattern of level files in a setting, if it has one."""
    if re.fullmatch(r"tasks\.[^.]*\.source", entry.key):
        return entry.value.removeprefix("file:") if entry.value.startswith("file:") else ""
    return entry.value if entry.key.endswith("env.levels") and isinstance(entry.value, str) else ""


def following_moves(saved: list[Entry], run: RunFolder, state: State | None = None) -> list[Entry]:
    """Levels that are gone may have moved with the run. Only the same levels are accepted."""
    found = {old: next(_namesakes(old, run), "") for old in map(levels_named_by, saved)}
    found = {old: new for old, new in found.items() if new}
    if not found or not (state := state or read_run(run).state):
        return saved
    moved = [
        entry.renamed(entry.key, entry.value.removesuffix(old) + found[old])
        if (old := levels_named_by(entry)) in found
        else entry
        for entry in saved
    ]
    if not _has_same_levels(moved, run, state):
        return saved
    for old, new in found.items():
        logger.warning("%s is gone, so using the same levels at %s", old, new)
    return moved


def _namesakes(pattern: str, run: RunFolder) -> Iterator[str]:
    """Of a path that is gone: its longest end first, in the folders above the run."""
    old = Path(pattern)
    if not old.is_absolute() or matching_files(pattern):
        return iter(())
    # A tail of wildcards alone, such as *, would match anything.
    tails = [Path(*old.parts[first:]) for first in range(1, len(old.parts))]
    tails = [tail for tail in tails if re.search(r"\w", str(tail))]
    folders = [run.path.resolve(), *run.path.resolve().parents]
    places = (each for t in tails for f in folders for each in patterns_under(f, t))
    return filter(matching_files, places)


def _has_same_levels(settings: list[Entry], run: RunFolder, state: State) -> bool:
    with contextlib.suppress(BadInput), quietly():
        config = resolve(saved=settings, spare_cache=run.cache)
        with contextlib.closing(open_envs(config, Ranks(0, len(state["ranks"])))) as batch:
            known = with_layout(state, batch.envs.state_layout)["levels"] or ()
            return set(batch.level_digests().values()) <= set(known)
    return False


def using_copy(saved: list[Entry], run: Path, number: int) -> list[Entry]:
    """With the run's copy of the source as the env, if it has one."""
    if not (copy := copied_source(run, number)):
        return saved
    kept = (entry for entry in saved if not is_of_build(entry))
    renamed = [e.renamed(e.key, str(copy)) if e.key == "base.env" else e for e in kept]
    return renamed + copied_build(run, number)


def has_its_sources(saved: list[Entry]) -> bool:
    """The env's own files, and all that its [build] names, are still where the run found them."""
    try:
        read_build(saved)
    except BadInput:
        return False
    return any(entry.key == "base.env" and os.path.isfile(entry.value) for entry in saved)
