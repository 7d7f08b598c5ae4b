"""A saved policy, and how far what it says of itself may be believed.

A run's folder is code: it holds sources, and names modules. A weights file by itself is data, and
nothing in it chooses what is imported or built.
"""

import contextlib
import dataclasses
import importlib.util
import re
import sys
import types
import typing
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from puffer._core.bindings import OBS_TYPES
from puffer.config import arguments
from puffer.config.entries import Entry, entries_from, last_value
from puffer.config.ini import parse_ini
from puffer.config.resolve import algorithm_in
from puffer.config.resuming import saved_entries
from puffer.config.schema import BUILT_IN_NETWORKS, ENCODERS, PARAMETERS, PolicySettings
from puffer.envs.vector.interface import ACTION_KINDS
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture, check_picks
from puffer.policy.carrying import rearranged
from puffer.policy.layers import tensors_of
from puffer.policy.lineup import (
    Lineup,
    Networks,
    each_network,
    each_weights,
    joined,
    listed,
    number_of,
)
from puffer.policy.matching import with_set_slots
from puffer.policy.weights import Weights
from puffer.store.checkpoints import read_run, read_weights
from puffer.store.migrations import FORMAT
from puffer.store.run_folder import RunFolder
from puffer.system.imports import look_in_working_directory, note_home

SLOTS, REPEAT = "policy.set_slots", "policy.action_repeat"
WRAPPERS = "env.wrappers"


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a policy was trained on."""

    name: str  # empty if it is not known
    reference: str  # empty for a user's C env, whose source only its run has
    parameters: dict  # a scheduled one has its last value
    attributes: dict  # the last values that a schedule set on a Python env
    source: int  # which of the run's copies of that source
    bonus: float | None  # for entropy, by then
    reward_scale: float | None  # by which the critic's values exceed the env's own, if known
    exploration: float  # the weight of its bonus, by then
    algorithm: str
    reports_scores: bool | None = None  # in info["episode"], if the run has shown that
    defaults: dict | None = None  # what a C env's own INI and source gave, if that is known
    gamma: float | None = None  # the critic's, if that is known


class PolicyFile(NamedTuple):
    path: Path
    architecture: Networks
    weights: Weights
    origins: tuple[Origin, ...]  # of each policy
    run: RunFolder  # where its run is, if it is still in one
    by_folder: bool  # the user named that folder, or its own policy.safetensors

    @property
    def origin(self) -> Origin:
        return self.origins[0]

    def one_policy(
        self, team: int | str | None, option: str
    ) -> tuple[Architecture, Weights, Origin]:
        """A policy that all share is every team's."""
        if not isinstance(net := self.architecture, Lineup):
            return net, self.weights, self.origin
        if team is None:
            raise BadInput(
                f"{self.path} has a policy for each team: name one with {option} "
                f"({listed(net.names)})"
            )
        number = number_of(team, net.names)
        return net.teams[number], each_weights(net, self.weights)[number], self.origins[number]

    def run_settings(self) -> dict[str, Entry]:
        """Those of the config.ini beside it, which may be some other program's."""
        beside = {}
        with contextlib.suppress(*(() if self.run.has_checkpoints else (BadInput,))):
            note_home(text := self.run.settings())
            beside = {entry.key: entry for entry in parse_ini(text, self.run.config)}
        if self.by_folder and self.run.has_checkpoints and PARAMETERS.keys() - beside.keys():
            return {entry.key: entry for entry in saved_entries(read_run(self.run))}
        return beside

    def algorithm_setting(self) -> Entry:
        """One that names code is taken from its run."""
        entry = Entry("train.algorithm", self.origin.algorithm, str(self.path))
        beside = self.run_settings().get(entry.key) if ":" in entry.value else entry
        if not (beside and beside.value == entry.value):
            raise unnamed(self.path, "the algorithm", entry.value, "--train.algorithm")
        return entry

    def env_settings(self, given: Collection[str]) -> list[Entry]:
        """The parameters that it was trained with, but for those whose keys are `given`. Any that
        names code is taken from its run."""
        origin = self.origin
        recorded = {f"env.{key}": value for key, value in origin.parameters.items()}
        recorded |= {f"schedule.env.{key}": (x, x) for key, x in origin.attributes.items()}
        entries = []
        for entry in (each for each in entries_from(recorded) if each.key not in given):
            if not (entry.value if entry.key == WRAPPERS else _names_module(entry.value)):
                entries.append(dataclasses.replace(entry, origin=str(self.path)))
            elif own := self.run_settings().get(entry.key):
                entries.append(own)
            else:
                what = "the wrappers" if entry.key == WRAPPERS else f"{entry.key} ="
                raise unnamed(self.path, what, entry.value, f"--{entry.key}")
        return entries


