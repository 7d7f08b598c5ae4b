"""Builds the C core, its bindings and every bundled env. Unchanged sources come from build/cache.

PUFFER_OPENMP=1 and PUFFER_DEBUG=1 select those builds, and PUFFER_SIMDE=1 one that emulates the
NEON, AVX-512 and AMX kernels. CC and CFLAGS are honoured, but the core's -O is PUFFER_OPTIMIZE.
PUFFER_KERNELS names the only instruction sets that are built, for the slow checks.
"""

import importlib.util
import json
import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
CACHE = ROOT / "build" / "cache"
CSRC = ROOT / "csrc"
INCLUDE, KERNELS, LISTING = CSRC / "include", CSRC / "isa/kernels.c", CSRC / "isa/listing.c"
OPENMP = os.environ.get("PUFFER_OPENMP") == "1"
DEBUG = os.environ.get("PUFFER_DEBUG") == "1"
EMULATED = os.environ.get("PUFFER_SIMDE") == "1"
OPTIMIZE = "-O" + os.environ.get("PUFFER_OPTIMIZE", "3")
DEBUG_FLAGS = ["-Og", "-g"] if DEBUG else []


def import_alone(name: str) -> ModuleType:
    """The package itself cannot be imported before it is built."""
    spec = importlib.util.spec_from_file_location(Path(name).stem, ROOT / "puffer" / name)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


compiler, isa_table = map(import_alone, ("system/compiler.py", "envs/building/isa_table.py"))
ISAS = isa_table.built_isas(EMULATED)
KERNEL_ISAS = {name: ISAS[name] for name in os.environ.get("PUFFER_KERNELS", "").split() or ISAS}


def compile_object(source: Path, *flags: str) -> str:
    common = [*compiler.COMMON_FLAGS, OPTIMIZE, "-pthread", f"-I{INCLUDE}", f"-I{CSRC}", "-c"]
    return str(compiler.compile_cached(source, [*common, *flags, *DEBUG_FLAGS], CACHE, ".o").path)


def compile_bindings() -> str:
    from Cython.Build import cythonize

    (generated,) = cythonize("puffer/_core/bindings.pyx", build_dir="build/cython", quiet=True)
    folders = [sysconfig.get_path("include"), ROOT / "puffer" / "_core"]
    flags = min(OPTIMIZE, "-O2"), "-w", *(f"-I{folder}" for folder in folders)
    return compile_object(ROOT / generated.sources[0], *flags)


def compile_core(workers: ThreadPoolExecutor) -> list[str]:
    jobs = [workers.submit(compile_bindings)]
    for name, isa in KERNEL_ISAS.items():
        jobs.append(workers.submit(compile_object, KERNELS, *isa_table.kernel_flags(name, isa)))
    listing = [isa_table.listing_flag(KERNEL_ISAS), *(["-DPUF_SIMDE"] if EMULATED else [])]
    jobs.append(workers.submit(compile_object, LISTING, *listing))
    for source in sorted(
        {*CSRC.glob("*/*.c"), *ROOT.glob("puffer/_core/*.c")} - {KERNELS, LISTING}
    ):
        jobs.append(workers.submit(compile_object, source, *(["-fopenmp"] if OPENMP else [])))
    return [job.result() for job in jobs]


def bundled_files(workers: ThreadPoolExecutor) -> dict[str, bytes]:
    """The content of puffer/_bundled."""
    sources = {f"include/{path.relative_to(INCLUDE)}": path for path in INCLUDE.rglob("*.h")}
    sources |= {str(path.relative_to(ROOT)): path for path in ROOT.glob("envs/*/*.*")}
    # A page steps its env with the same code.
    shared = [CSRC / "system" / "system.h", *CSRC.glob("vec/*.[ch]")]
    shared += [CSRC / "search" / f"{name}.h" for name in ("tree", "root", "model")]
    sources |= {f"runtime/{path.relative_to(CSRC)}": path for path in shared}
    binaries = {}
    for folder in sorted(ROOT.glob("envs/*/")):
        source = folder / f"{folder.name}.c"
        if not source.exists():
            continue
        for isa in {each.envs for each in KERNEL_ISAS.values()}:
            flags = [*compiler.env_flags(ISAS[isa].flags, INCLUDE), *DEBUG_FLAGS, "-shared", "-lm"]
            binaries[f"envs/{folder.name}/{isa}.so"] = workers.submit(
                compiler.compile_cached, source, flags, CACHE, ".so"
            )
    sources |= {name: job.result().path for name, job in binaries.items()}
    build = {"compiler": compiler.version(), "openmp": OPENMP, "debug": DEBUG}
    files = {name: path.read_bytes() for name, path in sources.items()}
    return files | {"build.json": json.dumps(build).encode()}


def mirror(files: dict[str, bytes], folder: Path) -> None:
    """Replaces files rather than rewriting them, since a running process may have them mapped."""
    for path in [
        *folder.glob("envs/*/*"),
        *folder.glob("include/**/*.h"),
        *folder.glob("runtime/*/*"),
    ]:
        if str(path.relative_to(folder)) not in files:
            path.unlink()
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            fresh = path.with_name(f".{path.name}.{os.getpid()}")
            fresh.write_bytes(content)
            fresh.replace(path)


class BuildEverything(build_ext):
    def run(self) -> None:
        in_tree = self.inplace or self.editable_mode
        try:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as workers:
                self.extensions[0].extra_objects = compile_core(workers)
                files = bundled_files(workers)
        except (compiler.CompilerError, OSError) as error:
            raise CompileError(str(error)) from None
        mirror(files, (ROOT if in_tree else Path(self.build_lib)) / "puffer" / "_bundled")
        self.force = True  # only the link is left, and which objects it takes may have changed
        super().run()


setup(
    ext_modules=[
        Extension(
            "puffer._core.bindings",
            sources=[],
            libraries=["m", "dl", *(["rt"] if sys.platform == "linux" else [])],
            extra_link_args=["-pthread", *(["-fopenmp"] if OPENMP else [])],
        )
    ],
    cmdclass={"build_ext": BuildEverything},
)
