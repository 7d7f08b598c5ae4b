"""Building the backend that train.backend names."""

from puffer._core.bindings import Pool
from puffer.config.defaults import learning_place
from puffer.config.schema import TrainSettings
from puffer.errors import BadInput
from puffer.experience.rollout import SegmentShape
from puffer.learning.backend import Backend
from puffer.learning.native import NativeBackend
from puffer.policy.placement import obstacle_to_c, torch_device
from puffer.policy.weights import Weights


def open_backend(
    shape: SegmentShape, weights: Weights, settings: TrainSettings, pool: Pool
) -> Backend:
    architecture, place = shape.architecture, learning_place(settings)
    obstacle = obstacle_to_c(architecture, place)
    if obstacle and settings.backend == "native":
        raise BadInput(f"train.backend = native cannot run {obstacle}: use auto or torch")
    if not obstacle and settings.backend != "torch":
        return NativeBackend(shape.packing, weights, settings, pool)
    device = torch_device(place, settings)
    from puffer.learning.autograd import TorchBackend
    from puffer.policy.module import loaded_policy

    return TorchBackend(loaded_policy(architecture, weights).to(device), settings)
