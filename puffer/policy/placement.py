"""Where a policy acts and learns, in C or on one of torch's devices, and in what precision."""

import contextlib
import logging
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from puffer._core import bindings
from puffer.config.defaults import Place, acting_place, learning_place
from puffer.config.schema import Config, TrainSettings
from puffer.envs.cpu import current_isa, isa_for
from puffer.errors import BadInput, require_torch
from puffer.policy.architecture import Architecture
from puffer.policy.layers import Layer, graph_of, roundable
from puffer.report.log import announce

if TYPE_CHECKING:
    import torch

# Of whole runs on 16 Xeon cores and an H100. A product is of one weight with one sample.
CORE_PRODUCTS_A_SECOND = 11e9
GPU_SECONDS_A_MINIBATCH, GPU_SECONDS_A_SAMPLE = 8e-4, 8e-8  # however small the network

# Narrower products do not repay rounding their operands, nor moving them through tiles.
LEAST_WIDTHS = {"avx512": 32, "amx": 64}

logger = logging.getLogger("puffer")


def obstacle_to_c(architecture: Architecture, place: Place) -> str:
    """The setting that needs torch; empty if none does."""
    if not architecture.is_built_in:
        return f"policy.network = {architecture.settings.network}"
    return f"{place.key} = {place.device}" if place.device != "cpu" else ""


def obstacle_to_learning(architecture: Architecture, settings: TrainSettings) -> str:
    if settings.losses or settings.has_own_algorithm:
        return "train.losses" if settings.losses else "a train.algorithm of your own"
    return obstacle_to_c(architecture, learning_place(settings))


def torch_device(place: Place, settings: TrainSettings) -> "torch.device":
    require_torch("a network or a loss of your own, a GPU or train.backend = torch")
    if "torch" not in sys.modules:
        announce("importing torch")
    return prepare_torch(place.device, settings.torch_threads, place.key)


def state_size(architecture: Architecture, settings: TrainSettings) -> int:
    if architecture.is_built_in:
        return sum(layer.state_size for layer in graph_of(architecture))
    torch_device(learning_place(settings), settings)
    from puffer.policy.module import build_policy

    return build_policy(architecture).state_size


def warn_if_cpu_is_faster(
    config: Config, networks: Sequence[Architecture], threads: int, samples: int
) -> None:
    """`samples` are those of a minibatch."""
    train = config.train
    is_known = all(net.is_built_in for net in networks) and not train.has_own_algorithm
    if not (train.device.startswith("cuda") and is_known):
        return
    products = samples * max(sum(map(_products, graph_of(net))) for net in networks)
    on_gpu = GPU_SECONDS_A_MINIBATCH + samples * GPU_SECONDS_A_SAMPLE
    if products / (threads * CORE_PRODUCTS_A_SECOND) < on_gpu:
        logger.warning(
            "this network and its minibatches of %s are too small to keep a GPU busy: "
            "train.device = cpu is likely to be faster",
            f"{samples:,}",
        )


def _products(layer: Layer) -> int:
    cells = math.prod(layer.outputs[1:])
    uses = {"conv": cells, "separable": cells, "set": layer.slots, "embedding": 0}
    return uses.get(layer.kind, 1) * sum(map(math.prod, layer.tensors.values()))


def prepare_torch(device: str, threads: int, key: str = "train.device") -> "torch.device":
    """Plain `cuda` becomes the calling thread's GPU, which other threads may then use."""
    import torch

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
    import torch

    already = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)


def precision_of(architecture: Architecture, config: Config) -> str:
    """Gives float32 or bfloat16. Acting and learning must round alike."""
    wanted, isa = config.train.precision, current_isa()
    needs_torch = (
        obstacle_to_learning(architecture, config.train)
        or obstacle_to_c(architecture, acting_place(config, architecture.obs_parts))
        or ("train.backend = torch" if config.train.backend == "torch" else "")
    )
    if wanted == "bfloat16" and needs_torch:
        raise BadInput(f"with {needs_torch}, train.precision must be auto or float32")
    if wanted == "bfloat16" and not bindings.bfloat16_on(isa):
        raise BadInput(
            "train.precision = bfloat16 needs a CPU with avx512_bf16, and the avx512 kernels "
            f"(these are {isa}): use auto or float32"
        )
    is_wide = architecture.settings.hidden_size >= LEAST_WIDTHS.get(isa, math.inf)
    may_round = wanted == "bfloat16" or (wanted == "auto" and is_wide and not needs_torch)
    if not (may_round and roundable(graph_of(architecture))):
        return "float32"
    is_faster = bindings.bfloat16_on(isa_for("bfloat16")) == "faster"
    return "bfloat16" if wanted == "bfloat16" or is_faster else "float32"
