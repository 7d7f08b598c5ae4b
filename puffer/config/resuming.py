"""Which settings a resumed run must keep."""

import json
from pathlib import Path
from typing import Any

from puffer.config.ini import format_value
from puffer.config.schema import PARAMETERS, Config
from puffer.errors import BadInput


def check_resumable(config: Config, before: dict[str, Any]) -> None:
    now = json.loads(json.dumps(config.fixed_settings()))  # as a checkpoint would hold them
    # A parameter that the env has since gained or lost is no change by the user.
    in_both = before.keys() & now.keys()
    keys = [key for key in before | now if key in in_both or not key.startswith("env.")]
    for key in sorted(keys, key=lambda key: key != "base.env"):
        names_levels = key.endswith("env.levels") and before.get(key) and now.get(key)
        names_model = key == "env.xml_file" and (
            f"{key}'s checksum" in in_both
            or str(now[key]).endswith(f"/{Path(str(before[key])).name}")
        )
        if before.get(key) != now.get(key) and not (names_levels or names_model):  # by content
            unset = PARAMETERS[key].unset if key in PARAMETERS else "unset"
            old, new = (format_value(side.get(key), unset) for side in (before, now))
            raise BadInput(
                f"{key} cannot change when a run resumes: it was {old}, and is now {new} "
                "(to reuse the weights, start a new run with --load-model-path)"
            )
