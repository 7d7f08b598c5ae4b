"""The stepped collector for a user's module, or a device other than the CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from puffer.experience.collector import CollectorState
from puffer.experience.rollout import Rollout
from puffer.experience.stepped import BufferView, SteppedCollector
from puffer.policy.cuda_graphs import CudaGraphs
from puffer.policy.module import build_policy
from puffer.policy.placement import denormals_flushed
from puffer.policy.weights import Weights


class TorchCollector(SteppedCollector):
    """C still records each step, and samples."""

    def __init__(self, carried: CollectorState, buffer: int, device: torch.device) -> None:
        super().__init__(carried, buffer)
        self._device = device
        self._policy = build_policy(self.shape.architecture).to(device)
        self._opponents = carried.opponents and carried.opponents.in_torch(self.blocks, device)
        self._hides_rows = bool(self._opponents or carried.holds.size)  # C must, before torch acts
        self._log_std = np.zeros(0, np.float32)
        self._states: dict[int, Tensor] = {}  # by buffer: [agents, state_size], after its last step
        # By buffer: the steps, agents, final observations and states of its truncated rows.
        self._cut: dict[int, list[tuple[np.ndarray, np.ndarray, np.ndarray, Tensor]]] = {}
        self._graphs = CudaGraphs("acting", device, carried.batch.config.train.cuda_graphs)
        self._changed = [*self._policy.buffers()]
        self._graphs.pin(self.envs.rows.obs)
        if self._graphs.in_use:  # it may collect on another thread, so it captures now
            self._take_up_state()
            for view in self._views.values():
                self._launch(view, 0, np.ones(len(view.actions), bool))

    def load(self, weights: Weights) -> None:
        self._policy.load(weights)
        self._log_std = weights.get("log_std", self._log_std)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def begin(self, rollout: Rollout, noise: int) -> None:
        super().begin(rollout, noise)
        self._take_up_state()
        self._cut = {buffer: [] for buffer in self._views}

    def _take_up_state(self) -> None:
        state = self.carried.state[self.blocks]
        self._states = {n: self._tensor(state[view.places]) for n, view in self._views.items()}

    def take_turn(self, rollout: Rollout, buffer: int, step: int) -> np.ndarray:
        if not self._hides_rows:
            self._launch(self._views[buffer], step, self._views[buffer].rows.active)
        return super().take_turn(rollout, buffer, step)

    @torch.no_grad()
    @denormals_flushed()
    def _launch(self, view: BufferView, step: int, acts: np.ndarray) -> None:
        """Does not wait for the device, which works while C records the step."""
        latest, state, recurs = view.rows, self._states[view.buffer], self.shape.state_size
        if step and len(cut := np.flatnonzero(latest.truncated)):
            last = state[self._tensor(cut)] if recurs else state[: len(cut)]
            self._cut[view.buffer].append(
                (np.full_like(cut, step - 1), cut, latest.final_obs[cut], last)
            )
        memory = (state, (latest.terminated | latest.truncated) & bool(step)) if recurs else ()
        with self._graphs.between_captures:
            results = self._graphs.call(
                "act", self._act, [latest.obs, acts, *memory], self._changed
            )
        self._answer, self._state_before = results[0], results[1] if recurs else state
        if recurs:
            self._states[view.buffer] = results[2].clone()  # the next buffer's overwrite them

    def _act(self, obs: Tensor, active: Tensor, *memory: Tensor) -> Sequence[Tensor]:
        """`memory` is the state, and where an episode has since ended."""
        state = memory[0].masked_fill(memory[1][:, None], 0) if memory else None
        outputs, values, following = self._policy(obs, state, active)
        answer = torch.cat([values, outputs.flatten()])
        return [answer] if state is None else [answer, state, following]

    def _after_turn(self, rollout: Rollout, view: BufferView, step: int) -> None:
        (segments, rows), horizon, width = view.places, self.shape.horizon, self.shape.rows
        # Flat places, which numpy follows several times as fast as a tuple of them.
        by_step = segments * (horizon * width) + rows + step * width
        if self._hides_rows:
            self._launch(view, step, rollout.active[segments, step, rows])
        answer = self._answer.cpu().numpy()  # one wait for the device
        rollout.values.reshape(-1)[by_step + segments * width] = answer[: len(rows)]
        if step == horizon:
            self.carried.state[self.blocks][view.places] = self._state_before.cpu().numpy()
            self._value_final_obs(rollout, view)
            return
        if rollout.last_state.size:
            acts, before = rollout.active[segments, step, rows], self._state_before.cpu().numpy()
            rollout.last_state[segments[acts], rows[acts]] = before[acts]
        outputs = answer[len(rows) :].reshape(len(rows), -1)
        if self.carried.explore and (acts := rollout.active[segments, step, rows]).any():
            outputs[acts] = self.carried.explore(outputs[acts], view.rows.masks[acts])
        log_probs = np.empty(len(rows), np.float32)
        self._packing.core.sample(
            outputs,
            self._log_std,
            view.rows.masks,
            *self._draw(view, step),
            view.actions,
            log_probs,
        )
        rollout.actions.reshape(-1, view.actions.shape[1])[by_step] = view.actions
        rollout.log_probs.reshape(-1)[by_step] = log_probs
        if self.envs.spaces.has_numbers:  # the learner finds a NaN, and says where it came from
            view.actions[:] = np.nan_to_num(self.shape.architecture.in_env_units(view.actions))
        if self._opponents:
            with self._graphs.between_captures, torch.no_grad():
                self._opponents.decide(view, view.places, self._draw(view, step)[:3])
        if self.carried.holds.size:
            self._cores[view.buffer].hold_actions()

    @torch.no_grad()
    def _value_final_obs(self, rollout: Rollout, view: BufferView) -> None:
        """Once a rollout: how many rows a step truncates is a size that no graph can have."""
        if not self._cut[view.buffer]:
            return
        *arrays, states = zip(*self._cut[view.buffer], strict=True)
        (steps, agents, obs), (segments, rows) = map(np.concatenate, arrays), view.places
        given = self._tensor(obs).split(len(rows)), torch.cat(states).split(len(rows))
        with self._graphs.between_captures:
            values = torch.cat([self._policy(*each)[1] for each in zip(*given, strict=True)])
        rollout.final_values[segments[agents], steps, rows[agents]] = values.cpu().numpy()
