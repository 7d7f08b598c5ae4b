"""All that it takes to rebuild a policy, short of its weights."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from puffer.config.schema import BUILT_IN_NETWORKS, Config, PolicySettings
from puffer.envs.vector.interface import ANGLE, BOX, PICTURE_SIDE, Interface, Placed
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput, require_torch
from puffer.policy.encoders import CONV_SIZES, Encoder, are_whole, encoders_of, rows_of, suits
from puffer.policy.picks import Found, Pointer, pointers_of

NORMALIZED_OBS_CLIP = 10.0
FLOAT32_MAX = float(np.finfo(np.float32).max)  # stands for no bound, which JSON cannot spell
WIDEST_BOX = 1e9  # a wider one is taken to be unbounded
LOG_STD_BOUNDS = -10.0, 2.0  # the bounds of a squashed action's, as in squashed.h
_ENCODER_KEYS = {
    "conv": (*CONV_SIZES, "conv_layout"),
    "grid": ("grid_channels", "grid_blocks", "conv_layout"),
    "embedding": ("embedding_size",),
    "set": ("set_size",),
}
_WHEN_CHOSEN = {
    "grid": ", which auto takes only where a choice picks one of a grid's cells",
    "conv": f", which auto takes only for a picture of {PICTURE_SIDE} pixels a side or more",
}


class Head(NamedTuple):
    """A named run of a network's outputs, as PufHead. Its tensors are NAME.weight and NAME.bias."""

    name: str
    first: int
    size: int
    picked: tuple[range, ...] = ()  # the outputs that declared picks give, in order

    @property
    def runs(self) -> list[range]:
        """The other outputs, each with a row in its tensors. With none, it has no tensors."""
        ends = [self.first, *(end for x in self.picked for end in (x.start, x.stop))]
        return [*filter(None, map(range, ends[::2], [*ends[1::2], self.first + self.size]))]

    @property
    def rows(self) -> int:
        return sum(map(len, self.runs))


@dataclass(frozen=True, kw_only=True)
class Architecture(Interface):
    settings: PolicySettings  # which give this network again
    encoders: tuple[Encoder, ...]  # of each part
    # The env's bounds, if its actions have numbers. See `action_units`.
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()
    # A box is the tanh of a Gaussian, whose log stds follow the means among the outputs. Such a
    # policy is trained without its critic.
    is_squashed: bool = False
    obs_bounds: tuple[str, ...] = ()  # as the function gives them; empty if not known
    # Where it differs from a new network, so as to act like the one from which it grew:
    omitted: tuple[str, ...] = ()  # layers
    found: tuple[Found, ...] = ()
    unpicked: tuple[int, ...] = ()  # grids that have the layers of one whose cells are not picked

    differentiates_last_part = False  # a backward pass may ask for the gradient there

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> "Architecture":
        """Refuses a network that does not fit the observation."""
        policy, wanted = config.policy, config.train.normalize_obs
        _refuse_built_in_keys(policy)
        encoders = tuple(encoders_of(policy, spaces, wanted))
        net = cls(settings=policy, encoders=encoders, **_fields_of(spaces, policy))
        _refuse_unused(net)
        _check_critic(net)
        check_picks(net)
        return net if net.is_built_in or wanted is not None else _leaving_ids(net, spaces)

    def with_spaces(self, spaces: Spaces) -> "Architecture":
        """Unchecked, and without encoders: it is for comparing."""
        return dataclasses.replace(self, encoders=(), **_fields_of(spaces, self.settings))

    def encoded(self) -> Iterator[tuple[Placed, Encoder]]:
        return zip(self.placed, self.encoders, strict=True)

    @property
    def outputs(self) -> int:
        return sum(self.output_sizes) + self.output_sizes[1] * self.is_squashed

    @functools.cached_property
    def heads(self) -> tuple[Head, ...]:
        picked = tuple(each.outputs for each in self.pointers if each.is_declared)
        return Head("actor", 0, self.outputs, picked), Head("critic", self.outputs, 1)

    @functools.cached_property
    def pickable(self) -> dict[int, int]:
        """The rows or cells of each part whose encoder gives the actor features for them."""
        seen = self.obs_size - self.settings.critic_only_inputs if self.is_built_in else 0
        each = enumerate(self.encoded())
        rows = {
            n: rows_of(self.settings, x.part, y) for n, (x, y) in each if x.elements.start < seen
        }
        return {part: count for part, count in rows.items() if count}

    @functools.cached_property
    def pointers(self) -> tuple[Pointer, ...]:
        return tuple(pointers_of(self, self.pickable, self.settings.picks == "auto", self.found))

    @property
    def log_stds(self) -> int:
        """Those that are weights of their own, in `log_std`."""
        return 0 if self.is_squashed else self.output_sizes[1]

    @property
    def obs_clip(self) -> float | None:
        """Bounds the scaled observations."""
        return NORMALIZED_OBS_CLIP if any(each.normalized for each in self.encoders) else None

    @property
    def spans_box(self) -> np.ndarray:
        """For each dimension of the action: the policy's -1 to 1 is the env's low to high."""
        spans: np.ndarray = np.isin(self.action_kinds, ANGLE)
        if self.settings.scale_actions and self.action_low:
            is_bounded = np.subtract(self.action_high, self.action_low) <= WIDEST_BOX
            spans |= is_bounded & np.equal(self.action_kinds, BOX)
        return spans

    @functools.cached_property
    def action_units(self) -> np.ndarray:
        """[dims, 2]: the env gets the first plus the second times the policy's action. Shared."""
        units = np.tile(np.array([0, 1], np.float32), (len(self.action_sizes), 1))
        for dim in np.flatnonzero(self.spans_box):
            low, high = self.action_low[dim], self.action_high[dim]
            units[dim] = (high + low) / 2, (high - low) / 2
        return units

    def in_env_units(self, actions: np.ndarray) -> np.ndarray:
        """Of actions [..., dims] that have numbers, unclipped."""
        centre, radius = self.action_units.T
        converted: np.ndarray = centre + radius * actions
        return converted

    def in_own_units(self, actions: np.ndarray) -> np.ndarray:
        centre, radius = self.action_units.T
        return np.asarray((actions - centre) / np.where(radius, radius, 1))

    @functools.cached_property
    def towers(self) -> dict[str, tuple[Head, ...]]:
        """The heads on each trunk."""
        if self.settings.critic == "separate" or self.settings.critic_only_inputs:
            return {"trunk": self.heads[:1], "critic_trunk": self.heads[1:]}
        return {"trunk": self.heads}

    @property
    def is_built_in(self) -> bool:
        return self.settings.is_built_in

    @property
    def hold_size(self) -> int:
        """What a player's state has beyond its memory: the steps left, and the held action."""
        return 1 + len(self.action_sizes) if self.settings.action_repeat > 1 else 0

    def with_settings(self, **changes: Any) -> "Architecture":
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))


