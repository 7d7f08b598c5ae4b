"""A policy as a torch module."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from puffer.envs.vector.interface import CHOICE
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.distribution import Distribution
from puffer.policy.files import Origin, check_shapes, value_scale
from puffer.policy.given import Given, read_mask, read_observation
from puffer.policy.layers import graph_of, leading_to
from puffer.policy.own_network import build_own, own_inputs
from puffer.policy.recurrent import Timeline
from puffer.policy.trunk import Picked, Trunk, with_picks
from puffer.policy.weights import Weights

Heads = dict[str, Tensor]  # each one's outputs, [rows, size]; and the actor's features


class ByName(dict[str, Any]):
    """For a user, who may not know the names."""

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{name!r} is not among {', '.join(self)}")


class _Inputs(NamedTuple):
    """Each is [rows, obs_size]."""

    raw: Tensor
    scaled: Tensor


class Policy(nn.Module):
    """Takes raw observations, and applies the scaling that it was trained with.

    `puffer.load_policy` gives one, so its methods are public. What only the trainer and the exports
    need is in the functions below.
    """

    actor: nn.Linear  # each head and each tower is an attribute, under its name
    obs_offset: Tensor
    obs_scale: Tensor
    origin: Origin | None = None  # as its file records

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("obs_offset", torch.zeros(architecture.obs_size))
        self.register_buffer("obs_scale", torch.ones(architecture.obs_size))
        self.state_size = 0
        for name, heads in architecture.towers.items():
            trunk, features = _build_trunk(architecture, heads[0].name)
            self.add_module(name, trunk)
            self.state_size += getattr(trunk, "state_size", 0)
        for head in (each for each in architecture.heads if each.rows):
            self.add_module(head.name, nn.Linear(features, head.rows))
        boxes = architecture.log_stds
        self.log_std = nn.Parameter(torch.zeros(boxes)) if boxes else None
        self.eval()  # PPO's ratio needs the same function in collecting and in learning
        for module in self.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                module.train().dropout = 0.0

    def forward(
        self, obs: Any, state: Tensor | None = None, active: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the actor's outputs [rows, outputs], values [rows] and the next state.

        Pass the state back in, zeroed in rows whose episode ended. Rows that are not `active` keep
        theirs.
        """
        heads, state = run_heads(self, *self._given(obs, state), active)
        return heads["actor"], heads["critic"].squeeze(1), state

    def outputs(self, obs: Any, state: Tensor | None = None) -> Heads:
        """By name: `actor` and `critic`, as `forward` gives them; the `features` that the actor
        reads; and any more that a network of your own returns."""
        return as_shown(run_heads(self, *self._given(obs, state))[0])

    def _given(self, obs: Any, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if not isinstance(obs, Tensor):
            obs = _tensor_of(read_observation(self.architecture, obs))
        if state is not None and self.architecture.hold_size:
            state = state[:, : self.state_size]  # it may come from `act`
        return obs, state

    @torch.no_grad()
    def act(
        self,
        obs: object,
        state: Tensor | None = None,
        mask: object = None,
        greedy: bool = False,
        agent: object = None,
    ) -> tuple[Any, Tensor]:
        """Takes what the env gives. Gives what the env takes, and the next state.

        One observation gets one action, in numpy unless it was a tensor. A batch gets tensors. The
        state always has rows. Where an env's agents have unlike spaces, `agent` says whose it is.
        With policy.action_repeat, the state also carries the action that is held.
        """
        net = self.architecture
        given = read_observation(net, obs, agent)
        allowed = _on_device_of(read_mask(net, given, obs, mask), self.obs_scale)
        outputs, _, memory = self(_tensor_of(given), state)
        chosen = Distribution(net, outputs, self.log_std, allowed).choose(greedy)
        actions, state = holding(net, chosen, memory, state, allowed)
        in_numpy, view = given.is_one and not isinstance(obs, Tensor), given.view
        if view and (in_numpy or view.action[0].path or len(net.views) > 1):
            rows = actions.cpu().numpy() - np.array(net.action_starts or 0)
            if net.action_low:  # a float64 bound may lie just within its nearest float32
                rows = rows.clip(net.action_low, net.action_high)
            if in_numpy:
                return view.each_action(rows)[0], state
            which = 0 if given.is_one else ...
            return view.action_batch(rows, lambda each: torch.tensor(each)[which]), state
        if net.action_shape:
            actions = actions.unflatten(1, net.action_shape)
        elif not net.has_numbers:
            actions = actions.squeeze(1)
        if in_numpy:
            return actions.cpu().numpy()[0], state
        return actions[0] if given.is_one else actions, state

    @torch.no_grad()
    def probabilities(
        self, obs: object, state: Tensor | None = None, mask: object = None, agent: object = None
    ) -> Tensor:
        """Of each choice, with an action's dimensions side by side. It takes what `act` does."""
        net = self.architecture
        if not net.choice_sizes:
            raise BadInput("a box of actions has no choices: the policy itself gives their means")
        given = read_observation(net, obs, agent)
        outputs = self(_tensor_of(given), state)[0]
        allowed = _on_device_of(read_mask(net, given, obs, mask), outputs)
        chances = Distribution(net, outputs, self.log_std, allowed).probabilities()
        return chances[0] if given.is_one else chances

    @torch.no_grad()
    def value(self, obs: object, state: Tensor | None = None, agent: object = None) -> Tensor:
        """The discounted return that the critic expects, in the units of the env's rewards."""
        scale = value_scale(self.architecture, self.origin)
        given = read_observation(self.architecture, obs, agent)
        values: Tensor = self(_tensor_of(given), state)[1] / scale
        return values[0] if given.is_one else values

    def load(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def weights(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}


def _tensor_of(given: Given) -> Tensor:
    return given.rows if isinstance(given.rows, Tensor) else torch.tensor(given.rows.copy())


def _on_device_of(mask: np.ndarray | None, outputs: Tensor) -> Tensor | None:
    return None if mask is None else torch.tensor(mask, device=outputs.device)


def run_heads(
    policy: Policy, obs: Tensor, state: Tensor | None = None, active: Tensor | None = None
) -> tuple[Heads, Tensor]:
    """As `forward`, for a network with any heads."""
    if state is None:
        state = policy.obs_scale.new_zeros(len(obs), policy.state_size)
    heads, following = _through_towers(policy, _scaled(policy, obs, active), state)
    if policy.state_size and active is not None:
        following = torch.where(active[:, None], following, state)
    return heads, following


def as_shown(heads: Heads) -> Heads:
    """To a user, for whom a value is a number."""
    return ByName(heads, critic=heads["critic"].squeeze(1))


def scaled_obs(policy: Policy, obs: Tensor) -> Tensor:
    return _scaled(policy, obs, None).scaled


def unroll(policy: Policy, obs: Tensor, state: Tensor, active: Tensor, ended: Tensor) -> Heads:
    """From sequences [steps, rows, ...] to heads [steps * rows, size]."""
    if policy.architecture.is_built_in:
        inputs = _scaled(policy, obs.flatten(0, 1), active.flatten())
        return _through_towers(policy, inputs, state, Timeline.of(active, ended))[0]
    steps = []
    for step in range(len(obs)):
        heads, state = run_heads(policy, obs[step], state, active[step])
        state = state.masked_fill(ended[step, :, None], 0)
        steps.append(heads)
    return {name: torch.cat([each[name] for each in steps]) for name in steps[0]}


def actor_outputs(policy: Policy, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """As `forward`, without a critic's own tower and its part of the state."""
    heads, state = _through_tower(policy, "trunk", _scaled(policy, obs, None), state)
    return heads["actor"], state


def holding(
    net: Architecture, chosen: Tensor, memory: Tensor, before: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Gives the actions and the next state, from those of a new decision. A state is the network's
    memory, the steps for which an action is still held, and that action. See collect/holds.h."""
    if not net.hold_size:
        return chosen, memory
    own, size = chosen.to(memory), memory.shape[1]
    decided = torch.cat(
        [memory, torch.full_like(own[:, :1], net.settings.action_repeat - 1), own], 1
    )
    if before is None or before.shape[1] == size:
        return chosen, decided
    earlier, left, held = (
        before.to(memory)[:, at] for at in (slice(size), [size], slice(size + 1, None))
    )
    holds = left > 0
    if mask is not None:
        firsts = np.cumsum([0, *net.choice_sizes[:-1]]).tolist()
        choices = (held - held.new_tensor(net.action_starts or 0))[:, net.dims_of(CHOICE)]
        flags = (choices * holds + held.new_tensor(firsts)).long()
        holds = holds & (mask.to(held).gather(1, flags).amin(1, keepdim=True) > 0)
    kept = torch.cat([earlier, left - 1, held], 1)
    return torch.where(holds, held.to(chosen), chosen), torch.where(holds, kept, decided)


def build_policy(architecture: Architecture, seed: int = 0) -> Policy:
    """Leaves torch's global random stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Policy(architecture)


def loaded_policy(architecture: Architecture, weights: Weights) -> Policy:
    policy = build_policy(architecture)
    check_shapes(weights, policy.weights(), "the file")
    policy.load(weights)
    return policy


def _numbers(net: Architecture, obs: Tensor) -> Tensor:
    """As Interface.as_numbers, of rows that may be numbers already."""
    rows = obs.reshape(obs.shape[0], -1)
    if not (net.is_mixed and rows.shape[1] == net.obs_bytes):
        return rows
    parts = (rows[:, at].view(getattr(torch, part.dtype)) for part, _, at in net.placed)
    return torch.cat([each.float() for each in parts], 1)


def _scaled(policy: Policy, obs: Tensor, active: Tensor | None) -> _Inputs:
    """Inactive rows become blank, and a set's empty slots stay so."""
    net = policy.architecture
    raw = _numbers(net, obs).to(scale := policy.obs_scale)
    scaled = (raw - policy.obs_offset) * scale
    if net.obs_clip and (net.is_built_in or all(each.normalized for each in net.encoders)):
        scaled = scaled.clamp(-net.obs_clip, net.obs_clip)
    elif clip := net.obs_clip:  # a user's network may read its other parts as ids
        parts = ((scaled[:, placed.elements], each.normalized) for placed, each in net.encoded())
        scaled = torch.cat([x.clamp(-clip, clip) if clips else x for x, clips in parts], 1)
    if not net.is_built_in and any(each.kind == "set" for each in net.encoders):
        held = [_held(raw[:, x.elements], x.part.shape, y.kind) for x, y in net.encoded()]
        scaled = scaled.where(torch.cat(held, 1), 0)
    return _Inputs(raw, scaled if active is None else scaled.where(active.unsqueeze(1), 0))


def _held(raw: Tensor, shape: tuple[int, ...], encoder: str) -> Tensor:
    if encoder != "set":
        return torch.ones_like(raw).bool()
    sizes = raw.reshape(-1, *shape).abs().sum(2, keepdim=True)
    return sizes.expand(-1, *shape).flatten(1) != 0


def _for_actor(net: Architecture, inputs: _Inputs) -> _Inputs:
    """A built-in network takes only its own elements."""
    if net.is_built_in or not (hidden := net.settings.critic_only_inputs):
        return inputs
    return inputs._replace(scaled=nn.functional.pad(inputs.scaled[:, :-hidden], (0, hidden)))


def _through_towers(
    policy: Policy, inputs: _Inputs, state: Tensor, *timeline: Timeline
) -> tuple[Heads, Tensor]:
    towers, heads, states = policy.architecture.towers, Heads(), []
    for name, own in zip(towers, state.to(inputs.scaled).tensor_split(len(towers), 1), strict=True):
        found, own = _through_tower(policy, name, inputs, own, *timeline)
        heads |= found
        states.append(own)
    return heads, torch.cat(states, 1) if states[1:] else states[0]


def _through_tower(
    policy: Policy, name: str, inputs: _Inputs, state: Tensor, *timeline: Timeline
) -> tuple[Heads, Tensor]:
    net, trunk, picked = policy.architecture, getattr(policy, name), Picked()
    inputs = _for_actor(net, inputs) if name == "trunk" else inputs
    if net.is_built_in:
        features, state, picked = trunk(*inputs, state, *timeline)
    elif state.shape[1]:
        features, state = trunk(own_inputs(net, trunk, inputs.scaled), state)
    else:
        features = trunk(own_inputs(net, trunk, inputs.scaled))
    named = features if isinstance(features, dict) else {"features": features}
    last = named["features"]
    heads = {
        x.name: getattr(policy, x.name)(last) if x.rows else last[:, :0] for x in net.towers[name]
    }
    if picked:
        head = net.towers[name][0]
        heads[head.name] = with_picks(heads[head.name], picked, head.first)
    return heads | named if "actor" in heads else heads, state


def _build_trunk(architecture: Architecture, head: str) -> tuple[nn.Module, int]:
    """Gives the number of features too."""
    if not architecture.is_built_in:
        return build_own(architecture, architecture.settings)
    layers = leading_to(graph_of(architecture), head)
    return Trunk(layers), layers[-1].inputs[0]
