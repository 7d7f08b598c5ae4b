"""Which instruction set's builds this process runs."""

import os

from puffer._core import bindings
from puffer.envs.building.isa_table import ISAS
from puffer.errors import BadInput, suggestion


def supported_isas() -> list[str]:
    """The fastest comes last."""
    return [name for name in ISAS if bindings.runs_isa(name)]


def current_isa() -> str:
    isas = supported_isas()
    isa = os.environ.get("PUFFER_ISA", "").lower() or isas[-1]
    if isa not in isas:
        raise BadInput(f"PUFFER_ISA={isa}: this CPU runs {', '.join(isas)}{suggestion(isa, isas)}")
    return isa
