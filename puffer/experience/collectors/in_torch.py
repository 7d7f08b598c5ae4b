"""The stepped collector for a user's module, or a device other than the CPU."""

import numpy as np
import torch

from puffer.envs.batch import EnvBatch
from puffer.experience.collectors.base import CollectorState
from puffer.experience.collectors.stepped import BufferView, SteppedCollector
from puffer.experience.rollout import Rollout
from puffer.policy.module import build_policy
from puffer.policy.torch_setup import denormals_flushed
from puffer.policy.weights import Weights


class TorchCollector(SteppedCollector):
    """C still records each step, and samples."""

    def __init__(
        self, batch: EnvBatch, carried: CollectorState, buffer: int, device: torch.device
    ) -> None:
        super().__init__(batch, carried, buffer)
        self._device = device
        self._policy = build_policy(self.shape.architecture).to(device)
        self._opponents = carried.opponents and carried.opponents.in_torch(self.blocks, device)
        self._log_std = np.zeros(0, np.float32)
        self._states: dict[int, torch.Tensor] = {}  # by buffer: [agents, state_size]

    def load(self, weights: Weights) -> None:
        self._policy.load(weights)
        self._log_std = weights.get("log_std", self._log_std)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def begin(self, rollout: Rollout) -> None:
        super().begin(rollout)
        state = self.carried.state[self.blocks]
        self._states = {n: self._tensor(state[view.places]) for n, view in self._views.items()}

    @torch.no_grad()
    def _after_turn(self, rollout: Rollout, view: BufferView, step: int) -> None:
        if step:
            self._close_episodes(rollout, view, step - 1)
        latest, (segments, rows) = view.rows, view.places
        at = segments, step, rows
        with denormals_flushed():
            outputs, values, state = self._policy(
                self._tensor(latest.obs),
                self._states[view.buffer],
                self._tensor(rollout.active[at]),
            )
        answer = torch.cat([outputs, values[:, None]], 1).cpu().numpy()  # one wait for the device
        rollout.values[at] = answer[:, -1]
        if step == self.shape.horizon:
            self.carried.state[self.blocks][view.places] = self._states[view.buffer].cpu().numpy()
            return
        if rollout.last_state.size:
            acts, before = rollout.active[at], self._states[view.buffer].cpu().numpy()
            rollout.last_state[segments[acts], rows[acts]] = before[acts]
        self._states[view.buffer], log_probs = state, np.empty(len(rows), np.float32)
        self.shape.packing.core.sample(
            np.ascontiguousarray(answer[:, :-1]),
            self._log_std,
            latest.masks,
            *self._draw(view, step),
            view.actions,
            log_probs,
        )
        rollout.actions[at], rollout.log_probs[at] = view.actions, log_probs
        if self.envs.spaces.has_numbers:  # the learner finds a NaN, and says where it came from
            view.actions[:] = np.nan_to_num(self.shape.architecture.in_env_units(view.actions))
        if self._opponents:
            self._opponents.decide(view, view.places, self._draw(view, step)[:3])

    def _close_episodes(self, rollout: Rollout, view: BufferView, step: int) -> None:
        latest, state = view.rows, self._states[view.buffer]
        if len(cut := np.flatnonzero(latest.truncated)):
            segments, rows = (each[cut] for each in view.places)
            _, values, _ = self._policy(
                self._tensor(latest.final_obs[cut]), state[self._tensor(cut)]
            )
            rollout.final_values[segments, step, rows] = values.cpu().numpy()
        if self.shape.state_size:
            ended = self._tensor(latest.terminated | latest.truncated)
            self._states[view.buffer] = state.masked_fill(ended[:, None], 0)
