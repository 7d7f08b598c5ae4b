"""The settings that a run saved, fitted to where it and its files now are."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from puffer.config.build import is_of_build, read_build
from puffer.config.entries import Entry
from puffer.config.ini import parse_ini
from puffer.envs.batch import open_envs
from puffer.envs.opening import resolve
from puffer.envs.source_copy import copied_build, copied_source
from puffer.envs.tasks.sources import Shard
from puffer.errors import BadInput
from puffer.report.announce import quietly
from puffer.store.checkpoints import SavedRun, read_run
from puffer.store.migrations import with_layout
from puffer.store.run_folder import CONFIG, RunFolder
from puffer.store.state import State
from puffer.system.patterns import matching_files, patterns_under

logger = logging.getLogger("puffer")


def saved_entries(saved: SavedRun) -> list[Entry]:
    """The user may have edited config.ini. The checkpoint gives what it lacks."""
    config, kept = Path(saved.path, CONFIG), saved.state["config"] if saved.state else ""
    given = {entry.key: entry for entry in parse_ini(saved.settings, config)}
    known = {entry.key: entry for entry in parse_ini(kept, config.with_name("checkpoint"))}
    if lacking := known.keys() - given.keys():
        notice = "%s lacks %d of its settings, which are taken from the checkpoint"
        logger.warning(notice, config, len(lacking))
    return list((known | given).values())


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
        with contextlib.closing(open_envs(config, Shard(0, len(state["ranks"])))) as batch:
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
