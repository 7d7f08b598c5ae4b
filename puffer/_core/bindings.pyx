# cython: language_level=3, auto_pickle=False
"""The C core. Each call checks its arguments, releases the GIL and makes one C call.

The parts are one module because they share the core's thread-local state.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_RECORDS_RO, PyBUF_WRITABLE,
    PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer,
)
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

cimport puffer._core.c as c

CACHE_LINE = c.PUF_CACHE_LINE
MAX_ACTION_DIMS = c.PUF_MAX_ACTION_DIMS
LOG_SIZE = c.PUF_LOG_SIZE
MOST_SUMS = c.PUF_MOST_SUMS
MOST_MOVES = 1 << 16  # as PufEdge holds them
STRIP_ROWS = c.PUF_STRIP_ROWS
PANEL_WIDTH = c.PUF_PANEL_WIDTH
# As PufLayerKind.
LAYER_KINDS = ("input", "join", "linear", "conv", "embedding", "norm", "mingru", "lstm", "output",
               "pad", "sum", "set", "pick", "stamp", "separable", "survey",
               "things", "near", "attend")
OBS_TYPES = ("float32", "uint8")  # as PufObsType
ACTIVATIONS = ("", "relu", "tanh", "gelu")  # as PufActivation
FRESH, GREEDY, DRIFTING, STEADY = c.PUF_FRESH, c.PUF_GREEDY, c.PUF_DRIFTING, c.PUF_STEADY
ALL_BUFFERS = c.PUF_ALL_BUFFERS
COMPUTING = c.PUF_COMPUTING
HAS_OPENMP = c.puf_built_with_openmp()


cdef void *address(array, size_t size, int access=PyBUF_WRITABLE) except? NULL:
    """Of a contiguous array of exactly `size` bytes, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | access)
    cdef void *start = view.buf
    cdef size_t actual = view.len
    PyBuffer_Release(&view)
    if actual != size:
        raise ValueError(f"expected an array of {size} bytes, not {actual}")
    return start


cdef void *allocate(size_t size) except NULL:
    cdef void *memory = c.puf_allocate(size)
    if not memory:
        raise MemoryError(f"cannot allocate {size} bytes")
    return memory


cdef str text(const char *utf8):
    return utf8.decode("utf-8", "replace") if utf8 else ""


def address_of(array):
    """Of its first element."""
    return <size_t>address(array, array.nbytes, 0)


def count_openmp_team(int threads):
    with nogil:
        threads = c.puf_count_openmp_team(threads)
    return threads


cdef class Pool:
    """Worker threads. They end with the last reference to the pool."""

    cdef c.PufPool *pool

    def __cinit__(self, int threads):
        if threads < 1:
            raise ValueError("a pool needs a thread")
        self.pool = c.puf_pool_create(threads)
        if not self.pool:
            raise MemoryError

    def __dealloc__(self):
        c.puf_pool_destroy(self.pool)

    @property
    def threads(self):
        return c.puf_pool_threads(self.pool)

    def limit_teams(self, int size):
        c.puf_pool_limit_teams(self.pool, size)


include "library.pxi"
include "class_env.pxi"
include "vec.pxi"
include "policy.pxi"
include "rollout.pxi"
include "seating.pxi"
include "fused.pxi"
include "search.pxi"
include "stepped.pxi"
include "descent.pxi"
include "sac.pxi"
include "watchdog.pxi"
