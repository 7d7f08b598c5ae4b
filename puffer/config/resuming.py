"""Which settings a resumed run must keep."""

import json
from pathlib import Path
from typing import Any

from puffer.config.ini import format_value
from puffer.config.schema import PARAMETERS, Config
from puffer.errors import BadInput


def _has_changed(key: str, before: dict[str, Any], now: dict[str, Any]) -> bool:
    old, new = before.get(key), now.get(key)
    if key.startswith("env.") and not (key in before and key in now):
        return False  # the env has gained or lost the parameter, which is no change by the user
    if key.endswith("env.levels") and old and new:
        return False  # levels go by their content
    if key == "env.xml_file" and f"{key}'s checksum" in before.keys() & now.keys():
        return False
    if key == "env.xml_file" and str(new).endswith(f"/{Path(str(old)).name}"):
        return False  # without a checksum, a model goes by its file's name
    return bool(old != new)


def check_resumable(config: Config, before: dict[str, Any]) -> None:
    now = json.loads(json.dumps(config.fixed_settings()))  # as a checkpoint would hold them
    for key in "base.env", *before, *now:
        if _has_changed(key, before, now):
            unset = PARAMETERS[key].unset if key in PARAMETERS else "unset"
            old, new = (format_value(side.get(key), unset) for side in (before, now))
            raise BadInput(
                f"{key} cannot change when a run resumes: it was {old}, and is now {new} "
                "(to reuse the weights, start a new run with --load-model-path)"
            )
