"""The precision of a run's matrix products. Acting and learning must round alike."""

from puffer._core import bindings
from puffer.config.devices import acting_place, learning_place
from puffer.config.schema import Config
from puffer.envs.building.isa import current_isa
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of, roundable
from puffer.policy.placement import obstacle_to_c

LEAST_WIDTH = 32  # narrower products do not repay rounding their operands


def precision_of(architecture: Architecture, config: Config) -> str:
    """Gives float32 or bfloat16."""
    wanted, speed = config.train.precision, bindings.bfloat16_on(current_isa())
    needs_torch = (
        obstacle_to_c(architecture, learning_place(config.train))
        or obstacle_to_c(architecture, acting_place(config, architecture.obs_parts))
        or ("train.backend = torch" if config.train.backend == "torch" else "")
    )
    if wanted == "bfloat16" and needs_torch:
        raise BadInput(f"with {needs_torch}, train.precision must be auto or float32")
    if wanted == "bfloat16" and not speed:
        raise BadInput(
            "train.precision = bfloat16 needs a CPU with avx512_bf16, and the avx512 kernels "
            f"(these are {current_isa()}): use auto or float32"
        )
    repays = (
        speed == "faster" and not needs_torch and architecture.settings.hidden_size >= LEAST_WIDTH
    )
    rounds = wanted == "bfloat16" or (wanted == "auto" and repays)
    return "bfloat16" if rounds and roundable(graph_of(architecture)) else "float32"
