from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

FRESH: int
GREEDY: int
DRIFTING: int
STEADY: int
ALL_BUFFERS: int
CACHE_LINE: int
COMPUTING: int
HAS_OPENMP: bool
LOG_SIZE: int
MOST_SUMS: int
MAX_ACTION_DIMS: int
PANEL_WIDTH: int
STRIP_ROWS: int
MOST_MOVES: int
MOST_CLASS_ACTIONS: int
CLASS_SYMBOLS: dict[str, int]
MOST_POOLS: int
RECENT_CELLS: int
ACTIVATIONS: tuple[str, ...]
OBS_TYPES: tuple[str, ...]
LAYER_KINDS: tuple[str, ...]

def add_rows(rows: np.ndarray) -> list[float]: ...
def shuffle(pieces: np.ndarray, keys: tuple[int, int, int, int]) -> None: ...
def address_of(array: np.ndarray) -> int: ...
def count_openmp_team(threads: int) -> int: ...
def mark_progress(buffer: int = ...) -> None: ...
def progress_marks() -> int: ...
def enter_phase(phase: str) -> None: ...
def start_watchdog() -> None: ...
def trace_faults() -> None: ...
def watch_env(name: str, stall_seconds: float) -> None: ...
def defer_signals(deferred: bool) -> None: ...
def deferred_signal() -> int: ...

class Pool:
    def __init__(self, threads: int) -> None: ...
    def limit_teams(self, size: int) -> None: ...
    @property
    def threads(self) -> int: ...

class Library:
    name: str
    summary: str
    parameters: list[tuple[str, int, int, float, float, float, str, str, str]]
    config_size: int
    handle: int
    state_version: int
    masked: bool
    idles: bool
    open_parameters: bool
    resets_itself: bool
    snapshots: bool
    renders: bool
    has_expert: bool
    redraws: bool
    names_winner: bool
    locates: bool
    reads_levels: bool
    def __init__(self, path: bytes, links_libraries: bool) -> None: ...
    def read_levels(
        self, source: bytes, skip_beyond: int = 0
    ) -> tuple[bytes, bytes, int, int, tuple[int, int, str]]: ...

class Variant:
    def __init__(
        self,
        library: Library,
        config: bytes,
        texts: dict[int, bytes],
        settings: list[tuple[bytes, bytes, float]],
        max_steps: int,
        owner: object = None,
    ) -> None: ...
    @property
    def spec(self) -> dict[str, Any]: ...
    def seat(
        self, agent: int, choices: int
    ) -> tuple[str, list[tuple[str | None, str, list[float]] | None]]: ...
    def draw_from(self, levels: np.ndarray, offsets: np.ndarray) -> None: ...
    def describe_obs(self, infos: np.ndarray) -> None: ...
    def take_notice(self) -> str: ...
    def block_bytes(self, envs: int) -> int: ...

class ClassLibrary(Library):
    def __init__(
        self,
        name: str,
        summary: str,
        methods: int,
        renders: bool,
        reader: Callable[[bytes], object] | None,
    ) -> None: ...

class ClassConfig:
    raw: bytes
    def __init__(
        self,
        library: Library,
        spec: dict[str, Any],
        calls: object,
        constants: np.ndarray,
        first_state: np.ndarray,
        obs_info: np.ndarray,
        steps_agents: bool,
    ) -> None: ...

class Stream:
    def __init__(self, rng: int, lock: object) -> None: ...

