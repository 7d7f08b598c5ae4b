"""What a collector needs of a batch of envs, whether they are written in C or in Python."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import Ended, Layout, Rows
from puffer.envs.vector.spaces import Spaces
from puffer.envs.vector.teacher import Teacher
from puffer.store.state import State


class Envs(Protocol):
    """A batch of envs in same-step mode. Calls on different buffers may overlap."""

    name: str
    spaces: Spaces
    metrics: tuple[str, ...]
    teams: tuple[int, ...]  # of an env's agents; empty if it does not say
    roles: tuple[Role, ...]  # of an env's agents; empty if it names no team
    is_native: bool  # the core steps it
    has_expert: bool
    teacher: Teacher | None  # answers in the expert's place
    agents_wait: bool  # one may sit out a step in the middle of its episode
    layout: Layout
    rows: Rows
    frame_rate: float
    shortest_limit: int  # no row is truncated twice within this many of its env's steps
    repeat: int  # the most of those in one step of the batch
    has_time_limit: bool  # every episode is known to end

    def start(self, seed: int, first_env: int = 0) -> None: ...
    def start_from(self, first_seed: int) -> None:
        """Env i plays as one env would that was given the seed `first_seed + i`. Episodes that
        were counted toward a quota are forgotten."""

    def step(self, actions: np.ndarray) -> bool: ...
    def send(self, buffer: int, actions: np.ndarray) -> bool: ...
    def recv(self, buffer: int) -> None: ...
    def ask_expert(self, buffer: int, actions: np.ndarray) -> None:
        """Fills float32 [rows, dims] for what is now seen, unchecked. NaN stands for no answer."""

    def wants_advice(self, is_wanted: bool) -> None:
        """A teacher is not called for steps that none will ask about."""

    def drain_logs(self, buffer: int, logs: np.ndarray) -> None: ...
    def keep_episodes(self, steps: int) -> None:
        """From now on, with at most this many steps between one `take_episodes` and the next."""

    def take_episodes(self) -> list[Ended]:
        """After each draining of the logs, gives those episodes. A row's are in their order."""

    def agent_logs(self) -> np.ndarray:
        """[blocks, agents, LOG_SIZE], to which each draining adds from the first call on."""

    def info_means(self) -> dict[str, float]:
        """Of the numbers in the last infos of the newest episodes."""

    def set_parameters(self, values: Mapping[str, float]) -> None: ...
    def repeat_actions(self, repeat: int) -> None:
        """Sets `repeat`, if each env has one agent and can pause. An env's step then ends early
        with its episode, or where its action is masked. Its rewards are summed."""

    def spread_phases(self, horizon: int) -> None:
        """From now on, envs wait between episodes where they would otherwise stay in step."""

    def set_quota(self, episodes: int) -> None: ...
    def met_quota(self) -> bool: ...
    def cut_episodes(self) -> None:
        """Logs those that the quota still waits for, as they stand. No step may follow."""

    def render(self, env: int) -> np.ndarray: ...
    @property
    def state_layout(self) -> State | None: ...
    @property
    def state_bytes(self) -> int: ...
    def can_load(self, layout: object) -> bool: ...
    def save(self) -> np.ndarray: ...
    def load(self, memory: np.ndarray) -> None: ...
    def close(self) -> None: ...