def obs_bounds(spaces: Spaces, counted: np.ndarray | None = None) -> tuple[str, ...]:
    """In words, for each array that the env gives. `counted` flags the elements to go by."""
    words, first, sizes = [], 0, [(spaces.obs_size, spaces.obs_size)]
    if len(spaces.views) == 1:  # a Sequence's first slot stands for all
        arrays = spaces.views[0].observation
        sizes = [(x.numbers, x.shape[1] if x.fields else x.numbers) for x in arrays]
    for numbers, distinct in sizes:
        own, first = slice(first, first + distinct), first + numbers
        bounds = spaces.obs_info[own, :2] + 0  # no -0
        bounds = bounds[counted[own]] if counted is not None and counted[own].any() else bounds
        uneven = f" (unevenly: {zlib.crc32(bounds.tobytes()):08x})" * bool(
            (bounds != bounds[0]).any()
        )
        words.append(f"{bounds[:, 0].min()!s} to {bounds[:, 1].max()!s}{uneven}")
    return tuple(words)


def _fields_of(spaces: Spaces, policy: PolicySettings) -> dict[str, Any]:
    fields = {field.name: getattr(spaces, field.name) for field in dataclasses.fields(Interface)}
    low, high = map(tuple, np.clip(spaces.action_bounds, -FLOAT32_MAX, FLOAT32_MAX).tolist())
    fields["picks"] = spaces.picks if policy.is_built_in and policy.picks != "none" else ()
    return fields | {"action_low": low, "action_high": high, "obs_bounds": obs_bounds(spaces)}


def _leaving_ids(net: Architecture, spaces: Spaces) -> Architecture:
    """A user's network that has an embedding reads ids, which scaling would ruin."""
    whole = [
        each.part.name in spaces.whole_floats or are_whole(spaces.obs_info[each.elements, :2])
        for each in net.placed
    ]
    require_torch(f"policy.network = {net.settings.network}")
    from puffer.policy.own_network import has_embedding

    if not (any(whole) and has_embedding(net, net.settings)):
        return net
    each = zip(net.encoders, whole, strict=True)
    encoders = (dataclasses.replace(x, normalized=x.normalized and not ids) for x, ids in each)
    return dataclasses.replace(net, encoders=tuple(encoders))


