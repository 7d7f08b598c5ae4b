"""The instruction sets. setup.py loads this file alone: keep to the standard library."""

import platform
import sys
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
    extends: str = ""  # a set whose code it shares
    system: str = ""  # the only one that compiles it, as sys.platform names it

    @property
    def width_unit(self) -> int:
        """As PUF_WIDTH_UNIT."""
        return max(self.lanes, 8)

    @property
    def is_native(self) -> bool:
        is_our_machine = not self.machines or platform.machine() in self.machines
        return is_our_machine and self.system in ("", sys.platform)


_X86, _ARM = ("x86_64",), ("aarch64", "arm64")
_AVX2, _AVX512 = ("avx2", "fma"), ("avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl")
_AVX2_FLAGS, _AVX512_FLAGS = (
    tuple(f"-m{feature}" for feature in each) for each in (_AVX2, (*_AVX512, "avx512bf16"))
)

# The fastest come last.
ISAS = {
    "baseline": Isa((), (), (), 4, 2, "baseline"),
    "neon": Isa(_ARM, (), (), 4, 4, "baseline"),
    "avx2": Isa(_X86, _AVX2_FLAGS, _AVX2, 8, 2, "avx2"),
    # Only the bfloat16 products use that extension, and puf_bfloat16_on asks the CPU for it.
    "avx512": Isa(_X86, _AVX512_FLAGS, _AVX512, 16, 4, "avx2"),
    "amx": Isa(
        _X86, _AVX512_FLAGS, (*_AVX512, "avx512bf16", "amx"), 16, 4, "avx2", "avx512", "linux"
    ),
}


def built_isas(emulated: bool = False) -> dict[str, Isa]:
    """With `emulated`, the sets that are for kernels alone run through SIMDe, on AVX2."""
    flags = *_AVX2_FLAGS, "-DPUF_SIMDE", "-include", "tests/c/emulated.h", "-Wno-psabi"
    stand_ins = {
        name: isa._replace(machines=(), flags=(*flags, "-O1"), features=_AVX2)  # -O3 takes minutes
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
        *(f"-DPUF_KERNELS_{each.upper()}" for each in (name, isa.extends) if each),
        *sizes,
    ]


def listing_flag(isas: dict[str, Isa]) -> str:
    """For csrc/isa/listing.c."""

    def test(isa: Isa) -> str:
        tests = (
            "has_amx()" if f == "amx" else f'__builtin_cpu_supports("{f}")' for f in isa.features
        )
        return "&&".join(tests) or "1"

    return "-DPUF_EACH_ISA=" + " ".join(f"ISA({name}, {test(isa)})" for name, isa in isas.items())
