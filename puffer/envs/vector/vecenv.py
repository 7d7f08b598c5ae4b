"""The public way to step many envs from Python."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from puffer._core import bindings
from puffer.config.parameters import SEED, WrongType
from puffer.envs.vector.actions import checked_actions
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.rows import Rows, episode_means
from puffer.errors import BadInput
from puffer.store.migrations import FORMAT, with_layout
from puffer.store.state import Damaged, State, decode_state, encode_state

if TYPE_CHECKING:
    import gymnasium

Obs = Any  # an array; or for an env with parts, a dict of them
Info = dict[str, Any]
Step = tuple[Obs, np.ndarray, np.ndarray, np.ndarray, Info]


def batch_of(envs: "VecEnv") -> Envs:
    return envs._envs


class VecEnv:
    """Many envs that step together. `puffer.make` builds one.

    Arrays have one row for each agent. They are views that the next step overwrites, and they stay
    safe to read after `close`. `info` is reused too. It holds `final_obs`, valid on rows that have
    just ended; `active`, false where the next action is ignored; and any `action_mask`.
    """

    def __init__(self, envs: NativeEnvs, seed: int) -> None:
        self._envs, self._core = envs, envs.core
        self._describe(envs, seed)

    def _describe(self, envs: Envs, seed: int) -> None:
        layout, self._seed = envs.layout, seed
        self.num_envs: int = layout.envs
        self.num_agents: int = layout.rows
        self.frame_rate: float = envs.frame_rate  # at which `render` looks right
        self.buffers: list[slice] = [layout.rows_of(i) for i in range(layout.buffers)]
        self._result = self._result_of(envs.rows)
        self._buffer_results = [self._result_of(envs.rows.select(rows)) for rows in self.buffers]

    def _result_of(self, rows: Rows) -> Step:
        spaces = self._envs.spaces
        obs, final_obs = (spaces.by_name(x) if spaces.has_parts else x for x in rows[:2])
        info = {"final_obs": final_obs, "active": rows.active}
        if spaces.masked:
            info["action_mask"] = rows.masks
        return obs, rows.rewards, rows.terminated, rows.truncated, info

    @functools.cached_property
    def single_observation_space(self) -> "gymnasium.Space":
        return self._envs.spaces.observation_space()

    @functools.cached_property
    def single_action_space(self) -> "gymnasium.Space":
        return self._envs.spaces.action_space()

    @property
    def num_waiting(self) -> int:
        """Envs that have ended and are not yet reset. With same-step autoreset there are none."""
        return self._core.count_resting()

    def reset(
        self, seed: int | Sequence[int] | None = None, mask: ArrayLike | None = None
    ) -> tuple[Obs, Info]:
        """Starts new episodes in all envs, or in those where bool mask[num_envs] is set.

        Without a seed, the envs' random streams go on. With a list, each env plays as a single env
        given its seed would.
        """
        chosen = None if mask is None else self._checked_mask(mask)
        if not self._core.started:
            if chosen is not None and not chosen.all():
                raise RuntimeError("the first reset must reset every env")
            seed, chosen = self._seed if seed is None else seed, None
        if seed is None:
            self._envs.reset(chosen, None)
        elif np.ndim(seed) == 0:
            self._envs.start(SEED.check("seed", seed), chosen=chosen)
        else:
            self._envs.reset(chosen, self._checked_seeds(seed))
        return self._result[0], self._result[4]

    def _checked_mask(self, mask: ArrayLike) -> np.ndarray:
        chosen = np.array(mask)
        if chosen.dtype != bool or chosen.shape != (self.num_envs,):
            given = f"{chosen.dtype} of shape {chosen.shape}"
            raise BadInput(f"mask must be bool of shape ({self.num_envs},), not {given}")
        return chosen

    def _checked_seeds(self, seeds: Any) -> np.ndarray:
        if len(seeds) != self.num_envs:
            raise BadInput(f"expected one seed or {self.num_envs}, not {len(seeds)}")
        return np.array([(SEED.check("seed", seed), 0) for seed in seeds], np.uint64)

    def step(self, actions: Any) -> Step:
        """Gives obs, rewards, terminated, truncated and info. Illegal actions change nothing."""
        if not self._core.step(actions):
            self._core.step(checked_actions(actions, self.num_agents, self._envs.spaces))
        return self._result

    def send(self, buffer: int, actions: Any) -> None:
        """Starts a step of the rows `buffers[buffer]` on a worker thread."""
        rows = self.buffers[self._index("buffer", buffer, len(self.buffers))]
        if not self._core.send(buffer, actions):
            checked = checked_actions(actions, rows.stop - rows.start, self._envs.spaces)
            self._core.send(buffer, checked)

    def recv(self, buffer: int) -> Step:
        """Waits for the step that `send` began, and gives what `step` would for those rows."""
        self._core.recv(self._index("buffer", buffer, len(self.buffers)))
        return self._buffer_results[buffer]

    @staticmethod
    def _index(name: str, index: int, count: int) -> int:
        if not isinstance(index, int | np.integer):
            raise WrongType(f"{name} must be an integer, not {index!r}")
        if not 0 <= index < count:
            raise BadInput(f"{name} must be 0 to {count - 1}, not {index}")
        return index

    def log(self) -> dict[str, float]:
        """Means over the `n` episodes that ended since the last call; empty if none did."""
        logs = np.empty((len(self._envs.layout.block_rows), bindings.LOG_SIZE))
        self._envs.drain_logs(bindings.ALL_BUFFERS, logs)
        return episode_means(logs.sum(axis=0), self._envs.metrics)

    def snapshot(self) -> bytes:
        """All the envs' state, for `restore` here or in envs made with the same arguments."""
        return encode_state(
            {"format": FORMAT, "layout": self._state_layout(), "memory": self._envs.save()}
        )

    def restore(self, snapshot: bytes) -> tuple[Obs, Info]:
        """Gives the observations and info at the snapshot. Threads and buffers may differ."""
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise WrongType(f"a snapshot is bytes, not {type(snapshot).__name__}")
        try:
            state = decode_state(bytes(snapshot))
        except Damaged as error:
            raise BadInput(f"cannot restore this snapshot: {error}") from None
        if not self._envs.can_load(with_layout(state, self._state_layout()).get("layout")):
            raise BadInput("this snapshot is of another env, or of other sizes or parameters")
        self._envs.load(state["memory"])
        return self._result[0], self._result[4]

    def _state_layout(self) -> State:
        if not (layout := self._envs.state_layout):
            raise BadInput(f"{self._envs.name} keeps pointers in its state, so it has no snapshots")
        return layout

    def render(self, env: int = 0) -> np.ndarray:
        """A new uint8 [height, width, 3] picture of one env."""
        return self._envs.render(self._index("env", env, self.num_envs))

    def close(self) -> None:
        self._core.close()

    def __enter__(self) -> "VecEnv":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
