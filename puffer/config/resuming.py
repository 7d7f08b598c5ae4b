"""Which settings a resumed run must keep."""

import json
import logging
import operator
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from puffer.config.arguments import from_json, split_reference, to_json
from puffer.config.entries import Entry
from puffer.config.ini import format_argument, format_value, parse_ini
from puffer.config.schema import PARAMETERS, Config, EnvDefinition
from puffer.errors import BadInput
from puffer.store.checkpoints import SavedRun
from puffer.store.migrations import with_details
from puffer.store.run_folder import CONFIG
from puffer.system.imports import CHANGED, apart_from_edits, note_home, without_digests

MAKER, MODEL = "base.env's maker", "env.xml_file's checksum"
FIXED = {
    *("base.seed", "vec.total_agents", "vec.min_blocks", "selfplay.teams"),
    *("train.algorithm", "train.losses", "train.horizon", "train.optimizer"),
    *("train.normalize_obs", "train.normalize_rewards"),
    *(key for key in PARAMETERS if key.startswith("policy.") or ".critic_" in key),
}

logger = logging.getLogger("puffer")


def saved_entries(saved: SavedRun) -> list[Entry]:
    """The user may have edited config.ini. The checkpoint gives what it lacks."""
    config, kept = Path(saved.path, CONFIG), saved.state["config"] if saved.state else ""
    note_home(saved.settings)
    given = {entry.key: entry for entry in parse_ini(saved.settings, config)}
    known = {entry.key: entry for entry in parse_ini(kept, config.with_name("checkpoint"))}
    if lacking := known.keys() - given.keys():
        notice = "%s lacks %d of its settings, which are taken from the checkpoint"
        logger.warning(notice, config, len(lacking))
    return list((known | given).values())


def making_of(name: str, reference: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """How an env is made, as JSON. A C env's path is no part of that, since it may move."""
    reference, bound = split_reference(reference)
    making = {"base.env": name, MAKER: "" if Path(reference).is_absolute() else reference}
    return making | {f"env.{key}": to_json(value) for key, value in {**bound, **parameters}.items()}


def fixed_settings(config: Config) -> dict[str, Any]:
    settings = making_of(config.definition.name, config.definition.reference, config.env)
    if (model := Path(str(config.env.get("xml_file")))).is_absolute() and os.path.isfile(model):
        settings[MODEL] = zlib.crc32(model.read_bytes())
    settings |= {key: operator.attrgetter(key)(config) for key in PARAMETERS if key in FIXED}
    for name, each in config.task_sets.items():
        settings[f"tasks.{name}.weight"] = each.weight
        settings |= {f"tasks.{name}.env.{key}": to_json(value) for key, value in each.env.items()}
    return settings


def changes(
    before: Mapping[str, Any], now: Mapping[str, Any], env: EnvDefinition
) -> Iterator[tuple[str, str, str]]:
    """Each key that differs, with its old value and its new one as the user would write them."""
    for key in dict.fromkeys(["base.env", MAKER, *before, *now]):
        own = key.removeprefix("env.") if key.startswith("env.") and key != MODEL else ""
        if own and env.open_parameters and own not in env.parameters:
            old, new = (
                format_argument(from_json(x[key])) if key in x else "not given"
                for x in (before, now)
            )
        elif own and not (key in before and key in now):
            continue  # the env has gained or lost the parameter, which is no change by the user
        elif before.get(key) != now.get(key):
            declared = PARAMETERS.get(key) or env.parameters.get(own)
            unset = declared.unset if declared else "unset"
            old, new = (format_value(_as_given(x.get(key)), unset) for x in (before, now))
        else:
            continue
        if old != new:
            yield key, old, new


def _as_given(value: Any) -> Any:
    """JSON has made a list of each tuple of numbers."""
    return tuple(value) if isinstance(value, list) and str not in map(type, value) else value


def check_resumable(config: Config, before: dict[str, Any]) -> None:
    now = json.loads(json.dumps(fixed_settings(config)))  # as a checkpoint would hold them
    before = with_details(before, now)
    for key, old, new in changes(before, now, config.definition):
        if key.endswith("env.levels") and before.get(key) and now.get(key):
            continue  # levels go by their content
        if key == "env.xml_file" and MODEL in before.keys() & now.keys():
            continue
        bare, how = without_digests(new), f"it was {old}, and is now {new}"
        if without_digests(old) == bare:
            how = CHANGED.format(bare.removeprefix("python:"))
        if apart_from_edits(old) != apart_from_edits(new):
            reuse = " (to reuse the weights, start a new run with --load-model-path)"
            raise BadInput(
                f"{key} cannot change when a run resumes: {how}"
                + ("" if key.startswith("policy.") else reuse)  # they would not fit
            )
        logger.warning("%s is not the code that the run was trained with", bare)
