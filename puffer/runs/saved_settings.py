"""The settings that a run saved, fitted to where it and its files now are."""

import logging
import os
import re
from pathlib import Path

from puffer.config.entries import Entry
from puffer.config.ini import MAX_BYTES, parse_ini
from puffer.config.recipes import is_recipe, read_recipe
from puffer.errors import BadInput
from puffer.runs.env_copy import copied_recipe, copied_source
from puffer.store.run_folder import CONFIG
from puffer.store.state import State
from puffer.system.text import read_utf8
from puffer.vector.levels import matching_files, patterns_under

FIRST_SECTIONS = {"base", "vec", "policy", "train", "collector", "tasks"}  # every run has these

logger = logging.getLogger("puffer")


def config_text(run: Path) -> str:
    return read_utf8(run / CONFIG, MAX_BYTES).decode() if os.path.lexists(run / CONFIG) else ""


def is_whole(text: str, run: Path) -> bool:
    sections = {entry.key.partition(".")[0] for entry in parse_ini(text, run / CONFIG)}
    return sections >= FIRST_SECTIONS


def saved_entries(run: Path, text: str, checkpoint: State | None) -> list[Entry]:
    """Takes config.ini's text. The user may have edited it; the checkpoint gives what it lacks."""
    given = {entry.key: entry for entry in parse_ini(text, run / CONFIG)}
    known = {e.key: e for e in parse_ini((checkpoint or {}).get("config", ""), run / "checkpoint")}
    if lacking := known.keys() - given.keys():
        notice = "%s lacks %d of its settings, which are taken from the checkpoint"
        logger.warning(notice, run / CONFIG, len(lacking))
    elif checkpoint and not known and not is_whole(text, run):
        raise BadInput(
            f"{run / CONFIG} has lost some of its sections, and a checkpoint of puffer 0.1.0 does "
            "not hold them: put the file back, or start a new run with --load-model-path"
        )
    return [following_move(entry, run) for entry in (known | given).values()]


def following_move(entry: Entry, run: Path) -> Entry:
    """Levels that are gone may have moved with the run: look for the end of their path above it."""
    kind = "file:" if re.fullmatch(r"tasks\.[^.]*\.source", entry.key) else ""
    names_files = (kind or entry.key.endswith("env.levels")) and str(entry.value).startswith(kind)
    old = Path(str(entry.value).removeprefix(kind))
    if not (names_files and old.is_absolute()) or matching_files(str(old)):
        return entry
    # A tail of wildcards alone, such as *, would match anything.
    tails = [Path(*old.parts[first:]) for first in range(1, len(old.parts))]
    tails = [tail for tail in tails if re.search(r"\w", str(tail))]
    folders = [run.resolve(), *run.resolve().parents]
    for pattern in (each for t in tails for f in folders for each in patterns_under(f, t)):
        if matching_files(pattern):
            logger.warning("%s is gone, so using %s", old, pattern)
            return entry.renamed(entry.key, kind + pattern)
    return entry


def using_copy(saved: list[Entry], run: Path, number: int) -> list[Entry]:
    """With the run's copy of the source as the env, if it has one."""
    if not (copy := copied_source(run, number)):
        return saved
    kept = (entry for entry in saved if not is_recipe(entry))
    renamed = [e.renamed(e.key, str(copy)) if e.key == "base.env" else e for e in kept]
    return renamed + copied_recipe(run, number)


def has_its_sources(saved: list[Entry]) -> bool:
    """The env's own files, and all that its recipe names, are still where the run found them."""
    try:
        read_recipe(saved)
    except BadInput:
        return False
    return any(entry.key == "base.env" and os.path.isfile(entry.value) for entry in saved)
