"""Where a policy acts and where it learns: each in C, or on one of torch's devices."""

import logging
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from puffer.config.defaults import Place, learning_place
from puffer.config.schema import Config, TrainSettings
from puffer.errors import require_torch
from puffer.policy.architecture import Architecture
from puffer.policy.layers import Layer, graph_of
from puffer.report.announce import announce

if TYPE_CHECKING:
    import torch

# Of whole runs on 16 Xeon cores and an H100. A product is of one weight with one sample.
CORE_PRODUCTS_A_SECOND = 11e9
GPU_SECONDS_A_MINIBATCH, GPU_SECONDS_A_SAMPLE = 8e-4, 8e-8  # however small the network

logger = logging.getLogger("puffer")


def obstacle_to_c(architecture: Architecture, place: Place) -> str:
    """The setting that needs torch; empty if none does."""
    if not architecture.is_built_in:
        return f"policy.network = {architecture.settings.network}"
    return f"{place.key} = {place.device}" if place.device != "cpu" else ""


def torch_device(place: Place, settings: TrainSettings) -> "torch.device":
    require_torch("a network of your own, a GPU or train.backend = torch")
    if "torch" not in sys.modules:
        announce("importing torch")
    from puffer.policy.torch_setup import prepare_torch

    return prepare_torch(place.device, settings.torch_threads, place.key)


def state_size(architecture: Architecture, settings: TrainSettings) -> int:
    if architecture.is_built_in:
        return sum(layer.state_size for layer in graph_of(architecture))
    torch_device(learning_place(settings), settings)
    from puffer.policy.module import build_policy

    return build_policy(architecture).state_size


def warn_if_cpu_is_faster(config: Config, networks: Sequence[Architecture], threads: int) -> None:
    train = config.train
    if not (train.device.startswith("cuda") and all(net.is_built_in for net in networks)):
        return
    samples = config.sac.batch_size if train.algorithm == "sac" else train.minibatch_size
    products = samples * max(sum(map(_products, graph_of(net))) for net in networks)
    on_gpu = GPU_SECONDS_A_MINIBATCH + samples * GPU_SECONDS_A_SAMPLE
    if products / (threads * CORE_PRODUCTS_A_SECOND) < on_gpu:
        logger.warning(
            "this network and its minibatches of %s are too small to keep a GPU busy: "
            "train.device = cpu is likely to be faster",
            f"{samples:,}",
        )


def _products(layer: Layer) -> int:
    uses = {"conv": math.prod(layer.outputs[1:]), "set": layer.slots, "embedding": 0}
    return uses.get(layer.kind, 1) * sum(map(math.prod, layer.tensors.values()))
