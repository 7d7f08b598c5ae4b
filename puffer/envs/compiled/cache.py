"""Machine code for a class: from this process, from the user's cache, or newly compiled."""

import contextlib
import logging
import pickle
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from puffer._core import bindings
from puffer.envs.building.binaries import writable_cache
from puffer.envs.compiled.layout import Layout
from puffer.envs.compiled.plain import failure
from puffer.envs.compiled.program import Program, place
from puffer.errors import import_extra

logger = logging.getLogger("puffer")

_loaded: dict[str, Any] = {}  # numba's results, by digest. It cannot unload one
_lock = threading.Lock()


class CompiledCalls:
    """As ClassConfig takes it."""

    def __init__(self, name: str, program: Program, layout: Layout, spare: Path | None) -> None:
        self._name, self._program = name, program
        layout = layout._replace(others={k: program.frozen(v) for k, v in layout.others.items()})
        digest = program.digest(layout)
        with _lock:
            if digest not in _loaded:
                _loaded[digest] = _cached(name, program, layout, writable_cache(spare))
        code = _loaded[digest]
        self.address = code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name)

    def explained(self, error: BaseException, places: list[tuple[int, int]]) -> BaseException:
        codes = [(self._program.functions[number].code, line) for number, line in places]
        lines = [place(code, code.co_firstlineno + line) for code, line in reversed(codes)]
        return failure(self._name, error, lines)


def _cached(name: str, program: Program, layout: Layout, cache: Path) -> Any:
    numba = import_extra("numba", "numba")
    import llvmlite.binding
    from numba.core import compiler, compiler_lock, registry, runtime, serialize

    with compiler_lock.global_compiler_lock:
        for symbol, address in bindings.CLASS_SYMBOLS.items():
            llvmlite.binding.add_symbol(symbol, address)
        context = registry.cpu_target.target_context
        runtime.rtsys.initialize(context)
        tools = sys.version, np.__version__, numba.__version__, context.codegen().magic_tuple()
        ours = [each.read_bytes() for each in sorted(Path(__file__).parent.glob("*.py"))]
        digest = program.digest(layout, tools, ours)
        path = cache / f"class-{digest}.numba"
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            return compiler.CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        code = _compiled(name, program, layout, digest)
        if code.library.has_dynamic_globals:
            logger.warning(
                "%s cannot be cached, since its methods read a global array of over a megabyte, or "
                "call a ctypes function. Such an array can be set as an attribute, in setup",
                name,
            )
            return code
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=cache) as scratch:
            Path(scratch, "out").write_bytes(serialize.dumps(code._reduce()))
            Path(scratch, "out").replace(path)
        return code


def _compiled(name: str, program: Program, layout: Layout, digest: str) -> Any:
    logger.info("compiling %s, which later runs need not do", name)
    bindings.mark_progress(bindings.COMPUTING)
    try:
        from puffer.envs.compiled.entry import compile_entry

        return compile_entry(name, program, layout, digest)
    finally:
        bindings.mark_progress()