def value_scale(net: Architecture, origin: Origin | None) -> float:
    """By which the critic's values exceed the env's own. It refuses what has no such value."""
    if net.is_squashed:
        raise BadInput("this policy has no value: its critics stay in its checkpoints")
    if not (origin and origin.reward_scale):
        raise BadInput(
            "this file does not record how its rewards were scaled: resume its run, which "
            "writes it again, or take the scaled values from policy(obs)"
        )
    if origin.exploration:
        raise BadInput(
            "these weights were still exploring, so their critic expects a bonus that the env "
            "does not pay: train them further, or with train.exploration = 0"
        )
    return origin.reward_scale


def _names_module(value: object) -> bool:
    """As module:thing, which Gymnasium imports when it is an env's id."""
    look_in_working_directory()
    modules = re.findall(r"""['"]([\w-]+)(?:\.[\w-]+)*:""", repr(value))
    return any(name in sys.modules or importlib.util.find_spec(name) for name in modules)


def unnamed(path: Path, what: str, value: object, option: str) -> BadInput:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return BadInput(
        f"{path} was trained with {what} {text[:500]!r}, and a weights file cannot choose what "
        f"code runs: if you trust that, name it with {option}"
    )


def describe_policy(architecture: Networks, origins: Sequence[Origin]) -> dict[str, Any]:
    """A checkpoint holds this too, under the key "policy"."""
    net = dataclasses.asdict(architecture)
    envs = [dataclasses.asdict(_with_parameters(each, arguments.to_json)) for each in origins]
    teams = {"teams": envs} if isinstance(architecture, Lineup) else {}
    return {"format": FORMAT, "architecture": net, "env": envs[0]} | teams


def _with_parameters(origin: Origin, convert: Callable[[Any], Any]) -> Origin:
    parameters, defaults = (
        values and {key: convert(value) for key, value in values.items()}
        for values in (origin.parameters, origin.defaults)
    )
    return dataclasses.replace(origin, parameters=parameters or {}, defaults=defaults)


def read_policy(target: Path, network: str | None = None, slots: int | None = None) -> PolicyFile:
    """Takes a run's folder, a weights file or a checkpoint, and any network and policy.set_slots
    that the user named."""
    folder = RunFolder.standing_for(target)
    run, path = (folder, folder.policy) if folder else (RunFolder.around(target), target)
    about, weights = read_weights(path)
    try:
        net, origins = described(about)
        shapes: Any = joined(net, [*map(_shapes_of, each_network(net))])
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise BadInput(f"{path} does not describe a policy: {error}") from None
    if unlike := [k for k in shapes if k not in weights or weights[k].shape != shapes[k]]:
        raise BadInput(f"{path} does not hold the network that it describes: see {unlike[0]}")
    file = PolicyFile(path, net, weights, origins, run, bool(folder))
    if slots:
        net, own = rearranged(net, weights, [with_set_slots(x, slots) for x in each_network(net)])
        file = file._replace(architecture=net.with_settings(set_slots=slots), weights=own)
    if net.is_built_in:
        return file
    if network and network.lower() not in BUILT_IN_NETWORKS:
        return file._replace(architecture=file.architecture.with_settings(network=network))
    beside = file.run_settings().get("policy.network")
    if not (beside and beside.value == net.settings.network):
        raise unnamed(
            path, "the network", net.settings.network, "--policy.network, or network= in Python"
        )
    return file


