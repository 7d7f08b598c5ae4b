"""A saved policy, and how far what it says of itself may be believed.

A run's folder is code: it holds sources, and names modules. A weights file by itself is data, and
nothing in it chooses what is imported or built.
"""

import contextlib
import dataclasses
import os
import types
import typing
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from puffer._core.bindings import OBS_TYPES
from puffer.config.entries import Entry, last_value
from puffer.config.ini import parse_ini
from puffer.config.schema import BUILT_IN_NETWORKS, ENCODERS, PARAMETERS, PolicySettings
from puffer.envs.teams import listed, number_of
from puffer.envs.vector.interface import ACTION_KINDS
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.layers import tensors_of
from puffer.policy.lineup import Lineup, Networks, each_network, each_weights, joined
from puffer.policy.slots import with_slots
from puffer.policy.weights import Weights
from puffer.store.migrations import FORMAT
from puffer.store.run_folder import RunFolder
from puffer.store.weights import read_weights

SLOTS = "policy.set_slots"
WRAPPERS = "env.wrappers"  # the one parameter of an env that names code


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


class PolicyFile(NamedTuple):
    path: Path
    architecture: Networks
    weights: Weights
    origins: tuple[Origin, ...]  # of each policy
    run: RunFolder  # where its run is, if it is still in one
    by_folder: bool  # the user named that folder, and not the file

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
        with contextlib.suppress(*(() if self.run.has_checkpoints else (BadInput,))):
            return {entry.key: entry for entry in parse_ini(self.run.settings(), self.run.config)}
        return {}

    def env_settings(self, given: Collection[str]) -> list[Entry]:
        """The parameters that it was trained with, but for those whose keys are `given`."""
        recorded = {f"env.{key}": value for key, value in self.origin.parameters.items()}
        recorded |= {f"schedule.env.{key}": (x, x) for key, x in self.origin.attributes.items()}
        entries = {
            k: Entry(k, v, str(self.path)) for k, v in recorded.items() if k.lower() not in given
        }
        if WRAPPERS in entries and recorded[WRAPPERS] and not self.by_folder:
            if WRAPPERS not in (beside := self.run_settings()):
                raise unnamed(self.path, "the wrappers", recorded[WRAPPERS], f"--{WRAPPERS}")
            entries[WRAPPERS] = beside[WRAPPERS]
        return list(entries.values())


def unnamed(path: Path, what: str, value: object, option: str) -> BadInput:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return BadInput(
        f"{path} was trained with {what} {text[:500]!r}, and a weights file cannot choose what "
        f"code runs: if you trust that, name it with {option}"
    )


def describe_policy(architecture: Networks, origins: Sequence[Origin]) -> dict[str, Any]:
    """A checkpoint holds this too, under the key "policy"."""
    net, envs = dataclasses.asdict(architecture), [*map(dataclasses.asdict, origins)]
    teams = {"teams": envs} if isinstance(architecture, Lineup) else {}
    return {"format": FORMAT, "architecture": net, "env": envs[0]} | teams


def read_policy(target: Path, network: str | None = None, slots: int | None = None) -> PolicyFile:
    """Takes a run's folder, a weights file or a checkpoint, and any network and policy.set_slots
    that the user named."""
    by_folder = os.path.isdir(target)
    run = RunFolder(target) if by_folder else RunFolder.around(target)
    path = run.policy if by_folder else target
    about, weights = read_weights(path)
    try:
        net, origins = _described(about)
        shapes: Any = joined(net, [*map(_shapes_of, each_network(net))])
    except (TypeError, ValueError, KeyError, AttributeError, ArithmeticError) as error:
        raise BadInput(f"{path} does not describe a policy: {error}") from None
    if unlike := [k for k in shapes if k not in weights or weights[k].shape != shapes[k]]:
        raise BadInput(f"{path} does not hold the network that it describes: see {unlike[0]}")
    file = PolicyFile(path, net, weights, origins, run, by_folder)
    file = _with_slots(file, slots) if slots else file
    net = file.architecture
    if net.is_built_in:
        return file
    if network and network.lower() not in BUILT_IN_NETWORKS:
        return file._replace(architecture=net.with_settings(network=network))
    beside = None if by_folder else file.run_settings().get("policy.network")
    if not by_folder and not (beside and beside.value == net.settings.network):
        raise unnamed(
            path, "the network", net.settings.network, "--policy.network, or network= in Python"
        )
    return file


def _described(about: dict[str, Any]) -> tuple[Networks, tuple[Origin, ...]]:
    if "teams" not in about:
        return _typed(Architecture, about["architecture"]), (_typed(Origin, about["env"]),)
    net = _typed(Lineup, about["architecture"])
    origins = tuple(_typed(Origin, x) for x in about["teams"])
    if not 1 < len(net.teams) == len(net.names) == len(origins):
        raise ValueError("its teams do not add up")
    if any(each.settings.network != net.settings.network for each in net.teams):
        raise ValueError("its teams name different networks")
    _check_settings(net.settings)
    return net, origins


def _with_slots(file: PolicyFile, slots: int) -> PolicyFile:
    net = file.architecture
    each = zip(each_network(net), each_weights(net, file.weights), strict=True)
    nets, weights = zip(*(with_slots(own, dict(its), slots) for own, its in each), strict=True)
    net = (
        dataclasses.replace(net.with_settings(set_slots=slots), teams=nets)
        if isinstance(net, Lineup)
        else nets[0]
    )
    return file._replace(architecture=net, weights=joined(net, weights))


def read_as_given(target: Path, given: Sequence[Entry]) -> PolicyFile:
    slots = [each.parse(PARAMETERS[SLOTS]) for each in given if each.key == SLOTS]
    return read_policy(target, last_value(given, "policy.network"), slots[-1] if slots else None)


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
