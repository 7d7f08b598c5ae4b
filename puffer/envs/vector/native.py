"""A batch of C envs, as both the trainer and VecEnv use it."""

import functools
import json
import math
from collections.abc import Mapping, Sequence

import numpy as np

from puffer._core import bindings
from puffer.config.parameters import INT32_MAX
from puffer.envs.cpu import openmp_threads
from puffer.envs.vector.library import Variant
from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import (
    FEW_BLOCKS,
    LOG_KEYS,
    MAX_AGENTS,
    Ended,
    Layout,
    Rows,
    aligned_zeros,
    split,
)
from puffer.envs.vector.teacher import Teacher
from puffer.errors import BadInput
from puffer.report.log import insist
from puffer.store.state import State
from puffer.system.machine import check_fits

AUTORESET_MODES = ("same_step", "next_step", "disabled")  # as PufAutoreset
SEED_BYTES = 16  # an env's, at a reset
STATE_VERSION = 1  # of the runtime's own part of a block's memory
UNCHANGING = ("spaces", "agents", "teams", "state_bytes", "metrics")
RESETS_ITSELF = (
    "resets itself, so it gives no truncation, final observation or snapshot: "
    "a time limit counts as an ending, and a resume restarts its episodes"
)
NO_SNAPSHOTS = "has a state that is not plain data, so no snapshots: a resume restarts its episodes"


def memory_needed(variant: Variant, envs: int) -> int:
    size = variant.block_size(envs)
    spaces = variant.spaces
    row = 2 * spaces.obs_bytes + spaces.mask_size + 8
    in_blocks = math.ceil(envs / size) * variant.core.block_bytes(size)
    return in_blocks + envs * (variant.agents * row + SEED_BYTES)


def plain_blocks(variant: Variant, envs: int, least: int = FEW_BLOCKS) -> list[tuple[Variant, int]]:
    """Each block's variant and size, for a batch without task sets."""
    check_fits(memory_needed(variant, envs), f"{envs:,} envs of {variant.library.name}")
    if envs * variant.agents > MAX_AGENTS:
        raise BadInput(f"there can be at most {MAX_AGENTS:,} agents")
    return [(variant, size) for size in split(envs, variant.block_size(envs, least))]


@functools.cache
def _say_once(env: str, notice: str) -> None:
    insist("%s %s", env, notice)


