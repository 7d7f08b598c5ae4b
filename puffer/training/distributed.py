"""Ranks under torchrun, through torch.distributed."""

import contextlib
import ctypes
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist

from puffer._core.bindings import mark_progress
from puffer.config.schema import Config
from puffer.envs.building.isa_table import ISAS
from puffer.envs.cpu import current_isa, isa_for
from puffer.errors import BadInput, RunFailed
from puffer.policy.placement import prepare_torch
from puffer.ranks import Ranks, Value
from puffer.store.state import decode_state, encode_state
from puffer.system.machine import usable_cpus

POLL = timedelta(seconds=0.2)
NEVER = timedelta(days=20)  # torch's timeouts would count time in which the process was frozen


class TorchRanks(Ranks):
    def __init__(self, timeout: float) -> None:
        super().__init__(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        self.reduce = self.sum
        self._local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.cpus = _take_share_of_cpus(
            self._local_rank, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        )
        self._group: Any = None
        self._timeout, self._abandoned = timeout, False
        torch.set_num_threads(1)
        limit = timedelta(seconds=timeout)
        with self._talking(), _patient_threads():
            store, _, _ = next(dist.rendezvous("env://", self.rank, self.size, timeout=limit))
            store.set_timeout(limit)
            fresh = dist.PrefixStore(self._agree_on_prefix(store, timeout), store)
            dist.init_process_group(
                "gloo", store=fresh, rank=self.rank, world_size=self.size, timeout=NEVER
            )

    def _agree_on_prefix(self, store: Any, timeout: float) -> str:
        """The store keeps its keys across restarts, and machines count restarts differently.

        So each rank makes up a name, and rank 0 answers every name that it sees with its own.
        """
        name = f"puffer/{uuid.uuid4().hex}"
        if self.rank:
            store.set(f"puffer/hello/{self.rank}", name)
            prefix: str = store.get(f"{name}/answer").decode()
            store.add(f"{prefix}/answered", 1)
            return prefix
        deadline = time.monotonic() + timeout
        while store.add(f"{name}/answered", 0) < self.size - 1:
            if time.monotonic() > deadline:
                raise RunFailed(f"not all {self.size} ranks joined within {timeout:g} s")
            for rank in range(1, self.size):
                store.set(f"{store.get(f'puffer/hello/{rank}').decode()}/answer", name)
            time.sleep(0.01)
        return name

    def configure(self, config: Config) -> Config:
        """The ranks of a machine each take a GPU, counting from the one that is named."""
        backend, self._timeout, train = "gloo", config.base.stall_timeout, config.train
        for name in ("acting_device", "device"):
            if not (gpu := re.fullmatch(r"cuda(?::(\d+))?", getattr(train, name) or "")):
                continue
            own = f"cuda:{int(gpu[1] or 0) + self._local_rank}"
            torch.cuda.set_device(prepare_torch(own, train.torch_threads, f"train.{name}"))
            backend = "cpu:gloo,cuda:nccl" if name == "device" else backend
            if self._local_rank:  # rank 0's settings are saved, and stay as they were given
                config = config.with_settings({f"train.{name}": own})
        with self._talking(), _patient_threads():
            self._group = dist.new_group(backend=backend, timeout=NEVER)
        _agree_on_isa(self, train.precision)
        return config

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RunFailed:
            raise
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0][:300]
            raise RunFailed(f"rank {self.rank} lost another rank: {reason}") from error

    def _together(self, operation: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        """Waits for as many polls as make up the timeout, however long each really takes."""
        with self._talking():
            work = operation(*arguments, **options, group=self._group, async_op=True)
            if arguments[0].is_cuda:  # this only orders the streams
                work.wait()
                return
            for _ in range(math.ceil(self._timeout / POLL.total_seconds())):
                with contextlib.suppress(RuntimeError):
                    work.wait(POLL)
                if work.is_completed():
                    work.wait()  # raises if it failed
                    return
                mark_progress()
            self._abandoned = True
            raise RuntimeError(f"no answer in {self._timeout:g} s (base.stall_timeout)")

    def sum(self, values: Value) -> Value:
        self._together(dist.all_reduce, torch.as_tensor(values))
        return values

    def gather(self, value: Value) -> list[Value]:
        content, sizes = encode_state({"value": value}), np.zeros(self.size, np.int64)
        sizes[self.rank] = len(content)
        padded = _as_tensor(content.ljust(self.sum(sizes).max(), b"\0"))
        parts = [torch.empty_like(padded) for _ in range(0 if self.rank else self.size)]
        self._together(dist.gather, padded, parts or None, dst=0)
        return [_decoded(part[: sizes[rank]]) for rank, part in enumerate(parts)]

    def broadcast(self, value: Value) -> Value:
        content = b"" if self.rank else encode_state({"value": value})
        (size,) = self.sum(np.array([len(content)]))
        tensor = _as_tensor(content.ljust(size, b"\0"))
        self._together(dist.broadcast, tensor, src=0)
        return cast(Value, _decoded(tensor))

    def close(self) -> None:
        if self._abandoned:  # destroying the group, now or at exit, would wait for that answer
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._group or dist.group.WORLD))
            return
        with contextlib.suppress(RuntimeError):
            dist.destroy_process_group()


def _agree_on_isa(ranks: Ranks, precision: str) -> None:
    """Kernels round differently on another instruction set, and the weights would drift apart."""
    # Under `auto`, a rank that is refused AMX takes all to float32.
    own = current_isa() if precision == "auto" else isa_for(precision)
    votes = ranks.sum(np.array([name == own for name in ISAS], np.int64))
    used = [name for name, count in zip(ISAS, votes, strict=True) if count]
    if len({ISAS[name].envs for name in used}) > 1:  # the envs are already loaded
        raise BadInput(f"the ranks use {' and '.join(used)}: set PUFFER_ISA=baseline on all")
    os.environ["PUFFER_ISA"] = used[0]


def _take_share_of_cpus(local_rank: int, local_ranks: int) -> int:
    """Ranks wake each other all the time, which draws them onto one CPU unless they are pinned."""
    usable = usable_cpus().usable
    share = max(usable // local_ranks, 1)
    with contextlib.suppress(AttributeError, OSError):
        allowed = sorted(os.sched_getaffinity(0))
        if 1 < local_ranks <= usable == len(allowed):  # under a quota, others use these CPUs too
            os.sched_setaffinity(0, allowed[local_rank * share :][:share])
    return share


@contextlib.contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads started inside do not pre-empt others when they wake.

    On a busy machine gloo's would pre-empt the holder of a lock that they then spin on, which
    triples the mean time of an all-reduce.
    """
    switched = False
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            switched = True
    try:
        yield
    finally:
        if switched:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _decoded(content: torch.Tensor) -> Any:
    return decode_state(content.numpy().tobytes())["value"]
