"""Reading the keys and files that PufferLib's users bring with them."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import MISSING
from pathlib import Path

from puffer.compat.sources import config_folder
from puffer.config.entries import Entry
from puffer.config.ini import read_ini
from puffer.config.parameters import Parameter
from puffer.config.resolve import Settings
from puffer.config.schema import PARAMETERS, EnvDefinition

OLDER_NAMES = {
    "train.seed": "base.seed",
    "vec.seed": "base.seed",
    "train.bptt_horizon": "train.horizon",
    "train.update_epochs": "train.replay_ratio",
    "train.adam_beta1": "train.momentum",
    "train.beta1": "train.momentum",
    "train.adam_beta2": "train.beta2",
    "train.adam_eps": "train.eps",
    "train.checkpoint_interval": "base.checkpoint_interval",
    "torch.network": "policy.network",
}
# A value of 0 there says only that self-play is off.
SELF_PLAY_NAMES = {
    "selfplay.max_size": "selfplay.pool_size",
    "selfplay.opp_timeout_steps": "selfplay.snapshot_interval",
    "vec.hist_policy_percent": "selfplay.pool_share",
    "vec.frozen_bank_pct": "selfplay.pool_share",
}

# Their product, times the agents in an env, is vec.total_agents.
ENV_COUNTS = ("vec.num_envs", "env.num_envs")
ENV_COUNT = Parameter(int, None, "", 1, unset="auto")

_MEANINGLESS = {
    "base": "package policy_name cudagraphs gpu_id gpu_offset nccl_id rank world_size profile "
    "reset_state reset_every_horizon max_suggestion_cost checkpoint_dir log_dir eval_episodes "
    "eval_agents load_enemy_model_path run_id result_fd",
    "vec": "backend num_workers batch_size zero_copy num_policies hist_policy_* gpu_env "
    "num_frozen_banks frozen_bank_*",
    "train": "vtrace* verb_eps* use_rnn prio_alpha prio_beta0 gpus batch_size max_minibatch_size "
    "precision compile* cpu_offload torch_deterministic data_dir name project env",
    "policy": "expansion_factor",
    "torch": "encoder decoder",
    "rnn": "*",
    "selfplay": "*",
    "bot_eval": "*",
    "env": "dr num_bots initial_paddle_width scaffolding_ratio",
}

# What its files were tuned over.
_DEFAULTS = {
    "vec.total_agents": 4096,
    "policy.network": "mingru",
    "policy.hidden_size": 128,
    "policy.num_layers": 4,
    "policy.layer_norm": False,
    "train.optimizer": "muon",
    "train.normalize_rewards": False,
    "train.exploration": 0,
    "train.learning_rate": 0.015,
    "train.max_kl": 0,
    "train.steer_boxes": False,
    "train.gamma": 0.995,
    "train.gae_lambda": 0.9,
    "train.clip_coef": 0.2,
    "train.vf_coef": 2.0,
    "train.vf_clip_coef": 0.2,
    "train.ent_coef": 0.001,
    "train.max_grad_norm": 1.5,
    "train.minibatch_size": 8192,
    "train.horizon": 64,
    "train.replay_ratio": 1.0,
    "train.momentum": 0.95,
    "train.reward_clip": 1.0,
}
_DEFAULTS_SINCE_5 = {"train.normalize_advantages": False, "base.async": True}
# A file with any of these is older than that.
_BEFORE_5 = (
    *("base.package", "base.policy_name", "base.rnn_name", "train.prio_alpha", *ENV_COUNTS),
    *(key for key in OLDER_NAMES if not key.endswith(".seed")),
)
DEFAULT_VEC_ENVS = 2
OWN_ENCODERS = ("nmmo3", "minimal", "asteroids", "craftax", "nethack")

SWITCH = Parameter(bool, False, "")


def is_theirs(layer: Sequence[Entry]) -> bool:
    return any(entry.key == "base.env_name" and entry.file for entry in layer)


def env_named_by(entry: Entry) -> str:
    return next(iter(str(entry.value).replace(",", " ").split()), "")


def style_of(definition: EnvDefinition) -> int:
    return definition.binary.style if definition.binary else 0


def read_layer(path: Path) -> list[Entry]:
    """config/default.ini lies under config/NAME.ini, and under 3.0's config/ocean/NAME.ini. What is
    only about their trainer there is no choice of this user's."""
    entries, default = read_ini(path), config_folder(path) / "default.ini"
    if not (is_theirs(entries) and default.parent.name == "config" and default.is_file()):
        return entries
    known = (
        *PARAMETERS,
        *OLDER_NAMES,
        *SELF_PLAY_NAMES,
        *ENV_COUNTS,
        "base.async",
        "base.rnn_name",
    )
    return [e for e in read_ini(default) if e.key in known or e.key.startswith("env.")] + entries


