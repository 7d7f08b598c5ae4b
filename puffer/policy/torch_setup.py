"""Keeping torch to the threads, device and float mode that a run asks for."""

import contextlib
import sys
from collections.abc import Iterator

import torch

from puffer.config.schema import TrainSettings
from puffer.errors import BadInput


def prepare_torch(settings: TrainSettings, local_rank: int = 0) -> torch.device:
    """Plain `cuda` gives each rank on a machine its own GPU."""
    if torch.get_num_threads() != settings.torch_threads:
        torch.set_num_threads(settings.torch_threads)
    try:
        device = torch.device(
            f"cuda:{local_rank}" if settings.device == "cuda" else settings.device
        )
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each backend has its own kind
        reason = str(error).strip().partition("\n")[0][:200]
        raise BadInput(f"train.device {settings.device!r} cannot be used here: {reason}") from None
    return device


@contextlib.contextmanager
def denormals_flushed() -> Iterator[None]:
    """Late in training they would slow the CPU severalfold."""
    already = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
