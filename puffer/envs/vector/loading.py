"""Loading an env's binary, and never the old code of a library that has been rebuilt."""

import ctypes
import gc
import hashlib
import os
import weakref
from pathlib import Path

from puffer._core import bindings
from puffer.envs.building.includes import read_source
from puffer.errors import RunFailed

_libc = ctypes.CDLL(None)
_libc.dlopen.restype = ctypes.c_void_p
_digests: dict[str, bytes] = {}  # by each name that the loader may know a library by
_handles: list[tuple[weakref.ref, int]] = []  # of the binaries that bring such libraries


def load(binary: Path, libraries: set[Path], owner: object) -> bindings.Library:
    """`libraries` keep their names when they change. The binary stays while `owner` lives."""
    for path in libraries:
        digest = hashlib.sha256(read_source(path)).digest()
        for name in (path.name, str(path)):
            if _digests.get(name, digest) != digest and not _unload(name):
                raise RunFailed(
                    f"this process still uses another {path.name} than {path} now is: "
                    "delete the envs that were made with it, or restart"
                )
            _digests[name] = digest
    core = bindings.Library(os.fsencode(binary), bool(libraries - {binary}))
    if libraries:
        _handles.append((weakref.ref(owner), core.handle))
    return core


def _unload(name: str) -> bool:
    gc.collect()
    for owner, handle in _handles[:]:
        if owner() is None:
            _handles.remove((owner, handle))
            _libc.dlclose(ctypes.c_void_p(handle))
    if handle := _libc.dlopen(os.fsencode(name), os.RTLD_NOW | os.RTLD_NOLOAD):
        _libc.dlclose(ctypes.c_void_p(handle))
    return not handle
