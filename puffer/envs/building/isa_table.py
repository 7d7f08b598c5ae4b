"""The instruction sets. setup.py loads this file alone: keep to the standard library."""

import platform
from typing import NamedTuple


class Isa(NamedTuple):
    machines: tuple[str, ...]  # that compile it, as platform.machine() names them; () is any
    flags: tuple[str, ...]
    features: tuple[str, ...]  # that the CPU must have, as __builtin_cpu_supports names them
    lanes: int
    tile_vectors: int  # a product keeps six rows of this many vectors in registers
    # Envs are written for 4 or 8 lanes, and fuse multiply-adds only on AVX2. So a set may be for
    # the kernels alone, and name another for the envs.
    envs: str

    @property
    def width_unit(self) -> int:
        """As PUF_WIDTH_UNIT."""
        return max(self.lanes, 8)

    @property
    def is_native(self) -> bool:
        return not self.machines or platform.machine() in self.machines


_X86, _ARM = ("x86_64",), ("aarch64", "arm64")
_AVX2, _AVX512 = ("avx2", "fma"), ("avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl")

# The fastest come last.
ISAS = {
    "baseline": Isa((), (), (), 4, 2, "baseline"),
    "neon": Isa(_ARM, (), (), 4, 4, "baseline"),
    "avx2": Isa(_X86, tuple(f"-m{f}" for f in _AVX2), _AVX2, 8, 2, "avx2"),
    # Only the bfloat16 products use that extension, and puf_bfloat16_on asks the CPU for it.
    "avx512": Isa(_X86, tuple(f"-m{f}" for f in (*_AVX512, "avx512bf16")), _AVX512, 16, 4, "avx2"),
}


def built_isas(emulated: bool = False) -> dict[str, Isa]:
    """With `emulated`, the sets that are for kernels alone run through SIMDe, on any x86 CPU."""
    flags = "-DPUF_SIMDE", "-Wno-psabi", "-O1"  # at -O3 they take minutes to compile
    stand_ins = {
        name: isa._replace(machines=(), flags=flags, features=())
        for name, isa in ISAS.items()
        if emulated and isa.envs != name
    }
    return {name: isa for name, isa in (ISAS | stand_ins).items() if isa.is_native}


def kernel_flags(name: str, isa: Isa) -> list[str]:
    """For csrc/isa/kernels.c."""
    sizes = f"-DPUF_KERNEL_LANES={isa.lanes}", f"-DPUF_TILE_VECTORS={isa.tile_vectors}"
    return [
        *isa.flags,
        f"-DPUF_KERNELS=puf_kernels_{name}",
        f"-DPUF_KERNELS_{name.upper()}",
        *sizes,
    ]


def listing_flag(isas: dict[str, Isa]) -> str:
    """For csrc/isa/listing.c."""

    def test(isa: Isa) -> str:
        return "&&".join(f'__builtin_cpu_supports("{each}")' for each in isa.features) or "1"

    return "-DPUF_EACH_ISA=" + " ".join(f"ISA({name}, {test(isa)})" for name, isa in isas.items())