class TranslatedSettings(Settings):
    """Any layer may have their keys."""

    def __init__(self, definition: EnvDefinition) -> None:
        super().__init__(definition)
        self._counts: dict[str, int | None] = {}
        self._vec_envs = 1

    def apply(self, layer: list[Entry]) -> None:
        if is_theirs(layer):
            layer, self._vec_envs = (
                _defaults_under(layer, self.definition) + layer,
                DEFAULT_VEC_ENVS,
            )
        layer = list(_translated(layer, self.definition, self.notes))
        for entry in layer:
            if entry.key == "vec.total_agents":
                self._counts.clear()
            elif entry.key in ENV_COUNTS:
                self._counts[entry.key] = None if entry.value is MISSING else entry.parse(ENV_COUNT)
        super().apply([entry for entry in layer if entry.key not in ENV_COUNTS])
        vectors, each = map(self._counts.get, ENV_COUNTS)
        self.envs = (vectors or self._vec_envs) * (each or 1) if vectors or each else 0


def _defaults_under(layer: Sequence[Entry], definition: EnvDefinition) -> list[Entry]:
    is_older = style_of(definition) in (3, 4) or any(entry.key in _BEFORE_5 for entry in layer)
    values = _DEFAULTS | ({} if is_older else _DEFAULTS_SINCE_5)
    if any(entry.key == "base.rnn_name" for entry in layer):
        values["policy.num_layers"] = 1
    return [Entry(key, value, "PufferLib's defaults") for key, value in values.items()]


def is_meaningless(key: str, definition: EnvDefinition) -> bool:
    section, _, name = key.partition(".")
    if key in PARAMETERS or key in SELF_PLAY_NAMES:
        return False
    if section == "env" and (definition.open_parameters or name in definition.parameters):
        return False
    return any(fnmatch.fnmatchcase(name, each) for each in _MEANINGLESS.get(section, "").split())


def _translated(
    layer: Sequence[Entry], definition: EnvDefinition, notes: list[str]
) -> Iterator[Entry]:
    """Gives the layer under our names. `notes` receives what was rounded or ignored."""
    theirs = is_theirs(layer)
    if theirs and style_of(definition) and definition.name in OWN_ENCODERS:
        notes.append(
            f"PufferLib has an encoder of its own for {definition.name}, and this uses ours"
        )
    for given in layer:
        if is_meaningless(given.key, definition) or _is_one_agent(given, definition):
            notes.append(f"ignored {given.key}")
            continue
        for entry in _renamed(given):
            parameter = parameter_for(entry.key, definition)
            yield from _made_to_fit(entry, parameter, notes) if theirs and parameter else [entry]


def _is_one_agent(entry: Entry, definition: EnvDefinition) -> bool:
    known = definition.open_parameters or parameter_for(entry.key, definition)
    return entry.key == "env.num_agents" and entry.literal == 1 and not known


def parameter_for(key: str, definition: EnvDefinition) -> Parameter | None:
    if key in ENV_COUNTS:
        return ENV_COUNT
    if key.startswith("env."):
        name = key.removeprefix("env.")
        return definition.parameters.get(definition.aliases.get(name, name))
    return PARAMETERS.get(key)


def _renamed(entry: Entry) -> Iterator[Entry]:
    if entry.key == "base.rnn_name":
        yield entry.renamed("policy.network", "mlp" if entry.literal is None else "lstm")
    elif entry.key == "base.async":
        lagged = entry.parse(SWITCH)
        yield entry.renamed("collector.mode", "fixed_lag" if lagged else "sync")
        if lagged:
            yield entry.renamed("collector.max_staleness", 1)
    elif entry.key in SELF_PLAY_NAMES:
        key, value = SELF_PLAY_NAMES[entry.key], entry.literal
        if isinstance(value, int | float) and value > 0:
            in_percent = key == "selfplay.pool_share" and value > 1
            yield entry.renamed(key, value / 100 if in_percent else value)
    elif entry.key == "base.slowly":
        if entry.parse(SWITCH):
            yield entry.renamed("train.backend", "torch")
    elif entry.key != "base.env_name":
        yield entry.renamed(OLDER_NAMES.get(entry.key, entry.key), entry.value)


def _made_to_fit(entry: Entry, parameter: Parameter, notes: list[str]) -> Iterator[Entry]:
    value = entry.literal
    if parameter.kind in (int, float, bool) and isinstance(value, str) and "," in value:
        yield from _made_to_fit(entry.renamed(entry.key, value.partition(",")[0]), parameter, notes)
    elif parameter.kind in (int, bool) and isinstance(value, float) and value % 1 > 0:
        notes.append(f"rounded {entry.key} from {value:g} to {int(value)}")
        yield entry.renamed(entry.key, int(value))
    elif value == "auto" and parameter.unset != "auto" and "auto" not in parameter.choices:
        notes.append(f"ignored {entry.key} = auto")
    elif entry.key == "train.device" and str(value).startswith("cuda") and not _has_gpu():
        notes.append(f"there is no GPU, so train.device is cpu and not {value}")
        yield entry.renamed(entry.key, "cpu")
    else:
        yield entry


def _has_gpu() -> bool:
    # Without a driver's device file there is no need to spend seconds importing torch.
    if not any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg")):
        return False
    import torch

    return torch.cuda.is_available()