class Vec:
    started: bool
    state_bytes: int
    def __init__(
        self,
        pool: Pool,
        variants: list[Variant],
        block_envs: np.ndarray,
        buffer_starts: np.ndarray,
        rows: tuple[np.ndarray, ...],
        autoreset: int,
        openmp_threads: int,
    ) -> None: ...
    def close(self) -> None: ...
    def start(self, chosen: np.ndarray | None, seeds: np.ndarray | None) -> None: ...
    def step(self, actions: object) -> bool: ...
    def send(self, buffer: int, actions: object) -> bool: ...
    def recv(self, buffer: int) -> None: ...
    def drain_logs(self, buffer: int, logs: np.ndarray) -> None: ...
    def set_queues(
        self, counts: np.ndarray, waiting: np.ndarray, running: np.ndarray, finished: np.ndarray
    ) -> None: ...
    def set_variants(self, variants: list[Variant]) -> None: ...
    def keep_scores(self, scores: np.ndarray, counts: np.ndarray) -> None: ...
    def keep_agent_logs(self, logs: np.ndarray) -> None: ...
    def set_quota(self, episodes: int) -> None: ...
    def repeat_actions(self, repeat: int) -> bool: ...
    def spread_phases(self, horizon: int) -> None: ...
    def cut_episodes(self) -> None: ...
    def count_resting(self) -> int: ...
    def met_quota(self) -> bool: ...
    def save(self) -> bytes: ...
    def state_of(self, block: int, env: int) -> bytes: ...
    def load(self, memory: np.ndarray) -> None: ...
    def ask_expert(self, buffer: int, actions: np.ndarray) -> None: ...
    def redraw(self, seed: int) -> None: ...
    def render(self, block: int, env: int, pixels: np.ndarray) -> None: ...

def runs_isa(name: str) -> bool: ...
def bfloat16_on(name: str) -> str: ...
def start_tiles(name: str) -> str: ...

class Network:
    def __init__(
        self,
        isa: str,
        obs_size: int,
        obs_bytes: int,
        obs_clip: float,
        action_types: list[int],
        action_sizes: tuple[int, ...],
        masked: bool,
        action_units: np.ndarray,
        layers: list[dict],
        heads: Sequence[tuple[str, int, int, object]],
        state_size: int,
        parameters: int,
        log_std: int,
        is_squashed: bool,
    ) -> None: ...
    @property
    def weight_floats(self) -> int: ...
    def update_copies(self, weights: np.ndarray) -> None: ...
    @property
    def memory_size(self) -> int: ...
    def decide(
        self,
        weights: np.ndarray,
        obs: np.ndarray,
        masks: np.ndarray,
        state: np.ndarray,
        seed: int,
        step: int,
        noise: int,
        actions: np.ndarray,
        outputs: np.ndarray | None,
        values: np.ndarray | None,
    ) -> None: ...
    def sample(
        self,
        outputs: np.ndarray,
        log_std: np.ndarray,
        masks: np.ndarray,
        seed: int,
        step: int,
        first_agent: int,
        noise: int,
        actions: np.ndarray,
        log_probs: np.ndarray,
    ) -> None: ...

