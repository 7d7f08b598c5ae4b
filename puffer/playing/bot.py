"""A saved policy that acts and searches in C, without torch."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.roles import Role
from puffer.envs.vector.vecenv import VecEnv, batch_of
from puffer.errors import BadInput
from puffer.experience.search import (
    Adviser,
    Search,
    check_memory,
    check_play,
    open_searcher,
    searchable,
)
from puffer.playing.quick import QuickActor
from puffer.policy.architecture import Architecture
from puffer.policy.files import PolicyFile, value_scale
from puffer.policy.given import Given, read_mask, read_observation
from puffer.policy.lineup import Lineup, Networks, each_network, each_weights
from puffer.policy.packing import packing_of
from puffer.policy.weights import PackedWeights, Weights


def check_built_in(net: Networks) -> None:
    if not net.is_built_in:
        network = f"policy.network = {net.settings.network}"
        raise BadInput(f"{network} runs only in torch: use load_policy")


class _Network:
    def __init__(self, net: Architecture, weights: Weights) -> None:
        self.net, self.core = net, (packing := packing_of(net)).core
        self.weights = PackedWeights.of(packing, weights).array

    def memory(self, state: Any, rows: int) -> np.ndarray:
        """A copy of the network's own part of a state."""
        size = self.core.memory_size
        if state is None:
            return np.zeros((rows, size), np.float32)
        if np.shape(state) != (wanted := (rows, size + self.net.hold_size)):
            raise BadInput(f"state must have shape {wanted}, not {np.shape(state)}")
        return np.array(np.asarray(state)[:, :size], np.float32, order="C")


