"""Which settings belong to which algorithm."""

from collections.abc import Mapping, Sequence
from typing import Any

from puffer.config.entries import Entry, last_value
from puffer.config.schema import PARAMETERS
from puffer.errors import BadInput

KEY = "train.algorithm"


def _keys(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


OWN_KEYS = {
    name: [key for key in PARAMETERS if key.startswith(f"{name}.")]
    for name in PARAMETERS[KEY].choices
}
OWN_KEYS["ppo"] += [  # it has no section
    *_keys("train", "minibatch_size replay_ratio gae_lambda clip_coef target_kl max_kl"),
    *_keys("train", "warm_start_kl vf_coef vf_clip_coef normalize_advantages exploration"),
    *_keys("train", "ent_coef anneal_ent_coef min_ent_coef_ratio steer_boxes imitate_coef"),
    *_keys("collector", "correct_staleness importance_cap"),
]
# Every algorithm has these, but what suits one does not suit another.
TUNING = [
    *_keys("vec", "total_agents min_blocks"),
    *_keys("policy", "hidden_size num_layers activation layer_norm critic"),
    *_keys("train", "horizon optimizer learning_rate anneal_lr min_lr_ratio momentum beta2 eps"),
    *_keys("train", "max_grad_norm gamma normalize_rewards reward_scale reward_clip"),
    *_keys("collector", "mode max_staleness"),
]


def _named_in(entries: Sequence[Entry]) -> str:
    return str(last_value(entries, KEY) or PARAMETERS[KEY].default).lower()


def fitting_algorithm(ini: list[Entry], later: Sequence[Entry]) -> list[Entry]:
    """An env's INI, less its tuning if that was for another algorithm."""
    if (tuned_for := _named_in(ini)) == _named_in([*ini, *later]):
        return ini
    dropped = {*TUNING, *OWN_KEYS.get(tuned_for, ())}
    return [entry for entry in ini if entry.key not in dropped]


def keeping_algorithm(saved: list[Entry], later: Sequence[Entry]) -> list[Entry]:
    """A run's own settings."""
    if (before := _named_in(saved)) != (now := _named_in([*saved, *later])):
        raise BadInput(f"a run's {KEY} cannot change: it was {before}, and is now {now[:200]}")
    return saved


def refuse_foreign_keys(values: Mapping[str, Any], origins: Mapping[str, Entry]) -> None:
    chosen = values.get(KEY, PARAMETERS[KEY].default)
    for algorithm, keys in OWN_KEYS.items():
        for key in keys if algorithm != chosen else ():
            if values.get(key, PARAMETERS[key].default) != PARAMETERS[key].default:
                raise origins[key].error(f"{key} needs {KEY} = {algorithm}, and this is {chosen}")
