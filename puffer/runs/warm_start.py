"""Starting a new run from saved weights."""

import dataclasses
from collections.abc import Sequence

from puffer.config import pufferlib
from puffer.config.entries import Entry
from puffer.config.schema import Config
from puffer.policy.files import read_policy
from puffer.runs.folder import find_weights


def starting_from(reference: str, config: Config, given: Sequence[Entry]) -> Config:
    """The weights' network replaces the INI's, unless the user has `given` one."""
    path = find_weights(reference, config.definition.name)
    base, policy = dataclasses.replace(config.base, load_model_path=str(path)), config.policy
    if not (pufferlib.is_theirs(given) or any(e.key.startswith("policy.") for e in given)):
        policy = read_policy(path).architecture.settings()
    return dataclasses.replace(config, base=base, policy=policy)