def described(about: dict[str, Any]) -> tuple[Networks, tuple[Origin, ...]]:
    if "teams" not in about:
        return _typed(Architecture, about["architecture"]), (_origin(about["env"]),)
    net = _typed(Lineup, about["architecture"])
    origins = tuple(_origin(x) for x in about["teams"])
    if not 1 < len(net.teams) == len(net.names) == len(origins):
        raise ValueError("its teams do not add up")
    if any(each.settings.network != net.settings.network for each in net.teams):
        raise ValueError("its teams name different networks")
    _check_settings(net.settings)
    return net, origins


def _origin(fields: dict[str, Any]) -> Origin:
    origin = _typed(Origin, {"defaults": None, "gamma": None} | fields)
    for key in (*origin.parameters, *origin.attributes):
        if not arguments.KEY.fullmatch(key):
            raise ValueError(f"{key[:200]!r} cannot be the name of an env's argument")
    algorithm_in(Entry("train.algorithm", origin.algorithm, "its description"))
    return _with_parameters(origin, arguments.from_json)


def read_as_given(target: Path, given: Sequence[Entry]) -> PolicyFile:
    own = {
        each.key: each.parse(PARAMETERS[each.key]) for each in given if each.key in (SLOTS, REPEAT)
    }
    file = read_policy(target, last_value(given, "policy.network"), own.get(SLOTS))
    repeat = own.get(REPEAT, file.architecture.settings.action_repeat)
    return file._replace(architecture=file.architecture.with_settings(action_repeat=repeat))


def _check_settings(settings: PolicySettings) -> None:
    for key, value in dataclasses.asdict(settings).items():
        PARAMETERS[f"policy.{key}"].check(key, value)


def _shapes_of(net: Architecture) -> Any:
    """Once it has checked the description. A user's network has none that are known."""
    _check_settings(net.settings)
    words = (
        (ENCODERS, [encoder.kind for _, encoder in net.encoded()]),
        (OBS_TYPES, [part.dtype for part in net.obs_parts]),
        (ACTION_KINDS, [kind for kind, _ in zip(net.action_kinds, net.action_sizes, strict=True)]),
    )
    for known, given in words:
        if not given or set(given) - set(known):
            raise ValueError(f"{str(given)[:200]} must be among {', '.join(known)}")
    check_picks(net)
    return tensors_of(net) if net.is_built_in else {}


def _typed(kind: Any, fields: dict[str, Any]) -> Any:
    """Exports write these values into C, so each must be of the type that its field declares."""
    hints = typing.get_type_hints(kind)
    return kind(**{name: _typed_value(name, hint, fields[name]) for name, hint in hints.items()})


def _typed_value(name: str, hint: Any, value: Any) -> Any:
    if dataclasses.is_dataclass(hint):
        return _typed(hint, value)
    if isinstance(hint, types.UnionType) and isinstance(value, list | tuple):
        hint = typing.get_args(hint)[0]
    if typing.get_origin(hint) is tuple and isinstance(value, list | tuple):
        return tuple(_typed_value(name, typing.get_args(hint)[0], each) for each in value)
    allowed = typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
    if type(value) not in allowed and not (type(value) is int and float in allowed):
        raise TypeError(f"{name} cannot be {str(value)[:200]!r}")
    return value


def check_shapes(weights: Weights, expected: Weights, origin: str) -> None:
    for name in {**expected, **weights}:
        found, wanted = (
            side[name].shape if name in side else "absent" for side in (weights, expected)
        )
        if found != wanted:
            raise BadInput(
                f"{origin} does not fit this env and policy: {name} is {found} there, {wanted} here"
            )