class Segments:
    def __init__(
        self,
        network: Network,
        arrays: dict[str, np.ndarray],
        final_period: int,
        last_state: np.ndarray,
    ) -> None: ...
    def exchange_pending(
        self,
        pool: Pool,
        moved: list[tuple[np.ndarray, np.ndarray]],
        active: np.ndarray,
        rewards: np.ndarray,
        states: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None: ...
    def reassess(self, pool: Pool, weights: np.ndarray, final_state: np.ndarray | None) -> None: ...
    def estimate_advantages(
        self,
        pool: Pool,
        gamma: float,
        gae_lambda: float,
        reward_scale: float,
        reward_clip: float,
        advantages: np.ndarray,
        sums: np.ndarray,
        rewards: np.ndarray | None = None,
    ) -> None: ...
    def sum_observations(
        self,
        pool: Pool,
        dtype: str,
        offset: int,
        slots: int,
        origin: np.ndarray,
        stride: int,
        sums: np.ndarray,
    ) -> None: ...
    def is_finite(self, pool: Pool, offset: int, floats: int) -> bool: ...
    def sum_rewards(
        self,
        pool: Pool,
        discount: tuple[float, float, float, float],
        blocks: np.ndarray,
        carried: np.ndarray,
    ) -> tuple[float, ...]: ...
    def find_cells(
        self,
        pool: Pool,
        dtype: str,
        offset: int,
        size: int,
        pools: np.ndarray | None,
        origins: np.ndarray | None,
        scales: np.ndarray | None,
        cells: np.ndarray,
    ) -> None: ...
    def count_visits(
        self,
        blocks: np.ndarray,
        cells: np.ndarray,
        counts: np.ndarray,
        recent: np.ndarray,
        novelty: np.ndarray,
    ) -> None: ...

class Games:
    def __init__(
        self, teams: bytes, first_team: int, quota: int, arrays: dict[str, np.ndarray]
    ) -> None: ...
    def follow(self, rows: Any, block_rows: np.ndarray) -> None: ...

class Seats:
    def __init__(
        self,
        segments: Segments,
        network: Network,
        weights: list[np.ndarray] | None,
        greedy: bool,
        arrays: dict[str, np.ndarray],
    ) -> None: ...

class Role:
    def __init__(
        self, vec: Vec, rows: np.ndarray, pieces: np.ndarray, choices: np.ndarray, dims: np.ndarray
    ) -> None: ...

class Side:
    def __init__(
        self,
        segments: Segments,
        weights: np.ndarray | None,
        state: np.ndarray,
        first_agent: int,
        seats: Seats | None,
        role: Role | None,
        expert_plays: tuple[bool, ...],
        refused: np.ndarray,
        holds: tuple[Any, ...],
        row_by_row: bool,
    ) -> None: ...

class Searcher:
    def __init__(
        self,
        vec: Vec,
        advisers: list[Any],
        simulations: int,
        gamma: float,
        skill: float,
        repeat: int,
        reward_clip: float,
    ) -> None: ...
    @property
    def evaluations(self) -> int: ...
    @property
    def faults(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    def choose(
        self, state: np.ndarray, seed: int, step: int, noise: int, actions: np.ndarray
    ) -> None: ...

def collect(
    vec: Vec,
    buffer: int,
    sides: list[Side],
    games: Games | None,
    searcher: Searcher | None,
    seed: int,
    noise: int,
    asks_expert: bool,
    steps: np.ndarray,
    progress: np.ndarray,
) -> None: ...

class SteppedBuffer:
    def __init__(
        self,
        pool: Pool,
        segments: Segments,
        first_segment: int,
        first_rows: np.ndarray,
        rows: tuple[np.ndarray, ...],
        actions: np.ndarray,
        weights: np.ndarray | None,
        state: np.ndarray,
        draw: tuple[int, int, int, int],
        seats: Seats | None,
        holds: tuple[Any, ...],
        first_row: int = 0,
        row_by_row: bool = False,
    ) -> None: ...
    def hold_actions(self) -> None: ...
    def take_turn(self, step: int) -> None: ...

class Descent:
    def __init__(
        self,
        pool: Pool,
        network: Network,
        weights: np.ndarray,
        momentum: np.ndarray,
        variance: np.ndarray,
        shards: np.ndarray,
        matrices: Sequence[tuple],
        first_for_adam: int,
    ) -> None: ...
    def descend(
        self,
        terms: Sequence[Any],
        pieces: bytes,
        starts: Sequence[int],
        shards: int,
        step: tuple[float, float, float, float, int],
        max_norm: float,
        limit: tuple[int, float],
        probed_pieces: int,
        tapers: bool,
        reduce: Callable[[], object] | None,
    ) -> tuple[int, float, list[float], bool, list[float]]: ...

def draw_batches(
    pool: Pool,
    ring: np.ndarray,
    first: int,
    end: int,
    seed: int,
    records: np.ndarray,
    noise: np.ndarray,
) -> None: ...
def update_sac(
    actor: Descent,
    critics: Descent,
    target: np.ndarray,
    records: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    noise: np.ndarray,
    masks: np.ndarray,
    imitation: object,
    batch_size: int,
    offsets: tuple[int, int],
    losses: tuple[type, type],
    shards: tuple[int, int],
    steps: tuple[tuple, tuple],
    actor_interval: int,
    max_norm: float,
    tau: float,
    temperature: tuple[tuple[float, float], float, float, float],
    anchor: float,
) -> tuple[int, int, tuple[float, float], float, float, float, float]: ...