class NativeEnvs:
    is_native, repeat = True, 1

    def __init__(
        self,
        blocks: Sequence[tuple[Variant, int]],
        pool: bindings.Pool,
        buffers: int | None = None,
        autoreset: str = "same_step",
        teacher: Teacher | None = None,
    ) -> None:
        self.teacher = teacher
        self.variants = [variant for variant, _ in blocks]
        first = self.variants[0]
        self.library, self.spaces, self.metrics = first.library, first.spaces, first.metrics
        self.name, self.autoreset = self.library.name, autoreset
        self.teams, self.agents_wait = first.teams, self.library.core.idles
        self.roles, self.has_expert = first.roles, self.library.core.has_expert
        self._agent_logs: np.ndarray | None = None
        self.frame_rate: float = first.frame_rate
        if self.library.core.resets_itself:
            _say_once(self.library.reference, RESETS_ITSELF)
        elif not self.library.core.snapshots:
            _say_once(self.library.reference, NO_SNAPSHOTS)
        self._distinct = list({id(variant): variant for variant in self.variants}.values())
        self.shortest_limit = min(variant.max_steps for variant in self.variants)
        self.has_time_limit = all(variant.max_steps < INT32_MAX for variant in self.variants)
        self.layout = Layout([size for _, size in blocks], first.agents, buffers or pool.threads)
        self.rows = Rows.allocate(self.layout.rows, self.spaces)
        self.core = bindings.Vec(
            pool,
            [variant.core for variant in self.variants],
            self.layout.block_envs,
            self.layout.buffer_starts,
            self.rows,
            AUTORESET_MODES.index(autoreset),
            openmp_threads(pool.threads),
        )

    def start(self, seed: int, first_env: int = 0, chosen: np.ndarray | None = None) -> None:
        """Env i gets stream `first_env + i` of the seed."""
        seeds = np.full((self.layout.envs, 2), seed, np.uint64)
        seeds[:, 1] = np.arange(first_env, first_env + self.layout.envs)
        self.reset(chosen, seeds)

    def start_from(self, first_seed: int) -> None:
        seeds = np.zeros((self.layout.envs, 2), np.uint64)
        seeds[:, 0] = first_seed + np.arange(self.layout.envs)
        self.reset(None, seeds)

    def reset(self, chosen: np.ndarray | None, seeds: np.ndarray | None) -> None:
        try:
            self.core.start(chosen, seeds)
        except ValueError as error:
            raise BadInput(f"{self.name}: {error}") from None

    def step(self, actions: np.ndarray) -> bool:
        return self.core.step(actions)

    def send(self, buffer: int, actions: np.ndarray) -> bool:
        return self.core.send(buffer, actions)

    def recv(self, buffer: int) -> None:
        self.core.recv(buffer)

    def ask_expert(self, buffer: int, actions: np.ndarray) -> None:
        if not self.teacher:
            return self.core.ask_expert(buffer, actions)
        rows = self.rows.select(self.layout.rows_of(buffer))
        self.teacher.advise(self.spaces, rows, self.layout.agents, actions)

    def wants_advice(self, is_wanted: bool) -> None:
        """Its teacher is called only when it is asked."""

    def role_in_c(self, role: Role, agents: Sequence[int]) -> bindings.Role:
        """That of some of each env's agents."""
        firsts = self.layout.agents * np.arange(self.layout.block_envs.max())[:, None]
        tables = firsts + agents, role.pieces, role.mask_columns(self.spaces), role.dims
        return bindings.Role(self.core, *(np.array(each, np.int32) for each in tables))

    def drain_logs(self, buffer: int, logs: np.ndarray) -> None:
        self.core.drain_logs(buffer, logs)
        for variant in self._distinct:
            if notice := variant.core.take_notice():
                _say_once(self.library.reference, f"says: {notice}")

    def set_parameters(self, values: Mapping[str, float]) -> None:
        """Episodes go on. A task set that has a value of its own keeps it."""
        if self.library.open_parameters:
            raise BadInput(f"{self.name} reads its parameters only once")
        changed = {}
        for old in self._distinct:
            new = changed[id(old)] = old.library.configure(
                old.values
                | {key: value for key, value in values.items() if key not in old.own_keys}
            )
            if any(getattr(new, key) != getattr(old, key) for key in UNCHANGING):
                raise BadInput(
                    f"env.{', env.'.join(values)} would change the env's spaces or sizes"
                )
            self.shortest_limit = min(self.shortest_limit, new.max_steps)
        self.core.set_variants([changed[id(variant)].core for variant in self.variants])

    def set_quota(self, episodes: int) -> None:
        self.core.set_quota(episodes)

    def repeat_actions(self, repeat: int) -> None:
        self.repeat = repeat if self.core.repeat_actions(repeat) else 1

    def spread_phases(self, horizon: int) -> None:
        self.core.spread_phases(horizon)

    def keep_episodes(self, steps: int) -> None:
        # Beside one for each step, a row may log an episode that was held, and one that is cut.
        blocks, room = len(self.variants), int(self.layout.block_rows.max()) * (steps + 2)
        logs = np.empty((blocks, room, len(LOG_KEYS) + len(self.metrics)))
        self._episodes = logs, np.zeros(blocks, np.int32)
        self.core.keep_scores(*self._episodes)

    def take_episodes(self) -> list[Ended]:
        (logs, counts), taken = self._episodes, []
        names = LOG_KEYS[1], *LOG_KEYS[4:], *self.metrics
        for block in np.flatnonzero(counts).tolist():
            first = int(self.layout.first_envs[block]) * self.layout.agents
            for row, total, length, score, *rest in logs[block, : counts[block]].tolist():
                more = {k: x for k, x in zip(names, (total, *rest), strict=True) if x == x}
                taken.append(
                    Ended(first + int(row), score, int(length) if length >= 0 else 0, more)
                )
        counts.fill(0)
        return taken

    def agent_logs(self) -> np.ndarray:
        if self._agent_logs is None:
            shape = len(self.variants), self.layout.agents, bindings.LOG_SIZE
            self._agent_logs = aligned_zeros(shape, np.float64)
            self.core.keep_agent_logs(self._agent_logs)
        return self._agent_logs

    def info_means(self) -> dict[str, float]:
        return {}

    def met_quota(self) -> bool:
        return self.core.met_quota()

    def cut_episodes(self) -> None:
        self.core.cut_episodes()

    def render(self, env: int) -> np.ndarray:
        block = int(np.searchsorted(self.layout.first_envs, env, side="right")) - 1
        if draws := self.variants[block].draws:
            return draws(self.core.state_of(block, env - self.layout.first_envs[block]))
        pixels = np.zeros(self.variants[block].frame_shape, np.uint8)
        if not self.library.core.renders or not pixels.size:
            raise BadInput(f"{self.name} does not draw itself")
        self.core.render(block, env - self.layout.first_envs[block], pixels)
        return pixels

    @property
    def state_layout(self) -> State | None:
        """All that its state depends on, as JSON holds it. None if it cannot be saved."""
        library = self.library
        layout = {
            "versions": (STATE_VERSION, library.core.name, library.core.state_version),
            "variants": [variant.layout() for variant in self._distinct],
            "blocks": self.layout.block_envs.tolist(),
            "autoreset": self.autoreset,
            "data": library.binary.data_digest,
            "bytes": self.state_bytes,
            "hints": {
                "defaults": {name: each.default for name, each in library.parameters.items()},
                "level_files": [each.levels and each.values["levels"] for each in self._distinct],
            },
        }
        return json.loads(json.dumps(layout, default=str)) if library.core.snapshots else None

    def can_load(self, layout: object) -> bool:
        """A parameter that the env has gained since must be at its default."""
        if not (own := self.state_layout) or not isinstance(layout, dict):
            return False
        known = own["variants"][0]["parameters"]
        usual = {key: value for key, value in own["hints"]["defaults"].items() if key in known}
        variants = [
            each | {"parameters": usual | each["parameters"]} for each in layout["variants"]
        ]
        return layout | {"variants": variants, "hints": own["hints"]} == own

    @property
    def state_bytes(self) -> int:
        return self.core.state_bytes

    def save(self) -> np.ndarray:
        return np.frombuffer(self.core.save(), np.uint8)

    def load(self, memory: np.ndarray) -> None:
        self.core.load(memory)

    def close(self) -> None:
        self.core.close()
