"""A policy as a torch module."""

import torch
from torch import Tensor, nn

from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.trunks import BUILT_IN
from puffer.policy.weights import Weights
from puffer.system.imports import import_object

MASKED_LOGIT = -1e9  # as in the C kernels


class Policy(nn.Module):
    """Takes raw observations, and applies the scaling that it was trained with."""

    obs_offset: Tensor
    obs_scale: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("obs_offset", torch.zeros(architecture.obs_size))
        self.register_buffer("obs_scale", torch.ones(architecture.obs_size))
        self.trunk, features = _build_trunk(architecture)
        self.state_size: int = getattr(self.trunk, "state_size", 0)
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
        if state is None:
            state = self.obs_scale.new_zeros(len(obs), self.state_size)
        scaled = (obs.reshape(len(obs), -1).to(self.obs_scale) - self.obs_offset) * self.obs_scale
        if active is not None:
            scaled = torch.where(active[:, None], scaled, 0)
        if clip := self.architecture.obs_clip:
            scaled = scaled.clamp(-clip, clip)
        scaled = scaled.reshape(len(obs), *self.architecture.obs_shape)
        if self.state_size:
            state = state.to(scaled)
            features, following = self.trunk(scaled, state)
            state = following if active is None else torch.where(active[:, None], following, state)
        else:
            features = self.trunk(scaled)
        return self.actor(features), self.critic(features)[:, 0], state

    @torch.no_grad()
    def act(
        self,
        obs: object,
        state: Tensor | None = None,
        mask: object = None,
        greedy: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Gives actions that `VecEnv.step` takes, and the next state. Arrays serve as tensors."""
        outputs, _, state = self(torch.as_tensor(obs), state)
        if self.architecture.continuous:
            return outputs if greedy else torch.normal(outputs, self.log_std.exp()), state
        if mask is not None:
            allowed = torch.as_tensor(mask, dtype=torch.bool, device=outputs.device)
            outputs = outputs.masked_fill(~allowed, MASKED_LOGIT)
        actions = [
            logits.argmax(1) if greedy else logits.softmax(1).multinomial(1)[:, 0]
            for logits in outputs.split(self.architecture.action_sizes, 1)
        ]
        return torch.stack(actions, 1).squeeze(1), state

    def load(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def weights(self) -> Weights:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}


def build_policy(architecture: Architecture, seed: int = 0) -> Policy:
    """Leaves torch's global random stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Policy(architecture)


def _build_trunk(architecture: Architecture) -> tuple[nn.Module, int]:
    """Gives the number of features too."""
    name = architecture.network
    kind = BUILT_IN.get(name) or import_object(name, "policy.network")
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