def settings_of_teams(policy: PolicySettings, teams: Sequence[Spaces]) -> list[PolicySettings]:
    """A team leaves out what is meant for parts, or kinds of encoder, that only others have."""
    names = [{part.name for part in each.obs_parts} for each in teams]
    named, everyone, found = policy.encoder_of_part, set[str]().union(*names), []
    for own, spaces in zip(names, teams, strict=True):
        kept = [
            f"{name}:{kind}" for name, kind in named.items() if name in own or name not in everyone
        ]
        is_for_others = not suits(policy.encoder, spaces) and any(
            suits(policy.encoder, x) for x in teams
        )
        encoder = "auto" if is_for_others else policy.encoder
        found.append(dataclasses.replace(policy, encoder=encoder, encoders=", ".join(kept) or None))
    kinds = [{x.kind for x in encoders_of(*each, None)} for each in zip(found, teams, strict=True)]
    used = set[str]().union(*kinds)
    idle = (_keys_of(used) - _keys_of(own) for own in kinds)
    return [
        dataclasses.replace(each, **{key: getattr(PolicySettings, key) for key in keys})
        for each, keys in zip(found, idle, strict=True)
    ]


def _keys_of(kinds: Iterable[str]) -> set[str]:
    return {key for kind in kinds for key in _ENCODER_KEYS.get(kind, ())}


def _refuse_changed(policy: PolicySettings, keys: Iterable[str], needed: str) -> None:
    for key in keys:
        if getattr(policy, key) != getattr(PolicySettings, key):
            raise BadInput(f"policy.{key} needs {needed}")


def _refuse_built_in_keys(policy: PolicySettings) -> None:
    if policy.is_built_in:
        _refuse_changed(policy, ("arguments",), "a network of your own")
        return
    needed = f"policy.network = {', '.join(BUILT_IN_NETWORKS[:-1])} or {BUILT_IN_NETWORKS[-1]}"
    advice = f"{needed}: if the env's INI sets it, give its default as a flag"
    _refuse_changed(policy, ("activation", "set_size"), advice)
    if policy.layer_norm:
        raise BadInput(f"policy.layer_norm needs {advice}")
    for kind in {policy.encoder, *policy.encoder_of_part.values()} & {"grid", "conv", "embedding"}:
        key = "encoder" if kind == policy.encoder else "encoders"
        raise BadInput(
            f"policy.{key} needs {needed} for {kind}: a network of your own has its own layers"
        )


def _refuse_unused(net: Architecture) -> None:
    used = _keys_of(each.kind for each in net.encoders)
    for kind, keys in _ENCODER_KEYS.items():
        needed = f"policy.encoder = {kind}{_WHEN_CHOSEN.get(kind, '')}"
        _refuse_changed(net.settings, (key for key in keys if key not in used), needed)


def _check_critic(net: Architecture) -> None:
    hidden = net.settings.critic_only_inputs
    if hidden and net.settings.critic == "shared":
        raise BadInput("policy.critic_only_inputs needs policy.critic = separate")
    if hidden >= net.obs_size:
        raise BadInput(
            f"policy.critic_only_inputs = {hidden} leaves the actor none of the observation's "
            f"{net.obs_size} elements"
        )
    for (part, elements, _), encoder in net.encoded():
        if encoder.kind == "set" and elements.start < net.obs_size - hidden < elements.stop:
            raise BadInput(
                f"policy.critic_only_inputs = {hidden} would hide only some of the set "
                f"{part.name or 'that is the observation'}"
            )


def check_picks(net: Architecture) -> None:
    for pick in net.picks:  # C trusts these
        if not 0 < pick.rows * pick.each <= net.action_sizes[pick.dim]:
            raise BadInput(f"{pick} does not fit the spaces")
    for x in net.found:
        is_set = net.encoders[x.part].kind == "set"
        if not (0 < x.rows <= x.size <= net.action_sizes[x.dim]) or not (
            is_set or x.rows == net.pickable[x.part]
        ):
            raise BadInput(f"{x} does not fit the spaces")
    rows = {net.obs_parts[part].name: count for part, count in net.pickable.items()}
    for pick in (each for each in net.picks if rows.get(each.part) != each.rows):
        raise BadInput(
            f"the env's action picks among {pick.rows:,} rows or cells of "
            f"{pick.part[:200] or 'the observation'}, and the actor has no features for each. Rows "
            "need the set encoder, and cells the grid encoder, or conv with policy.conv_padding "
            "and policy.conv_strides = 1; policy.picks = none makes it an ordinary choice"
        )


def check_ids(net: Architecture, stored: np.ndarray) -> None:
    """Bounds cannot tell whether floats are whole, so this looks at some."""
    for (part, elements, _), encoder in net.encoded():
        if encoder.kind != "embedding":
            continue
        ids = net.as_numbers(stored).reshape(len(stored), -1)[:, elements]
        if len(fractions := ids[ids != np.round(ids)]):
            what = part.name or "the observation"
            raise BadInput(f"an embedding needs ids, and {what} holds {fractions[0]:g}")
