"""A policy as a torch module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.files import check_shapes
from puffer.policy.given import read_mask, read_observation
from puffer.policy.layers import graph_of, leading_to
from puffer.policy.own_network import build_own
from puffer.policy.recurrent import Timeline
from puffer.policy.trunk import Trunk
from puffer.policy.weights import Weights

MASKED_LOGIT = -1e9  # as in the C kernels


class Policy(nn.Module):
    """Takes raw observations, and applies the scaling that it was trained with.

    `puffer.load_policy` gives one, so its methods are public. What only the trainer and the exports
    need is in the functions below.
    """

    obs_offset: Tensor
    obs_scale: Tensor
    reward_scale: float | None = None  # as its file records

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("obs_offset", torch.zeros(architecture.obs_size))
        self.register_buffer("obs_scale", torch.ones(architecture.obs_size))
        self.trunk, features = _build_trunk(architecture, "actor")
        self.critic_trunk = None
        if architecture.separate_critic:
            self.critic_trunk, _ = _build_trunk(architecture, "critic")
        self.state_size: int = getattr(self.trunk, "state_size", 0) * architecture.towers
        self.actor = nn.Linear(features, architecture.outputs)
        self.critic = nn.Linear(features, 1)
        if architecture.continuous:
            self.log_std = nn.Parameter(torch.zeros(architecture.outputs))
        self.eval()  # PPO's ratio needs the same function in collecting and in learning
        for module in self.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                module.train().dropout = 0.0

    def forward(
        self, obs: Any, state: Tensor | None = None, active: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gives logits or means [rows, outputs], values [rows] and the next state.

        Pass the state back in, zeroed in rows whose episode ended. Rows that are not `active` keep
        theirs.
        """
        if not isinstance(obs, Tensor):
            obs = read_observation(self.architecture, obs).rows
        if state is None:
            state = self.obs_scale.new_zeros(len(obs), self.state_size)
        outputs, values, following = _through_towers(self, _scaled(self, obs, active), state)
        if self.state_size and active is not None:
            following = torch.where(active[:, None], following, state)
        return outputs, values, following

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
        """
        net = self.architecture
        given = read_observation(net, obs, agent)
        allowed = read_mask(net, given, obs, mask)
        outputs, _, state = self(given.rows, state)
        actions = choose_actions(self, outputs, _beside(allowed, outputs), greedy)
        in_numpy, view = given.is_one and not isinstance(obs, Tensor), given.view
        if view and (in_numpy or view.action[0].path or len(net.views) > 1):
            rows = actions.cpu().numpy() - np.array(net.action_starts or 0)
            if in_numpy:
                return view.each_action(rows)[0], state
            which = 0 if given.is_one else ...
            return view.action_batch(rows, lambda each: torch.tensor(each)[which]), state
        if net.action_shape:
            actions = actions.unflatten(1, net.action_shape)
        elif not net.continuous:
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
        if net.continuous:
            raise BadInput("a box of actions has no choices: the policy itself gives their means")
        given = read_observation(net, obs, agent)
        logits = self(given.rows, state)[0]
        if (allowed := _beside(read_mask(net, given, obs, mask), logits)) is not None:
            logits = logits.masked_fill(~allowed, MASKED_LOGIT)
        chances = torch.cat([each.softmax(1) for each in logits.split(net.action_sizes, 1)], 1)
        return chances[0] if given.is_one else chances

    @torch.no_grad()
    def value(self, obs: object, state: Tensor | None = None, agent: object = None) -> Tensor:
        """The discounted return that the critic expects, in the units of the env's rewards."""
        if not self.reward_scale:
            raise BadInput(
                "this file does not record how its rewards were scaled: resume its run, which "
                "writes it again, or take the scaled values from policy(obs)"
            )
        given = read_observation(self.architecture, obs, agent)
        values: Tensor = self(given.rows, state)[1] / self.reward_scale
        return values[0] if given.is_one else values

    def load(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def weights(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}


def _beside(mask: Tensor | None, outputs: Tensor) -> Tensor | None:
    return None if mask is None else mask.to(outputs.device)


def unroll(
    policy: Policy, obs: Tensor, state: Tensor | None, active: Tensor, ended: Tensor
) -> tuple[Tensor, Tensor]:
    """From sequences [steps, rows, ...] to outputs and values [steps * rows, ...]."""
    if state is None:
        return policy.forward(obs.flatten(0, 1), None, active.flatten())[:2]
    if policy.architecture.is_built_in:
        inputs = _scaled(policy, obs.flatten(0, 1), active.flatten())
        return _through_towers(policy, inputs, state, Timeline.of(active, ended))[:2]
    outputs, values = [], []
    for step in range(len(obs)):
        output, value, state = policy.forward(obs[step], state, active[step])
        state = state.masked_fill(ended[step, :, None], 0)
        outputs.append(output)
        values.append(value)
    return torch.cat(outputs), torch.cat(values)


def actor_outputs(policy: Policy, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """As `forward`, without the critic and its part of the state."""
    inputs = _for_actor(policy.architecture, _scaled(policy, obs, None))
    features, state = _run(policy.trunk, inputs, state)
    return policy.actor(features), state


def choose_actions(policy: Policy, outputs: Tensor, allowed: Tensor | None, greedy: bool) -> Tensor:
    """Gives [rows, dims], in the env's own units."""
    net = policy.architecture
    if net.continuous:
        own = outputs if greedy else torch.normal(outputs, policy.log_std.exp())
        centre, radius = outputs.new_tensor(net.action_units.T.tolist())
        box: Tensor = centre + radius * own
        if net.action_low:
            box = box.clamp(box.new_tensor(net.action_low), box.new_tensor(net.action_high))
        return box
    if allowed is not None:
        outputs = outputs.masked_fill(~allowed, MASKED_LOGIT)
    actions = [
        logits.argmax(1) if greedy else logits.softmax(1).multinomial(1)[:, 0]
        for logits in outputs.split(net.action_sizes, 1)
    ]
    chosen = torch.stack(actions, 1)
    return chosen + chosen.new_tensor(net.action_starts or 0)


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


def _scaled(policy: Policy, obs: Tensor, active: Tensor | None) -> Tensor:
    """Ids stay as they are. Inactive rows become blank."""
    net, scaled = policy.architecture, obs.reshape(obs.shape[0], -1).to(policy.obs_scale)
    if net.encoder != "embedding":
        scaled = (scaled - policy.obs_offset) * policy.obs_scale
        scaled = scaled.clamp(-net.obs_clip, net.obs_clip) if net.obs_clip else scaled
    if active is not None:
        scaled = torch.where(active[:, None], scaled, net.first_id)
    return scaled.reshape(obs.shape[0], *net.obs_shape)


def _for_actor(net: Architecture, inputs: Tensor) -> Tensor:
    if not (hidden := net.critic_only_inputs):
        return inputs
    return nn.functional.pad(inputs.flatten(1)[:, :-hidden], (0, hidden)).reshape(inputs.shape)


def _through_towers(
    policy: Policy, inputs: Tensor, state: Tensor, *timeline: Timeline
) -> tuple[Tensor, Tensor, Tensor]:
    net = policy.architecture
    states = state.to(inputs).tensor_split(net.towers, 1)
    features, following = _run(policy.trunk, _for_actor(net, inputs), states[0], *timeline)
    outputs = policy.actor(features)
    if policy.critic_trunk is not None:
        features, critics = _run(policy.critic_trunk, inputs, states[1], *timeline)
        following = torch.cat([following, critics], 1)
    return outputs, policy.critic(features)[:, 0], following


def _run(
    trunk: nn.Module, inputs: Tensor, state: Tensor, *timeline: Timeline
) -> tuple[Tensor, Tensor]:
    features, state = trunk(inputs, state, *timeline) if state.shape[1] else (trunk(inputs), state)
    return features, state


def _build_trunk(architecture: Architecture, output: str) -> tuple[nn.Module, int]:
    """Gives the number of features too."""
    if architecture.is_built_in:
        layers = leading_to(graph_of(architecture), output)
        return Trunk(architecture, layers), layers[-1].inputs[0]
    net = architecture
    return build_own(net.network, net.obs_shape, net.hidden_size, net.num_layers)
