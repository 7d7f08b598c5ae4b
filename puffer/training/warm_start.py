"""The networks and weights that a run starts from, and the settings that saved ones bring."""

import contextlib
import functools
import logging
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from puffer.config.entries import Entry, last_value
from puffer.config.ini import parse_ini
from puffer.config.schema import PARAMETERS, Config, EnvDefinition, PolicySettings
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput
from puffer.policy.files import PolicyFile, check_shapes, described, read_as_given, read_policy
from puffer.policy.growth import Start, grown
from puffer.policy.initial import first_weights
from puffer.policy.lineup import Networks, each_network, with_teams
from puffer.policy.trained_on import UNDECLARED, announce_edits, differences
from puffer.store.run_folder import find_weights
from puffer.store.state import State
from puffer.system.imports import without_digests

START = "base.load_model_path"
KEPT = ("encoders", "omitted", "picks", "found", "unpicked")
STILL_EXPLORING = 0.5
# Their `auto` takes the weights' encoders, which it might not choose by itself.
FOLLOW_WEIGHTS = ("encoder", "encoders", "conv_channels", "conv_kernels", "conv_strides")

logger = logging.getLogger("puffer")


def starting_point(batch: EnvBatch, net: Networks, saved: State | None) -> Start:
    """The checkpoint's; or else that of base.load_model_path; or else a new one. `net` is what the
    settings give."""
    config, path = batch.config, batch.config.base.load_model_path
    if saved and "policy" in saved:
        net = _resumed(described(saved["policy"])[0], config, net)
    flat = config.train.normalize_rewards or bool(config.selfplay.enabled)
    weights_for = functools.partial(
        first_weights, spaces=batch.policy_spaces, seed=config.base.seed, flat_critic=flat
    )
    if path and not saved:
        file = read_policy(Path(path), config.policy.network, config.policy.set_slots)
        if each_network(net)[0].is_squashed != each_network(file.architecture)[0].is_squashed:
            raise BadInput(
                f"{path} was trained by {file.origin.algorithm}, "
                f"and {config.train.algorithm} needs another kind of policy"
            )
        return grown(path, file, batch, net, weights_for(net))
    known = [np.array([bool(path)])] * len(each_network(net))
    if not saved:
        return Start(net, weights_for(net), known)
    check_shapes(saved["learner"]["weights"], weights_for(net), "the checkpoint")
    return Start(net, dict(saved["learner"]["weights"]), saved["known"] or known)


def _resumed(trained: Networks, config: Config, now: Networks) -> Networks:
    """Its settings say how the env is made, and have been checked. They do not tell what a network
    kept as it grew."""
    found = differences(None, trained, config, now)
    for each in (x for x in found if not (config.base.load_model_path and UNDECLARED in x)):
        raise BadInput(
            f"the env cannot change when a run resumes: it was trained with {each} "
            "(to reuse the weights, start a new run with --load-model-path)"
        )
    if not config.base.load_model_path:
        return now
    teams = [
        replace(new, **{field: getattr(old, field) for field in KEPT})
        for old, new in zip(each_network(trained), each_network(now), strict=True)
    ]
    return with_teams(now, teams)


class WarmStart:
    """What the weights were trained with replaces the INI's, but not what the user has `given`."""

    def __init__(self, given: Sequence[Entry]) -> None:
        self._given, self._keys = given, {entry.key for entry in given}
        self._file: PolicyFile | None = None

    def env_settings(self, reference: str, env: EnvDefinition) -> list[Entry]:
        file = self._file = read_as_given(find_weights(reference, env.name), self._given)
        own = [] if "train.algorithm" in self._keys else [file.algorithm_setting()]
        return own + (file.env_settings(self._keys) if file.origin.name == env.name else [])

    def applied_to(self, config: Config) -> Config:
        """`env_settings` has gone into the config, if it names any weights."""
        if not (file := self._file):
            return config
        net, origin, train, keys = file.architecture, file.origin, config.train, self._keys
        announce_edits(file, config, keys)
        if train.algorithm == "ppo" and not train.losses and "train.losses" not in keys:
            _announce_losses(file)
        settings: dict[str, object] = {START: str(file.path)}
        for key, trained in asdict(net.settings).items():
            is_auto = key in FOLLOW_WEIGHTS and getattr(config.policy, key) == getattr(
                PolicySettings, key
            )
            if f"policy.{key}" not in keys or is_auto:
                settings[f"policy.{key}"] = trained
        if "policy.encoders" in keys and config.policy.encoders:  # for new parts, as a rule
            named = net.settings.encoder_of_part | config.policy.encoder_of_part
            settings["policy.encoders"] = ", ".join(map(":".join, named.items()))
        encoders = (each for own in each_network(net) for each in own.encoders)
        normalized = {each.normalized for each in encoders if each.kind != "embedding"}
        if "train.normalize_obs" not in keys and normalized != {train.normalize_obs}:
            settings["train.normalize_obs"] = None  # each part stays as it was
        is_exploring = origin.exploration > STILL_EXPLORING and not train.simulations
        if is_exploring and "train.warm_start_kl" not in keys:
            settings["train.warm_start_kl"] = None  # they have no skill to lose
        # An annealed bonus starts so high that it would undo them.
        if train.ent_coef and train.anneal_ent_coef and "train.ent_coef" not in keys:
            last = (
                train.ent_coef * train.min_ent_coef_ratio if origin.bonus is None else origin.bonus
            )
            settings["train.ent_coef"] = min(train.ent_coef, last)
        return config.with_settings(settings)


def _announce_losses(file: PolicyFile) -> None:
    """Only its run knows of them. As with other settings of learning, they are not taken over."""
    with contextlib.suppress(BadInput):
        beside = [*parse_ini(file.run.settings(), file.run.config)]
        for entry in (each for each in beside if each.key == "train.losses"):
            if losses := entry.parse(PARAMETERS[entry.key]):
                notice = "%s was trained with losses that this run lacks: to keep them, give %s"
                option = shlex.quote(f"--train.losses={without_digests(losses)}")
                logger.warning(notice, file.run.path, option)


def with_first_start(config: Config, saved: list[Entry]) -> Config:
    """The command that began a run may resume it, though `latest` is by now another run."""
    first = PARAMETERS[START].check(START, last_value(saved, START))
    if config.base.load_model_path and not first:
        raise BadInput("a resumed run has its own weights: drop --load-model-path, or --resume")
    return config.with_settings({START: first})
