"""The precision of a run's matrix products. Acting and learning must round alike."""

import math

from puffer._core import bindings
from puffer.config.defaults import acting_place, learning_place
from puffer.config.schema import Config
from puffer.envs.building.isa import current_isa, isa_for
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.layers import graph_of, roundable
from puffer.policy.placement import obstacle_to_c

# Narrower products do not repay rounding their operands, nor moving them through tiles.
LEAST_WIDTHS = {"avx512": 32, "amx": 64}


def precision_of(architecture: Architecture, config: Config) -> str:
    """Gives float32 or bfloat16."""
    wanted, isa = config.train.precision, current_isa()
    needs_torch = (
        obstacle_to_c(architecture, learning_place(config.train))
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
