"""The weights that a run starts from, and the settings that saved ones bring."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from puffer.config.entries import Entry, last_value
from puffer.config.schema import PARAMETERS, Config, EnvDefinition, PolicySettings
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput
from puffer.policy.carrying import in_units_of
from puffer.policy.files import PolicyFile, check_shapes, described, read_as_given, read_policy
from puffer.policy.initial import first_weights
from puffer.policy.lineup import Networks, each_network, each_weights, joined
from puffer.policy.trained_on import Kind, announce, announce_edits, by_name, differences, refuse
from puffer.policy.weights import Weights
from puffer.store.run_folder import find_weights
from puffer.store.state import State

START = "base.load_model_path"
STILL_EXPLORING = 0.5
# Their `auto` takes the weights' encoders, which it might not choose by itself.
FOLLOW_WEIGHTS = ("encoder", "encoders", "conv_channels", "conv_kernels", "conv_strides")


def starting_weights(batch: EnvBatch, net: Networks, saved: State | None) -> tuple[Weights, bool]:
    """The checkpoint's; or else those of base.load_model_path; or else new ones. With whether the
    run began from trained ones."""
    config, path = batch.config, batch.config.base.load_model_path
    flat = config.train.normalize_rewards or bool(config.selfplay.enabled)
    new = first_weights(net, batch.policy_spaces, config.base.seed, flat_critic=flat)
    if saved:
        if "policy" in saved:
            _check_unchanged(described(saved["policy"])[0], config, net)
        loaded, origin = saved["learner"]["weights"], "the checkpoint"
    elif path:
        loaded, origin = _loaded(path, batch, net), path
    else:
        return new, False
    check_shapes(loaded, new, origin)
    return dict(loaded), bool(path)


def _check_unchanged(trained: Networks, config: Config, now: Networks) -> None:
    """A resume's settings say how the env is made, and have been checked."""
    for each in differences(None, trained, config, now):
        raise BadInput(
            f"the env cannot change when a run resumes: it was trained with {each} "
            "(to reuse the weights, start a new run with --load-model-path)"
        )


def _loaded(path: str, batch: EnvBatch, now: Networks) -> Weights:
    """Gives weights for `now` that act as the file's did."""
    config = batch.config
    file = read_policy(Path(path), config.policy.network, config.policy.set_slots)
    if (wanted := config.train.algorithm) != file.origin.algorithm:
        raise BadInput(
            f"{path} was trained by {file.origin.algorithm}, "
            f"and {wanted} needs another kind of policy"
        )
    net, weights = by_name(path, file.architecture, file.weights, batch)
    found = differences(file.origin, net, config, now)
    refuse(path, batch.envs.name, found, Kind.MISFIT)
    each = zip(each_network(net), each_weights(net, weights), each_network(now), strict=True)
    converted = [in_units_of(*policy) for policy in each]
    if None in converted:
        advice = ", and these weights cannot keep their actions in other units"
        refuse(path, batch.envs.name, found, Kind.UNITS, advice)
        raise BadInput(f"policy.scale_actions must stay as it was for {path}")
    announce(found)
    return joined(net, [own for own in converted if own])


class WarmStart:
    """What the weights were trained with replaces the INI's, but not what the user has `given`."""

    def __init__(self, given: Sequence[Entry]) -> None:
        self._given, self._keys = given, {entry.key for entry in given}
        self._file: PolicyFile | None = None

    def env_settings(self, reference: str, env: EnvDefinition) -> list[Entry]:
        file = self._file = read_as_given(find_weights(reference, env.name), self._given)
        own = [Entry("train.algorithm", file.origin.algorithm, str(file.path))]
        return own + (file.env_settings(self._keys) if file.origin.name == env.name else [])

    def applied_to(self, config: Config) -> Config:
        """`env_settings` has gone into the config, if it names any weights."""
        if not (file := self._file):
            return config
        net, origin, train, keys = file.architecture, file.origin, config.train, self._keys
        announce_edits(file, config, keys)
        settings: dict[str, object] = {START: str(file.path)}
        for key, trained in asdict(net.settings).items():
            is_auto = key in FOLLOW_WEIGHTS and getattr(config.policy, key) == getattr(
                PolicySettings, key
            )
            if f"policy.{key}" not in keys or is_auto:
                settings[f"policy.{key}"] = trained
        if "train.normalize_obs" not in keys or train.normalize_obs is None:
            encoders = (each for own in each_network(net) for each in own.encoders)
            normalized = {each.normalized for each in encoders if each.kind != "embedding"}
            # Only `auto` treats parts differently.
            settings["train.normalize_obs"] = any(normalized) if len(normalized) < 2 else None
        if origin.exploration > STILL_EXPLORING and "train.warm_start_kl" not in keys:
            settings["train.warm_start_kl"] = None  # they have no skill to lose
        # An annealed bonus starts so high that it would undo them.
        if train.ent_coef and train.anneal_ent_coef and "train.ent_coef" not in keys:
            last = (
                train.ent_coef * train.min_ent_coef_ratio if origin.bonus is None else origin.bonus
            )
            settings["train.ent_coef"] = min(train.ent_coef, last)
        return config.with_settings(settings)


def with_first_start(config: Config, saved: list[Entry]) -> Config:
    """The command that began a run may resume it, though `latest` is by now another run."""
    first = PARAMETERS[START].check(START, last_value(saved, START))
    if config.base.load_model_path and not first:
        raise BadInput("a resumed run has its own weights: drop --load-model-path, or --resume")
    return config.with_settings({START: first})
