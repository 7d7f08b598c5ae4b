"""Starting a new run from saved weights."""

from collections.abc import Sequence
from dataclasses import replace

from puffer.config import pufferlib
from puffer.config.entries import Entry
from puffer.config.schema import Config
from puffer.policy.files import read_policy
from puffer.runs.folder import find_weights


def starting_from(reference: str, config: Config, given: Sequence[Entry]) -> Config:
    """What the weights were trained with replaces the INI's, but not what the user has `given`."""
    path, keys = find_weights(reference, config.definition.name), {entry.key for entry in given}
    net, _, origin, _ = read_policy(path)
    policy, train = config.policy, config.train
    if not (pufferlib.is_theirs(given) or any(key.startswith("policy.") for key in keys)):
        policy = net.settings()
    elif "policy.scale_actions" not in keys:
        policy = replace(policy, scale_actions=net.scale_actions)
    if "train.normalize_obs" not in keys or train.normalize_obs is None:
        train = replace(train, normalize_obs=net.obs_clip is not None)
    if train.anneal_ent_coef and "train.ent_coef" not in keys:  # its first bonus would undo them
        last = train.ent_coef * train.min_ent_coef_ratio if origin.bonus is None else origin.bonus
        train = replace(train, ent_coef=min(train.ent_coef, last))
    base = replace(config.base, load_model_path=str(path))
    return replace(config, base=base, policy=policy, train=train)
