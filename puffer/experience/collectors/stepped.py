"""The stepped collector: a torch policy runs on one buffer while workers step the others."""

from dataclasses import dataclass

import numpy as np
import torch

from puffer._core.bindings import ALL_BUFFERS, mark_progress
from puffer.experience.collectors.base import Carry, Collector
from puffer.experience.env_batch import EnvBatch
from puffer.experience.rollout import Rollout
from puffer.policy.module import build_policy
from puffer.policy.packing import packing_of
from puffer.policy.torch_setup import denormals_flushed
from puffer.policy.weights import Weights
from puffer.vector.layout import Rows


@dataclass
class _Lane:
    """One buffer, and where its agents lie in the rollout."""

    buffer: int
    blocks: slice
    first_row: int
    view: Rows
    segments: np.ndarray  # [agents]
    rows: np.ndarray  # [agents]
    state: torch.Tensor  # [agents, state_size], during a rollout


class SteppedCollector(Collector):
    def __init__(self, batch: EnvBatch, carry: Carry, buffer: int, device: torch.device) -> None:
        super().__init__(batch, carry, buffer)
        self._device = device
        self._policy = build_policy(self.shape.architecture).to(device)
        self._sampler = packing_of(self.shape.architecture).core
        self._log_std = np.zeros(0, np.float32)
        buffers = range(self.envs.layout.buffers) if buffer == ALL_BUFFERS else [buffer]
        self._lanes = [self._lane(each) for each in buffers]

    def _lane(self, buffer: int) -> _Lane:
        layout = self.envs.layout
        blocks, rows = layout.blocks_of(buffer), layout.rows_of(buffer)
        segments, within = np.nonzero(np.arange(self.shape.rows) < layout.block_rows[blocks, None])
        segments += blocks.start - self.blocks.start
        view = self.envs.rows.select(rows)
        return _Lane(buffer, blocks, rows.start, view, segments, within, torch.empty(0))

    def _load(self, weights: Weights) -> None:
        self._policy.load(weights)
        self._log_std = weights.get("log_std", self._log_std)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    @torch.no_grad()
    def _fill(self, rollout: Rollout) -> None:
        carried = rollout.initial_state[:] = self.carry.state[self.blocks]
        for lane in self._lanes:
            lane.state = self._tensor(carried[lane.segments, lane.rows])
        for step in range(self.shape.horizon + 1):
            for lane in self._lanes:
                mark_progress()
                if step:
                    self.envs.recv(lane.buffer)
                    self._record_outcome(rollout, lane, step - 1)
                self._decide(rollout, lane, step)
        for lane in self._lanes:
            carried[lane.segments, lane.rows] = lane.state.cpu().numpy()

    def _decide(self, rollout: Rollout, lane: _Lane, step: int) -> None:
        """Past the last step there is only the value to give."""
        at, view = (lane.segments, step, lane.rows), lane.view
        agents = len(lane.rows)
        rollout.obs[at], rollout.masks[at] = view.obs.reshape(agents, -1), view.masks
        rollout.active[at] = view.active
        with denormals_flushed():
            outputs, values, state = self._policy(
                self._tensor(view.obs), lane.state, self._tensor(view.active)
            )
        rollout.values[at] = values.cpu().numpy()
        if step == self.shape.horizon:
            return
        lane.state = state
        actions = np.empty((agents, rollout.actions.shape[-1]), rollout.actions.dtype)
        log_probs = np.empty(agents, np.float32)
        self._sampler.sample(
            outputs.cpu().numpy(),
            self._log_std,
            view.masks,
            self.carry.seed,
            int(self.carry.steps[lane.blocks.start]) + step,
            self.carry.first_agent + lane.first_row,
            actions,
            log_probs,
        )
        rollout.actions[at], rollout.log_probs[at] = actions, log_probs
        if self.dealer and (step == 0 or self.dealer.hands.any_short(lane.blocks)):
            self.dealer.refill(lane.blocks)
        # The learner finds a NaN, and says where it came from.
        self.envs.send(
            lane.buffer, np.nan_to_num(actions) if self.envs.spaces.continuous else actions
        )

    def _record_outcome(self, rollout: Rollout, lane: _Lane, step: int) -> None:
        at, view = (lane.segments, step, lane.rows), lane.view
        rollout.rewards[at] = view.rewards
        rollout.terminated[at], rollout.truncated[at] = view.terminated, view.truncated
        if len(cut := np.flatnonzero(view.truncated)):
            segments, rows = lane.segments[cut], lane.rows[cut]
            final_obs = view.final_obs[cut].reshape(len(cut), -1)
            rollout.final_obs[segments, step // self.shape.final_period, rows] = final_obs
            _, values, _ = self._policy(self._tensor(final_obs), lane.state[self._tensor(cut)])
            rollout.final_values[segments, step, rows] = values.cpu().numpy()
        if self.shape.state_size:
            ended = self._tensor(view.terminated | view.truncated)
            lane.state = lane.state.masked_fill(ended[:, None], 0)
