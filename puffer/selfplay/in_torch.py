"""Frozen opponents, where torch decides. C still keeps their seats and their results."""

import numpy as np
import torch

from puffer._core.bindings import FRESH, GREEDY
from puffer.experience.stepped import BufferView
from puffer.policy.architecture import Architecture
from puffer.policy.module import Policy, loaded_policy
from puffer.policy.packing import packing_of
from puffer.policy.placement import denormals_flushed
from puffer.policy.weights import Weights

OPEN = 1  # as PUF_OPEN


class TorchOpponents:
    def __init__(
        self,
        net: Architecture,
        opponents: list[Weights],
        greedy: bool,
        arrays: dict[str, np.ndarray],
        blocks: slice,
        device: torch.device,
    ) -> None:
        """The list and the arrays are a Seating's own, which it goes on changing."""
        self._net, self._opponents, self._device = net, opponents, device
        self._noise = GREEDY if greedy else FRESH
        self._seats = [arrays[name][blocks] for name in ("players", "acting", "open", "state")]
        self._built: dict[int, tuple[Weights, Policy]] = {}  # by player

    def _policy(self, player: int) -> tuple[Weights, Policy]:
        weights = self._opponents[player - 1]
        if player not in self._built or self._built[player][0] is not weights:
            policy = loaded_policy(self._net, weights)
            self._built[player] = weights, policy.to(self._device)
        return self._built[player]

    @denormals_flushed()
    def decide(
        self, view: BufferView, places: tuple[np.ndarray, np.ndarray], draw: tuple[int, int, int]
    ) -> None:
        """Overwrites their rows of the actions. `places` are the view's segments and rows."""
        net, (seated, acting, episodes, state) = self._net, self._seats
        players = np.where(acting[places], seated[places], 0)
        # A draw is a hash of the row's number, so every row is sampled for.
        outputs = np.zeros((len(players), net.outputs), np.float32)
        actions, log_probs = np.empty_like(view.actions), np.empty(len(players), np.float32)
        for player in np.unique(players[players > 0]).tolist():
            weights, policy = self._policy(player)
            own = np.flatnonzero(players == player)
            at = places[0][own], places[1][own]
            remembered = state[at] * (episodes[at] == OPEN)[:, None]
            given = (
                torch.from_numpy(each).to(self._device) for each in (view.rows.obs[own], remembered)
            )
            outputs[own], _, state[at] = (each.cpu().numpy() for each in policy(*given))
            log_std = weights.get("log_std", log_probs[:0])
            packing_of(net).core.sample(
                outputs, log_std, view.rows.masks, *draw, self._noise, actions, log_probs
            )
            chosen = actions[own]
            view.actions[own] = (
                np.nan_to_num(net.in_env_units(chosen)) if net.has_numbers else chosen
            )
