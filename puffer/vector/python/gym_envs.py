"""Any Gymnasium env, on Gymnasium's own vectorizers, for the stepped collector."""

import contextlib
import ctypes
import functools
import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from puffer._core import bindings
from puffer.errors import BadInput, RunFailed
from puffer.vector.layout import Layout, Rows, block_size, split
from puffer.vector.parameters import INT32_MAX, MAX_STEPS, Parameter
from puffer.vector.python.gym_spaces import flatten_batch, spaces_of, to_gym_actions

MAX_ENVS = 1 << 20
PR_SET_PDEATHSIG = 1
VECTORIZER = Parameter(
    str,
    "auto",
    "auto is the env's own, else sync; async gives each env a process",
    choices=("auto", "sync", "async"),
)


def _bind_to_trainer(trainer: int, env: gymnasium.Env) -> gymnasium.Env:
    """A worker outlasts a signal to the group, so that the epoch can end, but not the trainer."""
    if os.getpid() != trainer:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    return env


class GymDefinition:
    """Undeclared parameters go to the env's constructor."""

    open_parameters = True
    ini: Path | None = Path(__file__).with_name("gym.ini")

    def __init__(self, reference: str) -> None:
        self.reference, self.id = reference, reference.partition(":")[2]
        self.name = re.sub(r"[^\w.-]", "-", reference)
        self.parameters = {"max_steps": MAX_STEPS, "vectorizer": VECTORIZER}
        self.aliases = {"max_episode_steps": "max_steps"}

    def check(self, given: Mapping[str, object]) -> dict[str, Any]:
        return {name: each.default for name, each in self.parameters.items()} | dict(given)

    def agents_per_env(self, given: Mapping[str, object]) -> int:
        return 1

    def make(self, count: int, values: Mapping[str, Any]) -> VectorEnv:
        options = dict(values)
        mode = options.pop("vectorizer")
        if steps := options.pop("max_steps"):
            options["max_episode_steps"] = steps
        if mode == "async":  # a container's /dev/shm may be tiny
            options["vector_kwargs"] = {"shared_memory": False}
            options["wrappers"] = [functools.partial(_bind_to_trainer, os.getpid())]
        try:
            envs = gymnasium.make_vec(self.id, count, None if mode == "auto" else mode, **options)
        except Exception as error:
            raise BadInput(f"cannot make {self.reference}: {error}") from error
        if envs.metadata.get("autoreset_mode") is AutoresetMode.NEXT_STEP or mode != "auto":
            return envs
        envs.close()
        return self.make(count, {**values, "vectorizer": "sync"})


class GymEnvs:
    """Each buffer is one vector env. A row is inactive for the step that its reset takes."""

    metrics: tuple[str, ...] = ()
    shortest_limit = 1
    state_layout, state_bytes = None, 0

    def __init__(
        self, definition: GymDefinition, values: Mapping[str, Any], count: int, buffers: int
    ) -> None:
        if count > MAX_ENVS:
            raise BadInput(f"vec.total_agents may be at most {MAX_ENVS:,} for a Gymnasium env")
        self.name = definition.reference
        self.layout = layout = Layout(split(count, block_size(count, 1)), 1, buffers)
        self._slices = [layout.rows_of(buffer) for buffer in range(layout.buffers)]
        self._vectors = [definition.make(rows.stop - rows.start, values) for rows in self._slices]
        first = self._vectors[0]
        self.spaces = spaces_of(first.single_observation_space, first.single_action_space)
        self.frame_rate: float = first.metadata.get("render_fps") or 30
        self.rows = Rows.allocate(count, self.spaces)
        self._sent: dict[int, np.ndarray] = {}
        self._episodes = np.zeros((count, 3))  # 1, return and length of those under way
        self._sums = np.zeros((count, 3))
        self._finished, self._quota = np.zeros(count, int), INT32_MAX

    @contextlib.contextmanager
    def _blaming(self, buffer: int) -> Iterator[VectorEnv]:
        bindings.mark_progress(buffer)
        try:
            yield self._vectors[buffer]
        except Exception as error:
            raise RunFailed(f"env {self.name} in buffer {buffer} raised {error!r}") from error
        finally:
            bindings.mark_progress()

    def _observe(self, buffer: int, obs: Any) -> None:
        view = self.rows.obs[self._slices[buffer]]
        view[:] = flatten_batch(self._vectors[buffer].single_observation_space, obs).reshape(
            view.shape
        )

    def start(self, seed: int, first_env: int = 0) -> None:
        for buffer, rows in enumerate(self._slices):
            (own,) = np.random.SeedSequence([seed, first_env + rows.start]).generate_state(1) // 2
            with self._blaming(buffer) as envs:
                self._observe(buffer, envs.reset(seed=int(own))[0])
        self.rows.active[:], self._episodes[:] = True, (1, 0, 0)

    def step(self, actions: np.ndarray) -> bool:
        for buffer, rows in enumerate(self._slices):
            self.send(buffer, actions[rows])
        for buffer in range(len(self._slices)):
            self.recv(buffer)
        return True

    def send(self, buffer: int, actions: np.ndarray) -> bool:
        with self._blaming(buffer) as envs:
            self._sent[buffer] = to_gym_actions(envs.single_action_space, actions)
            if isinstance(envs, AsyncVectorEnv):
                envs.step_async(self._sent[buffer])
        return True

    def recv(self, buffer: int) -> None:
        rows = self._slices[buffer]
        view = self.rows.select(rows)
        with self._blaming(buffer) as envs:
            waits = isinstance(envs, AsyncVectorEnv)
            result = envs.step_wait() if waits else envs.step(self._sent[buffer])  # type: ignore[attr-defined]
            obs, view.rewards[:], view.terminated[:], view.truncated[:], _ = result
            self._observe(buffer, obs)
        del self._sent[buffer]
        view.truncated[view.terminated] = False
        episodes, ended = self._episodes[rows], view.terminated | view.truncated
        episodes[:, 1] += view.rewards
        episodes[:, 2] += view.active
        view.active[:] = ~ended
        if ended.any():
            view.final_obs[ended] = view.obs[ended]
            self._finished[rows] += ended
            counted = ended & (self._finished[rows] <= self._quota)
            self._sums[rows][counted] += episodes[counted]
            episodes[ended, 1:] = 0

    def drain_logs(self, buffer: int, logs: np.ndarray) -> None:
        rows = self.layout.rows_of(buffer)
        starts = self.layout.first_envs[self.layout.blocks_of(buffer)]
        logs[:, :3] = np.add.reduceat(self._sums[rows], starts - rows.start)
        logs[:, 3], logs[:, 4] = logs[:, 1], np.nan  # the score is the return, and there is no perf
        self._sums[rows] = 0

    def set_quota(self, episodes: int) -> None:
        self._quota = episodes

    def met_quota(self) -> bool:
        return bool(self._finished.min() >= self._quota)

    def render(self, env: int) -> np.ndarray:
        with self._blaming(0) as envs:
            frames: Any = envs.render()
            return np.array(frames[env], np.uint8)

    def can_load(self, layout: str | None) -> bool:
        return False

    def save(self) -> np.ndarray:
        raise TypeError("a Gymnasium env's state cannot be saved")

    def load(self, memory: np.ndarray) -> None:
        raise TypeError("a Gymnasium env's state cannot be loaded")

    def close(self) -> None:
        for buffer, envs in enumerate(self._vectors):
            if buffer in self._sent and isinstance(envs, AsyncVectorEnv):  # it may never answer
                for process in envs.processes:
                    process.kill()
            with contextlib.suppress(Exception):
                envs.close()