class Bot:
    """`puffer.load_player` gives one. It takes and gives numpy's arrays. Its draws follow from its
    seed, and from how many it has made."""

    def __init__(
        self,
        file: PolicyFile,
        team: int | str | None,
        search: Search,
        scales: tuple[float, ...],
        seed: int,
    ) -> None:
        self.file, self.team, self.rules, self._scales = file, team, search, scales
        self._seed, self._draws = seed, itertools.count()
        self._own: _Network | None = None
        self._advisers: dict[bool, list[_Network]] = {}
        self._quick: QuickActor | None = None
        if file.architecture.is_built_in and (
            team is not None or not isinstance(file.architecture, Lineup)
        ):
            self._network()

    def _network(self) -> _Network:
        if not self._own:
            net, weights, self._origin = self.file.one_policy(self.team, "team=")
            check_built_in(net)
            self._own = _Network(dataclasses.replace(net, masked=bool(net.choice_sizes)), weights)
            self._net = net
            self._quick = (
                QuickActor(net, self._own.core, self._own.weights)
                if QuickActor.suits(net)
                else None
            )
        return self._own

    def _run(self, given: Given, state: Any, allowed: Any, noise: int) -> tuple[np.ndarray, ...]:
        """Gives the actions in the policy's units, its outputs, its values and its next memory."""
        own, rows = self._network(), len(given.rows)
        net, memory = own.net, own.memory(state, rows)
        masks = np.ones((rows, net.mask_size), bool) if allowed is None else allowed
        actions = np.empty((rows, len(net.action_sizes)), net.action_dtype)
        outputs, values = np.empty((rows, net.outputs), np.float32), np.empty(rows, np.float32)
        obs, draw = net.as_stored(np.asarray(given.rows)), (self._seed, next(self._draws), noise)
        critic = None if net.is_squashed else values
        own.core.decide(own.weights, obs, masks, memory, *draw, actions, outputs, critic)
        return actions, outputs, values, memory

    def _read(self, obs: object, agent: object) -> Given:
        self._network()
        return read_observation(self._net, obs, agent)

    def act(
        self,
        obs: object,
        state: np.ndarray | None = None,
        mask: object = None,
        greedy: bool = False,
        agent: object = None,
    ) -> tuple[Any, np.ndarray]:
        """Takes what the env gives. Gives what the env takes, and the next state.

        It is the policy's own action: only `search` looks ahead.
        """
        noise = bindings.GREEDY if greedy else bindings.FRESH
        if self._quick and agent is None and (ready := self._quick.read(obs, state, mask)):
            return self._quick.act(ready, self._seed, next(self._draws), noise)
        given, net = self._read(obs, agent), self._net
        allowed = read_mask(net, given, obs, mask)
        actions, _, _, memory = self._run(given, state, allowed, noise)
        if net.has_numbers:
            actions = net.in_env_units(actions)
            if net.action_low:
                actions = actions.clip(net.action_low, net.action_high).astype(np.float32)
        if net.hold_size:
            actions, memory = _holding(net, actions, memory, state, allowed)
        return _as_env_takes(net, given, actions), memory

    def probabilities(
        self,
        obs: object,
        state: np.ndarray | None = None,
        mask: object = None,
        agent: object = None,
    ) -> np.ndarray:
        """Of each choice, with an action's dimensions side by side. It takes what `act` does."""
        given, net = self._read(obs, agent), self._net
        if not net.choice_sizes:
            raise BadInput("a box of actions has no choices: `act` with greedy=True gives its mean")
        allowed = read_mask(net, given, obs, mask)
        logits = self._run(given, state, None, bindings.GREEDY)[1][:, : sum(net.choice_sizes)]
        logits = logits if allowed is None else np.where(allowed, logits, -1e9)
        dims = np.split(logits, np.cumsum(net.choice_sizes)[:-1], axis=1)
        odds = (np.exp(each - each.max(axis=1, keepdims=True)) for each in dims)
        chances = np.hstack([each / each.sum(axis=1, keepdims=True) for each in odds])
        return chances[0] if given.is_one else chances

    def value(self, obs: object, state: np.ndarray | None = None, agent: object = None) -> Any:
        """The discounted return that the critic expects, in the units of the env's rewards."""
        given = self._read(obs, agent)
        scale = value_scale(self._net, self._origin)
        values = self._run(given, state, None, bindings.GREEDY)[2] / scale
        return values[0] if given.is_one else values

    def search(
        self, envs: VecEnv, state: np.ndarray | None = None, greedy: bool = False
    ) -> np.ndarray:
        """Gives an action for each row of a batch from `puffer.make`, and leaves the envs as they
        are. A recurrent policy needs the `state` that `act` would be given now."""
        if not self.rules.simulations:
            raise BadInput("this player does not search: give load_player simulations= or skill=")
        if not isinstance(envs, VecEnv):
            raise BadInput("search takes a batch of envs from puffer.make")
        networks = each_network(self.file.architecture)
        batch = searchable(batch_of(envs), networks)
        own, roles = self._fitted_to(batch)
        advisers = [
            Adviser(x.core, x.weights, role, scale)
            for x, role, scale in zip(own, roles, self._scales, strict=True)
        ]
        searcher = open_searcher(batch, advisers, self.rules, networks[0].settings.action_repeat)
        check_memory(searcher, batch, self.rules)
        if roles[0] and any(each.core.memory_size for each in own):
            raise BadInput("a recurrent policy for each team can search only in evaluate")
        rows, dims = batch.layout.rows, len(batch.spaces.action_sizes)
        actions, noise = (
            np.zeros((rows, dims), np.int32),
            bindings.GREEDY if greedy else bindings.FRESH,
        )
        memory = own[0].memory(state, rows)
        searcher.choose(memory, self._seed, next(self._draws), noise, actions)
        check_play(searcher, batch)
        return actions[:, 0] if dims == 1 else actions

    def _fitted_to(self, envs: NativeEnvs) -> tuple[list[_Network], list[bindings.Role | None]]:
        net, agents = self.file.architecture, range(envs.layout.agents)
        roles, in_c = [Role.whole("", envs.spaces)], list[bindings.Role | None]([None])
        if isinstance(net, Lineup):
            teams = envs.teams or agents
            members = [[x for x in agents if teams[x] == team] for team in sorted(set(teams))]
            roles = [envs.roles[each[0]] if envs.roles else roles[0] for each in members]
            in_c = [*map(envs.role_in_c, roles, members)]
        spaces = [(x.spaces.obs_parts, x.spaces.action_sizes) for x in roles]
        if spaces != [(x.obs_parts, x.action_sizes) for x in each_network(net)]:
            raise BadInput(f"{self.file.path} does not fit {envs.name}: their spaces differ")
        if (masked := envs.spaces.masked) not in self._advisers:
            each = zip(each_network(net), each_weights(net, self.file.weights), strict=True)
            self._advisers[masked] = [
                _Network(dataclasses.replace(own, masked=masked), weights) for own, weights in each
            ]
        return self._advisers[masked], in_c


def _holding(
    net: Architecture, chosen: np.ndarray, memory: np.ndarray, before: Any, allowed: Any
) -> tuple[np.ndarray, np.ndarray]:
    """As `holding` in policy/module.py, with choices that count from 0."""
    left = np.full((len(chosen), 1), net.settings.action_repeat - 1)
    decided = np.hstack([memory, left, chosen], dtype=np.float32)
    if before is None:
        return chosen, decided
    kept, size = np.array(before, np.float32), memory.shape[1]
    holds, held = kept[:, [size]] > 0, kept[:, size + 1 :].astype(chosen.dtype)
    if allowed is not None:
        flags = held[:, net.dims_of(CHOICE)].astype(int) + np.cumsum([0, *net.choice_sizes[:-1]])
        holds &= np.take_along_axis(allowed, flags, 1).all(axis=1, keepdims=True)
    kept[:, size] -= 1
    return np.where(holds, held, chosen), np.where(holds, kept, decided)


def _as_env_takes(net: Architecture, given: Given, actions: np.ndarray) -> Any:
    if (view := given.view) and given.is_one:
        return view.each_action(actions)[0]
    if view and (view.action[0].path or len(net.views) > 1):
        return view.action_batch(actions, np.asarray)
    actions = actions + np.array(net.action_starts or 0, actions.dtype)
    if net.action_shape:
        actions = actions.reshape(-1, *net.action_shape)
    elif not net.has_numbers and actions.shape[1] == 1:
        actions = actions[:, 0]
    return actions[0] if given.is_one else actions
