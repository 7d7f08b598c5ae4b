"""A batch of Python envs, in this process or in workers."""

import contextlib
import itertools
import math
import mmap
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from puffer._core import bindings
from puffer.config.parameters import INT32_MAX
from puffer.config.schema import PolicySettings
from puffer.envs.python.definitions import PythonDefinition, is_vector
from puffer.envs.python.forked import ForkedHost
from puffer.envs.python.hosts import LocalHost, Share
from puffer.envs.python.readers.base import Exchange, Growth, Infos, Make, Reader, Watcher
from puffer.envs.python.readers.single import SingleReader
from puffer.envs.python.readers.turns import TurnReader
from puffer.envs.python.readers.vector import VectorReader
from puffer.envs.python.scheduled import Ranges, sort_keys
from puffer.envs.python.survey import new_exchange, seconds_a_step, survey
from puffer.envs.python.tally import Outcome, Tally
from puffer.envs.vector.rows import Ended, Layout, block_size, means_of, split
from puffer.envs.vector.teacher import Teacher
from puffer.errors import BadInput
from puffer.system.machine import check_fits
from puffer.system.processes import SharedArrays

MAX_ENVS = 1 << 20
STEP_BYTES = 60  # the least that training keeps for a step of a row, beside its observations
WORKER_BYTES = 1 << 21  # the least
# Workers repay their hand-offs when a step of one env, and of each worker's envs, takes this long.
SLOW_ENV_SECONDS, SLOW_WORKER_SECONDS = 25e-6, 250e-6
MOST_WAITING_WORKERS = 64


class BatchOptions(NamedTuple):
    envs: int  # a vector env of a size of its own overrules this
    threads: int
    buffers: Callable[[int, int], int]  # of the blocks, and of what would be usual
    seed: int
    rank: int
    stall_timeout: float
    policy: PolicySettings  # its encoders say how observations are read
    recording: bool
    asks_expert: bool
    obeys_masks: bool
    schedule: Ranges
    horizon: int = 1
    teacher: Teacher | None = None


def shared_zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Forked workers share it. Being anonymous, it does not count against /dev/shm."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size + 1), np.uint8, size).view(dtype).reshape(shape)


def _outcome_in(exchange: Exchange) -> Outcome:
    rows = exchange.rows
    ends = rows.terminated, rows.truncated, rows.over
    return Outcome(exchange.taken, rows.rewards, *ends, exchange.scores)


def _close_hosts(hosts: list[list[LocalHost | ForkedHost]]) -> None:
    while hosts:
        for host in hosts.pop(0):
            host.close()


