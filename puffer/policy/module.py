"""A policy as a torch module."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.files import check_shapes
from puffer.policy.layers import graph_of, leading_to
from puffer.policy.recurrent import Timeline
from puffer.policy.trunk import Trunk
from puffer.policy.weights import Weights
from puffer.system.imports import import_object

MASKED_LOGIT = -1e9  # as in the C kernels


class Policy(nn.Module):
    """Takes raw observations, and applies the scaling that it was trained with.

    `puffer.load_policy` gives one, so its methods are public. What only the trainer and the exports
    need is in the functions below.
    """

    obs_offset: Tensor
    obs_scale: Tensor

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
        self, obs: Tensor, state: Tensor | None = None, active: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gives logits or means [rows, outputs], values [rows] and the next state.

        Pass the state back in, zeroed in rows whose episode ended. Rows that are not `active` keep
        theirs.
        """
        obs = torch.as_tensor(obs)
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
    ) -> tuple[Tensor, Tensor]:
        """Gives actions in the env's own units, and the next state.

        It takes one observation or a batch, as arrays or tensors. The state always has rows.
        """
        net = self.architecture
        outputs, allowed, state, is_one = _outputs_for(self, obs, state, mask)
        actions = choose_actions(self, outputs, allowed, greedy)
        if net.action_shape:
            actions = actions.unflatten(1, net.action_shape)
        elif not net.continuous:
            actions = actions.squeeze(1)
        return actions[0] if is_one else actions, state

    @torch.no_grad()
    def probabilities(
        self, obs: object, state: Tensor | None = None, mask: object = None
    ) -> Tensor:
        """Of each choice, with an action's dimensions side by side. It takes what `act` does."""
        if self.architecture.continuous:
            raise BadInput("a box of actions has no choices: the policy itself gives their means")
        outputs, allowed, _, is_one = _outputs_for(self, obs, state, mask)
        logits = outputs if allowed is None else outputs.masked_fill(~allowed, MASKED_LOGIT)
        chances = torch.cat(
            [x.softmax(1) for x in logits.split(self.architecture.action_sizes, 1)], 1
        )
        return chances[0] if is_one else chances

    def load(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def weights(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}


def _outputs_for(
    policy: Policy, obs: object, state: Tensor | None, mask: object
) -> tuple[Tensor, Tensor | None, Tensor, bool]:
    """Checks what a user gave. Also gives the mask, the next state, and whether it was one row."""
    net = policy.architecture
    if isinstance(obs, Mapping):
        raise BadInput("flatten a dict observation first, with gymnasium.spaces.flatten")
    given = obs if isinstance(obs, Tensor) else torch.tensor(np.asarray(obs).copy())
    shapes = net.obs_shape, (net.obs_size,)
    is_one = given.shape in shapes or (given.ndim == 0 and net.obs_size == 1)
    if not (is_one or given.shape[1:] in shapes or (given.ndim == net.obs_size == 1)):
        raise BadInput(
            f"an observation must have shape {net.obs_shape}, alone or in a batch, not "
            f"{tuple(given.shape)} (flatten any space but a box with gymnasium.spaces.flatten)"
        )
    if net.masked and mask is None:
        raise BadInput("this policy was trained with an action mask: give the env's as mask=")
    outputs, _, state = policy(given.reshape(-1, net.obs_size), state)
    if mask is None:
        return outputs, None, state, is_one
    allowed = torch.as_tensor(mask, device=outputs.device).bool()
    if allowed.shape not in (outputs.shape, outputs.shape[1:], (1, net.outputs)):
        raise BadInput(f"mask must have shape {tuple(outputs.shape)}, not {tuple(allowed.shape)}")
    return outputs, allowed, state, is_one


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
    name = architecture.network
    kind = import_object(name, "policy.network")
    try:
        trunk = kind(architecture.obs_shape, architecture.hidden_size, architecture.num_layers)
        inputs = [torch.zeros(2, *architecture.obs_shape)]
        if state_size := getattr(trunk, "state_size", 0):
            inputs.append(torch.zeros(2, state_size))
        with torch.no_grad():
            result = trunk.eval()(*inputs)
        _, features = (result[0] if state_size else result).shape
    except Exception as error:
        raise BadInput(
            f"policy.network {name} must be an nn.Module built from (obs_shape, hidden_size, "
            f"num_layers) that maps [rows, *obs_shape] to [rows, features]: {error!r}"
        ) from error
    return trunk, features
