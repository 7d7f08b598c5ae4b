"""The stepped collector: the policy decides for one buffer while the others step."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.actions import check_expert, no_answer
from puffer.envs.vector.rows import Rows
from puffer.experience.collector import Collector, CollectorState
from puffer.experience.rollout import Rollout


class BufferView(NamedTuple):
    """One buffer, and where its agents lie."""

    buffer: int
    blocks: slice
    first_segment: int
    first_agent: int  # among all ranks
    first_rows: np.ndarray  # [blocks + 1] in `rows`
    rows: Rows
    actions: np.ndarray
    places: tuple[np.ndarray, np.ndarray]  # each agent's segment and row in a rollout


class TurnCollector(Collector):
    """The loop: each buffer takes its turn, and then steps."""

    def __init__(self, carried: CollectorState, buffer: int) -> None:
        super().__init__(carried, buffer)
        self.buffers = self.envs.layout.buffers_of(buffer)

    def _fill(self, rollout: Rollout, noise: int) -> None:
        envs, dealer, horizon = self.envs, self.dealer, self.shape.horizon
        blocks = {buffer: envs.layout.blocks_of(buffer) for buffer in self.buffers}
        rows = {buffer: envs.rows.select(envs.layout.rows_of(buffer)) for buffer in self.buffers}
        seating = self.carried.games
        games = {buffer: seating.in_c(own) for buffer, own in blocks.items()} if seating else {}
        self.begin(rollout, noise)
        for step in range(horizon + 1):
            for buffer, own in blocks.items():
                if step:
                    envs.recv(buffer)
                if step and games:
                    games[buffer].follow(rows[buffer], envs.layout.block_rows[own])
                actions = self.take_turn(rollout, buffer, step)
                if step == horizon:
                    continue
                if dealer and (step == 0 or dealer.queues.any_short(own)):
                    dealer.refill(own)
                envs.send(buffer, actions)

    @abstractmethod
    def begin(self, rollout: Rollout, noise: int) -> None: ...

    @abstractmethod
    def take_turn(self, rollout: Rollout, buffer: int, step: int) -> np.ndarray:
        """Records the step before, and gives the actions. At the horizon it only values."""


class SteppedCollector(TurnCollector):
    """Records and decides in C."""

    def __init__(self, carried: CollectorState, buffer: int) -> None:
        super().__init__(carried, buffer)
        self._views = {each: self._view(each) for each in self.buffers}

    def _view(self, buffer: int) -> BufferView:
        layout = self.envs.layout
        blocks, rows = layout.blocks_of(buffer), layout.rows_of(buffer)
        first_rows = np.cumsum([0, *layout.block_rows[blocks]], dtype=np.int32)
        (*_, dims), dtype = self.shape.fields()["actions"]
        segments, own = np.nonzero(np.arange(self.shape.rows) < np.diff(first_rows)[:, None])
        return BufferView(
            buffer,
            blocks,
            blocks.start - self.blocks.start,
            self.carried.first_agent + rows.start,
            first_rows,
            self.envs.rows.select(rows),
            np.zeros((first_rows[-1], dims), dtype),
            (segments + blocks.start - self.blocks.start, own),
        )

    def begin(self, rollout: Rollout, noise: int) -> None:
        rollout.initial_state[:], self._noise = self.carried.state[self.blocks], noise
        self._cores = {buffer: self._in_c(view, rollout) for buffer, view in self._views.items()}

    def take_turn(self, rollout: Rollout, buffer: int, step: int) -> np.ndarray:
        view = self._views[buffer]
        self._cores[buffer].take_turn(step)
        self._after_turn(rollout, view, step)
        if self.shape.has_expert and self.asks_expert and step < self.shape.horizon:
            self._ask_expert(rollout, view, step)
        return view.actions

    def _ask_expert(self, rollout: Rollout, view: BufferView, step: int) -> None:
        actions, (segments, rows) = np.empty(view.actions.shape, np.float32), view.places
        self.envs.ask_expert(view.buffer, actions)
        rollout.expert_actions[segments, step, rows] = actions
        if not (seats := self.carried.expert_plays):
            return
        pool = self.carried.opponents
        is_opponent = pool.arrays["players"][self.blocks][view.places] > 0 if pool else False
        plays = view.rows.active & np.where(is_opponent, seats[1], seats[0])
        if not check_expert(self.envs, actions, view.rows.masks, plays)[plays].all():
            raise no_answer(self.envs)
        view.actions[plays] = actions[plays]

    def _in_c(self, view: BufferView, rollout: Rollout) -> bindings.SteppedBuffer:
        pool, decides = self.carried.opponents, self._weights is not None
        return bindings.SteppedBuffer(
            self._pool,
            rollout.core,
            view.first_segment,
            view.first_rows,
            view.rows,
            view.actions,
            self._weights,
            self.carried.state[self.blocks],
            self._draw(view, 0),
            pool.in_c(rollout, self.blocks, decides) if pool else None,
            (self.carried.holds[self.blocks], *self.carried.repeats),
            row_by_row=self.carried.row_by_row or not self.envs.is_native,  # as workers would
        )

    def _draw(self, view: BufferView, step: int) -> tuple[int, int, int, int]:
        earlier = int(self.carried.steps[view.blocks.start])
        return self.carried.seed, earlier + step, view.first_agent, self._noise

    def _after_turn(self, rollout: Rollout, view: BufferView, step: int) -> None:
        """For a policy that C cannot run."""