class PythonEnvs:
    metrics: tuple[str, ...] = ()
    is_native, shortest_limit, repeat = False, 1, 1
    state_layout, state_bytes = None, 0

    def __init__(
        self, env: PythonDefinition, values: Mapping[str, Any], options: BatchOptions
    ) -> None:
        if options.envs > MAX_ENVS:
            raise BadInput(f"vec.total_agents may be at most {MAX_ENVS:,} for a Python env")
        self.name, self._definition, self.teacher = env.reference, env, options.teacher
        self._hosts: list[list[LocalHost | ForkedHost]] = []  # by buffer
        weakref.finalize(self, _close_hosts, self._hosts).atexit = False
        self._agent_logs: np.ndarray | None = None
        self._watched: list[deque[list[Any]]] = []
        bindings.trace_faults()
        self._scheduled = sort_keys(lambda more: env.make({**values, **more}, 1), options.schedule)
        first = {**values, **self._scheduled.arguments}

        def make(count: int, arguments: Mapping[str, Any] | None = None) -> Any:
            return env.make(first | dict(arguments or {}), count, options.recording)

        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            self._open(*self._plan(make, values["vectorizer"], options), options)
            undo.pop_all()
        self.has_time_limit = self._found.has_time_limit or bool(values["max_steps"])

    def _plan(self, make: Make, mode: str, options: BatchOptions) -> tuple[Make, int]:
        """Gives what makes the envs, and the number of workers."""
        sample = make(options.envs)
        with contextlib.ExitStack() as unused:
            unused.callback(getattr(sample, "close", lambda: None))
            self._found = found = survey(self.name, sample, options.policy, options.obeys_masks)
            self.spaces, self.frame_rate = found.traits.spaces, found.frame_rate
            self.action_space = found.traits.action
            self.teams, self.agents_wait = found.traits.teams, found.reader is TurnReader
            self.roles, self.has_expert = found.traits.roles, found.traits.has_expert
            count = int(sample.num_envs) if is_vector(sample) else options.envs
            workers = 0 if is_vector(sample) else self._workers(sample, mode, options)
            blocks = split(count, block_size(count, found.traits.agents))
            # Envs in this process cannot step while the policy runs: more buffers would only cost.
            buffers = options.buffers(len(blocks), 2 if workers else 1)
            self.layout = Layout(blocks, found.traits.agents, buffers)
            if is_vector(sample) and self.layout.buffers == 1:
                unused.pop_all()
                return lambda _: sample, 0
        return make, workers

    def _workers(self, sample: Any, mode: str, options: BatchOptions) -> int:
        most = min(options.threads, options.envs)
        if mode not in ("auto", "vector"):
            return {"sync": 0, "workers": most, "async": options.envs}[mode]
        if options.envs < 2 or sys.platform != "linux":  # elsewhere a fork is not safe
            return 0
        seconds, busy = seconds_a_step(sample, self._found)
        if seconds - busy > max(busy, SLOW_WORKER_SECONDS):  # it mostly waits, and needs no core
            wanted = math.ceil(options.threads * seconds / max(busy, SLOW_ENV_SECONDS))
            return min(wanted, options.envs, max(options.threads, MOST_WAITING_WORKERS))
        repaid = min(int(seconds * options.envs / SLOW_WORKER_SECONDS), most)
        return repaid if repaid > 1 and seconds >= SLOW_ENV_SECONDS else 0

    def _open(self, make: Make, workers: int, options: BatchOptions) -> None:
        layout, (reader, traits, *_) = self.layout, self._found
        # What is still to come must fit beside the envs. A step may have a final observation too.
        beside = layout.rows * options.horizon * (2 * self.spaces.obs_bytes + STEP_BYTES)
        what = f"{layout.envs:,} envs of {self.name}"
        check_fits(beside + 2 * layout.rows * self.spaces.obs_bytes, f"the steps of {what}")
        if workers > options.threads:
            check_fits(workers * WORKER_BYTES, f"{workers:,} workers")
        traits = traits._replace(asks_expert=options.asks_expert, teacher=options.teacher)
        exchange = new_exchange(traits, layout.rows, shared_zeros)
        self.rows, self.workers = exchange.rows, workers
        self._exchanges = [exchange.select(layout.rows_of(each)) for each in range(layout.buffers)]
        self.forget_episodes()
        self._outcomes = [_outcome_in(each) for each in self._exchanges]
        has_a_core, growth = workers <= options.threads, Growth(what, layout.envs, 0, beside)
        for buffer in range(layout.buffers):
            self._hosts.append([])
            for first, end in self._shares(buffer, workers):
                own = exchange.select(slice(first * traits.agents, end * traits.agents))
                share = Share(self.name, buffer, first, end)
                if workers:
                    growth = Growth(what, end - first, layout.envs, beside)
                new_reader = partial(reader, traits, own, growth=growth)
                self._hosts[-1].append(
                    ForkedHost(share, new_reader, make, options.stall_timeout, has_a_core)
                    if workers
                    else LocalHost(share, new_reader, make)
                )
        self._ask_all("open", options.seed, options.rank * layout.envs)

    def _shares(self, buffer: int, workers: int) -> Iterator[tuple[int, int]]:
        blocks = self.layout.blocks_of(buffer)
        first, end = self.layout.first_envs[[blocks.start, blocks.stop]].tolist()
        count = max(math.ceil(workers * (end - first) / self.layout.envs), 1)
        return itertools.pairwise(first + (end - first) * i // count for i in range(count + 1))

    def _ask_all(self, method: str, argument: object, first_env: int) -> None:
        hosts = list(itertools.chain(*self._hosts))
        for host in hosts:
            host.send(method, argument, first_env + host.share.first_env)
        for host in hosts:
            host.recv()

    def watch(self, new_watcher: Callable[[Reader, int], Watcher]) -> list[deque[list[Any]]]:
        """Before `start`. A watcher is given its reader and that one's first env. Gives a queue for
        each buffer, to which every `drain_logs` adds a list of what its watchers have seen."""
        self._ask_all("watch", new_watcher, 0)
        self._watched = [deque() for _ in self._hosts]
        return self._watched

    def _drain_watchers(self, buffer: int) -> None:
        for host in self._hosts[buffer]:
            host.send("drain_watcher")
        self._watched[buffer].append([x for host in self._hosts[buffer] for x in host.recv()])

    @property
    def is_vector(self) -> bool:
        return self._found.reader is VectorReader

    def start_from(self, first_seed: int) -> None:
        quota, keeps = self._tallies[0].quota, self._tallies[0].keeps_episodes
        self.forget_episodes()
        if quota < INT32_MAX:
            self.set_quota(quota)
        if keeps:
            self.keep_episodes(0)
        self.start(None, first_seed)

    def start(self, seed: int | None, first_env: int = 0) -> None:
        self._ask_all("reset", seed, first_env)
        for tally, exchange in zip(self._tallies, self._exchanges, strict=True):
            tally.restart()
            exchange.scores.fill(np.nan)

    def forget_episodes(self) -> None:
        """And any quota, so that after `start` they count as new envs would."""
        self._reported = threading.Event()
        if self._found.reports_scores:
            self._reported.set()
        for array in self.rows.rewards, self.rows.terminated, self.rows.truncated, self.rows.over:
            array[:] = 0
        self._tallies = [
            Tally(x.resting, self.layout.agents, self._reported) for x in self._exchanges
        ]

    def step(self, actions: np.ndarray) -> bool:
        for buffer in range(self.layout.buffers):
            self.send(buffer, actions[self.layout.rows_of(buffer)])
        for buffer in range(self.layout.buffers):
            self.recv(buffer)
        return True

    def send(self, buffer: int, actions: np.ndarray) -> bool:
        self._exchanges[buffer].actions[...] = actions
        for host in self._hosts[buffer]:
            host.send("step")
        return True

    def recv(self, buffer: int) -> None:
        infos: Infos = {}
        for host in self._hosts[buffer]:
            if given := host.recv():
                infos |= self._in_buffer(host, given)
        self._tallies[buffer].add(self._outcomes[buffer], infos)
        self._tallies[buffer].rest_finished()

    def _in_buffer(self, host: LocalHost | ForkedHost, infos: Infos) -> Infos:
        """From the host's rows to its buffer's."""
        share, layout = host.share, self.layout
        first = share.first_env * layout.agents - layout.rows_of(share.buffer).start
        return {first + row: numbers for row, numbers in infos.items()}

    def run_in_workers(
        self,
        buffer: int,
        work: Callable[..., dict[int, Infos]],
        argument: Callable[[slice], object],
        memories: Sequence[SharedArrays],
    ) -> dict[int, dict[int, Infos]]:
        """Each calls `work` with its reader, the `argument` for its rows, and the memories. That
        gives the last infos by step, and this gives them by buffer and step."""
        hosts = [host for each in self.layout.buffers_of(buffer) for host in self._hosts[each]]
        for host in hosts:
            assert isinstance(host, ForkedHost)
            first, end = (env * self.layout.agents for env in host.share[2:])
            host.send("run", work, argument(slice(first, end)), *map(host.lend, memories))
        infos: dict[int, dict[int, Infos]] = {each: {} for each in self.layout.buffers_of(buffer)}
        for host in hosts:
            for step, given in host.recv().items():
                infos[host.share.buffer].setdefault(step, {}).update(self._in_buffer(host, given))
        return infos

    def count_steps(
        self, buffer: int, outcomes: Sequence[np.ndarray], infos: dict[int, dict[int, Infos]]
    ) -> None:
        """Those that workers took by themselves. Takes an Outcome's arrays as [steps, rows]."""
        first = self.layout.rows_of(buffer).start
        for each in self.layout.buffers_of(buffer):
            rows = self.layout.rows_of(each)
            own = (array[:, rows.start - first : rows.stop - first] for array in outcomes)
            self._tallies[each].add_steps(Outcome(*own), infos[each])
            self._tallies[each].rest_finished()

    def ask_expert(self, buffer: int, actions: np.ndarray) -> None:
        actions[:] = self._exchanges[buffer].expert_actions

    def wants_advice(self, is_wanted: bool) -> None:
        for each in self._exchanges:
            each.unasked[:] = not is_wanted

    def drain_logs(self, buffer: int, logs: np.ndarray) -> None:
        layout, everything = self.layout, buffer == bindings.ALL_BUFFERS
        for each in self.layout.buffers_of(buffer):
            if self._watched:
                self._drain_watchers(each)
            blocks = layout.blocks_of(each)
            firsts = (layout.first_envs[blocks] - layout.first_envs[blocks.start]) * layout.agents
            by_row = self._tallies[each].drain()
            own = logs[blocks] if everything else logs
            own[:, : by_row.shape[1]] = np.add.reduceat(by_row, firsts)
            if self._agent_logs is not None:
                by_env = by_row.reshape(-1, layout.agents, by_row.shape[1])
                sums = np.add.reduceat(by_env, firsts // layout.agents)
                self._agent_logs[blocks, :, : by_row.shape[1]] += sums
            if self._reported.is_set():
                self._definition.reports_scores = True
            elif self._definition.reports_scores is None and self._tallies[each].shows_no_reports():
                self._definition.reports_scores = False

    def agent_logs(self) -> np.ndarray:
        if self._agent_logs is None:
            shape = len(self.layout.block_envs), self.layout.agents, bindings.LOG_SIZE
            self._agent_logs = np.zeros(shape)
        return self._agent_logs

    def set_parameters(self, values: Mapping[str, float]) -> None:
        for host in itertools.chain(*self._hosts):
            host.send("follow_schedule", *self._scheduled.split(values))
            host.recv()

    def repeat_actions(self, repeat: int) -> None:
        if repeat > 1 and self._found.reader is SingleReader:
            self._ask_all("repeat_actions", repeat, 0)
            self.repeat = repeat

    def spread_phases(self, horizon: int) -> None:
        self._ask_all("spread_phases", horizon, 0)

    def set_quota(self, episodes: int) -> None:
        for tally in self._tallies:
            tally.set_quota(episodes, self._definition.reports_scores)

    def keep_episodes(self, steps: int) -> None:
        for tally in self._tallies:
            tally.keeps_episodes = True

    def take_episodes(self) -> list[Ended]:
        return [
            Ended(
                self.layout.rows_of(buffer).start + x.row,
                x.score,
                x.length,
                {**x.info, "episode_return": x.total},
            )
            for buffer, tally in enumerate(self._tallies)
            for x in tally.drained
        ]

    def info_means(self, of_drained: bool = False) -> dict[str, float]:
        """`of_drained` takes just the episodes of the last `drain_logs`."""
        infos = [
            [e.info for e in t.drained] if of_drained else t.infos.copy() for t in self._tallies
        ]
        return means_of([*itertools.chain(*infos)])

    def met_quota(self) -> bool:
        return all(tally.met_quota() for tally in self._tallies)

    def cut_episodes(self) -> None:
        for tally in self._tallies:
            tally.cut_episodes()

    def render(self, env: int) -> np.ndarray:
        *_, host = (each for each in itertools.chain(*self._hosts) if each.share.first_env <= env)
        host.send("render", env - host.share.first_env)
        if np.ndim(frame := host.recv()) != 3:
            raise BadInput(f'{self.name} gave no picture: it needs the render_mode "rgb_array"')
        return np.array(frame, np.uint8)[..., :3]

    def can_load(self, layout: object) -> bool:
        return False

    def save(self) -> np.ndarray:
        raise TypeError("a Python env's state cannot be saved")

    def load(self, memory: np.ndarray) -> None:
        raise TypeError("a Python env's state cannot be loaded")

    def close(self) -> None:
        _close_hosts(self._hosts)
