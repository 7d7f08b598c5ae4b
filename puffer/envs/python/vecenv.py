"""What `puffer.make` gives for a Python env."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from puffer.config.parameters import SEED
from puffer.envs.python.batch import PythonEnvs
from puffer.envs.vector.actions import checked_actions
from puffer.envs.vector.parts import Misfit
from puffer.envs.vector.vecenv import Info, Step, VecEnv
from puffer.errors import BadInput


class PythonVecEnv(VecEnv):
    """Observations are the rows that a policy sees, and actions are as the env takes them."""

    _envs: PythonEnvs  # type: ignore[assignment]

    def __init__(self, envs: PythonEnvs, seed: int) -> None:
        self._envs = envs
        self._describe(envs, seed)
        self._resets, self._is_closed = 0, False
        self._stepping: set[int] = set()

    @property
    def single_action_space(self) -> gymnasium.Space:  # type: ignore[override]
        return self._envs.action_space

    @property
    def num_waiting(self) -> int:
        return 0

    def reset(
        self, seed: int | Sequence[int] | None = None, mask: ArrayLike | None = None
    ) -> tuple[np.ndarray, Info]:
        """Without a seed, the envs take new streams of the last."""
        if mask is not None or isinstance(seed, Sequence | np.ndarray):
            raise BadInput("Python envs are reset all together, with one seed")
        self._check_ready(range(len(self.buffers)), started=False)
        if seed is not None:
            self._seed, self._resets = SEED.check("seed", seed), 0
        self._envs.start(self._seed, self._resets * self.num_envs)
        self._resets += 1
        return self._result[0], self._result[4]

    def _check_ready(self, buffers: Sequence[int], started: bool = True) -> None:
        if self._is_closed:
            raise RuntimeError("the envs are closed")
        if started and not self._resets:
            raise RuntimeError("call reset first")
        if self._stepping.intersection(buffers):
            raise RuntimeError("a buffer is still stepping: call recv first")

    def _checked(self, actions: Any, rows: int) -> np.ndarray:
        spaces = self._envs.spaces
        view = max(spaces.views, key=lambda each: sum(each.action[0].choices))
        try:
            counted = view.action_rows(actions)
        except Misfit as error:
            wanted = f"actions must be a batch of {self.single_action_space}"
            raise BadInput(f"{wanted}: {error}") from None
        return checked_actions(counted, rows, spaces)

    def step(self, actions: Any) -> Step:
        self._check_ready(range(len(self.buffers)))
        self._envs.step(self._checked(actions, self.num_agents))
        return self._result

    def send(self, buffer: int, actions: Any) -> None:
        rows = self.buffers[self._index("buffer", buffer, len(self.buffers))]
        self._check_ready([buffer])
        self._envs.send(buffer, self._checked(actions, rows.stop - rows.start))
        self._stepping.add(buffer)

    def recv(self, buffer: int) -> Step:
        self._check_ready(())
        if self._index("buffer", buffer, len(self.buffers)) not in self._stepping:
            raise RuntimeError("that buffer is not stepping: call send first")
        self._stepping.remove(buffer)
        self._envs.recv(buffer)
        return self._buffer_results[buffer]

    def log(self) -> dict[str, float]:
        means = super().log()
        return self._envs.info_means(of_drained=True) | means

    def snapshot(self) -> bytes:
        raise BadInput(f"{self._envs.name} is a Python env, so it has no snapshots")

    def restore(self, snapshot: bytes) -> tuple[np.ndarray, Info]:
        raise BadInput(f"{self._envs.name} is a Python env, so it has no snapshots")

    def render(self, env: int = 0) -> np.ndarray:
        self._check_ready(range(len(self.buffers)))
        return super().render(env)

    def close(self) -> None:
        self._is_closed = True
        self._envs.close()
