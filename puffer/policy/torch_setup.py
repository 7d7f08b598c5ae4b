"""Keeping torch to the threads, device and float mode that a run asks for."""

import contextlib
import sys
from collections.abc import Iterator

import torch

from puffer.errors import BadInput


def prepare_torch(device: str, threads: int, key: str = "train.device") -> torch.device:
    """Plain `cuda` becomes the calling thread's GPU, which other threads may then use."""
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    try:
        trial = torch.zeros(1, device=device)
        trial.cpu()
    except Exception as error:  # each backend has its own kind
        reason = str(error).strip().partition("\n")[0][:200]
        way_out = "It takes cpu, or cuda with an NVIDIA GPU and a CUDA build of torch"
        raise BadInput(f"{key} {device!r} cannot be used here. {way_out}. {reason}") from None
    return trial.device


@contextlib.contextmanager
def denormals_flushed() -> Iterator[None]:
    """Late in training they would slow the CPU severalfold."""
    already = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
