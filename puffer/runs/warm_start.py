"""Starting a new run from saved weights."""

from collections.abc import Sequence
from dataclasses import replace

from puffer.config import pufferlib
from puffer.config.entries import Entry
from puffer.config.schema import Config
from puffer.policy.files import read_policy
from puffer.store.run_folder import find_weights


def starting_from(reference: str, config: Config, given: Sequence[Entry]) -> Config:
    """What the weights were trained with replaces the INI's, but not what the user has `given`."""
    path, keys = find_weights(reference, config.definition.name), {entry.key for entry in given}
    net, _, origin, _ = read_policy(path)
    train = config.train
    settings: dict[str, object] = {"base.load_model_path": str(path)}
    if not (pufferlib.is_theirs(given) or any(key.startswith("policy.") for key in keys)):
        config = replace(config, policy=net.settings())
    elif "policy.scale_actions" not in keys:
        settings["policy.scale_actions"] = net.scale_actions
    if "train.normalize_obs" not in keys or train.normalize_obs is None:
        settings["train.normalize_obs"] = net.obs_clip is not None
    if train.anneal_ent_coef and "train.ent_coef" not in keys:  # its first bonus would undo them
        last = train.ent_coef * train.min_ent_coef_ratio if origin.bonus is None else origin.bonus
        settings["train.ent_coef"] = min(train.ent_coef, last)
    return config.with_settings(settings)
