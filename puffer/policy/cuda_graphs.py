"""Capturing a function of tensors once as a CUDA graph, and replaying it in one launch."""

import contextlib
import functools
import gc
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from puffer.report.log import insist

# These run ahead of Python, which must not stop to read a result.
QUEUED_DEVICES = ("cuda",)
MOST_GRAPHS = 8  # each keeps the memory of its activations
TOLERANCE = 1e-3  # of a tensor's length: some kernels add in no fixed order
LEAST_PINNED_BYTES = 1 << 20

Function = Callable[..., Sequence[Tensor]]

# The trainer's thread captures. Meanwhile no other may replay, or draw a random number.
_capturing = threading.RLock()
_pinned: set[int] = set()  # addresses


class CudaGraphs:
    """On another device, or once it is not `in_use`, it simply calls the functions."""

    _is_spoilt = False  # a capture that fails leaves torch unable to make or replay any

    def __init__(self, work: str, device: torch.device, wanted: bool) -> None:
        self._work, self._device = work, device
        self.is_queued = device.type in QUEUED_DEVICES
        self.in_use = wanted and self.is_queued
        self.between_captures = _capturing if self.in_use else contextlib.nullcontext()
        self._placed: dict[Hashable, Tensor] = {}
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]] = {}

    def give_up(self, reason: str) -> None:
        if self.in_use:
            self.in_use, self._placed, self._graphs = False, {}, {}
            _say_once(f"{self._work} uses no CUDA graph, and so is slower: {reason}")

    def place(self, name: Hashable, values: np.ndarray | Tensor) -> Tensor:
        """On the device. For graphs, that is in one tensor for each name, shape and type."""
        given = torch.as_tensor(values)
        if not self.in_use:
            return given.to(self._device)
        if (key := (name, given.shape, given.dtype)) not in self._placed:
            self._placed[key] = given.new_empty(given.shape, device=self._device)
        return self._placed[key].copy_(given, non_blocking=True)

    def pin(self, array: np.ndarray) -> None:
        """For as long as it lives, `place` reads it without the CPU, and without waiting."""
        address = array.ctypes.data
        if not self.in_use or array.nbytes < LEAST_PINNED_BYTES or address in _pinned:
            return
        _pinned.add(address)
        with torch.cuda.device(self._device):
            refused = int(torch.cuda.cudart().cudaHostRegister(address, array.nbytes, 0))
        if not refused:
            weakref.finalize(array, _unpin, address, self._device)
            return
        weakref.finalize(array, _pinned.discard, address)
        with contextlib.suppress(RuntimeError):  # the next kernel's launch reports the refusal
            torch.ones(1, device=self._device)

    def call(
        self,
        name: Hashable,
        function: Function,
        given: Sequence[np.ndarray | Tensor],
        changed: Sequence[Tensor],
    ) -> Sequence[Tensor]:
        """Functions of one name must differ only in the values of tensors that never move.

        `changed` has all that the function both reads and writes. The next call may overwrite
        the results.
        """
        inputs = [self.place((name, index), each) for index, each in enumerate(given)]
        key = name, *(each.shape for each in inputs)
        if self._is_spoilt:
            self.give_up("a capture has failed in this process")
        if key in self._graphs:
            graph, results = self._graphs[key]
            graph.replay()
            return results
        if len(self._graphs) == MOST_GRAPHS:
            self.give_up("its sizes keep changing")
        if self.in_use:
            try:
                with _capturing, torch.cuda.device(self._device):
                    self._graphs[key] = self._checked(lambda: function(*inputs), changed)
                return self._graphs[key][1]
            except Exception as error:  # a user's network may raise any, and will again below
                self.give_up(str(error).strip().partition("\n")[0][:200])
        return function(*inputs)

    def _checked(
        self, function: Function, changed: Sequence[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]:
        """Captures it and replays it once, to the same effect as a call. A failure has none."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        before = [each.clone() for each in changed]
        try:
            with _aside(stream):  # this call also warms up
                expected = [each.clone() for each in (*function(), *changed)]
                with _Capturable(self._device):
                    function()
            results = _capture(function, graph, stream)
            _restore(changed, before)
            graph.replay()
            if not all(map(_are_close, (*results, *changed), expected)):
                raise RuntimeError("a replay gives other results than a call")
        except Exception:
            _restore(changed, before)
            raise
        return graph, results


@contextlib.contextmanager
def _aside(stream: torch.cuda.Stream) -> Iterator[None]:
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


def _capture(
    function: Function, graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream
) -> Sequence[Tensor]:
    gc.collect()  # to free an earlier run's graph in the middle would spoil it
    try:
        # A capture that fails does not leave its stream. Other threads may go on using the GPU.
        with (
            _aside(stream),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            return function()
    except Exception:
        CudaGraphs._is_spoilt = True
        raise


class _Capturable(TorchDispatchMode):
    """Refuses what would spoil a capture, while that still does no harm."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds and makes a cache folder

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, waits = op.overloadpacket.__name__, torch.Tag.data_dependent_output in op.tags
        if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            indices = [each for each in args[1] if each is not None]
            waits = any(x.dtype == torch.bool or x.device != self._device for x in indices)
        elif name == "copy_":
            waits = args[0].device != args[1].device
        elif name == "_to_copy":
            waits = (kwargs or {}).get("device", args[0].device).type != args[0].device.type
        elif name == "lift_fresh":  # torch.tensor has made it
            waits = args[0].device == self._device
        elif torch.Tag.dynamic_output_shape in op.tags:
            waits = True
        if waits:
            raise RuntimeError(f"the network passes values between the CPU and the GPU, in {name}")
        return op(*args, **kwargs or {})


def _restore(tensors: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
    for tensor, copy in zip(tensors, copies, strict=True):
        tensor.copy_(copy)


def _are_close(actual: Tensor, expected: Tensor) -> bool:
    actual, expected = (each.double().nan_to_num(0, 0, 0) for each in (actual, expected))
    return bool(actual.dist(expected) <= TOLERANCE * expected.norm())


def _unpin(address: int, device: torch.device) -> None:
    """Memory that is freed while it is still registered breaks CUDA for the next run."""
    with torch.cuda.device(device):
        torch.cuda.cudart().cudaHostUnregister(address)
    _pinned.remove(address)


@functools.cache
def _say_once(notice: str) -> None:
    """Each team, buffer and evaluation has graphs of its own."""
    insist("%s", notice)
