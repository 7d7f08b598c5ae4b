from cpython.pycapsule cimport PyCapsule_New

MOST_CLASS_ACTIONS = c.PUF_MOST_CLASS_ACTIONS


cdef class ClassLibrary(Library):
    """An env that is a Python class. `methods` has a bit for each PufMethod that it has."""

    cdef uint32_t methods
    cdef object reader

    def __init__(self, str name, str summary, uint32_t methods, bint renders, reader):
        self.env, self.methods, self.reader = c.puf_class_env(methods), methods, reader
        self.describe()
        self.name, self.summary = name, summary
        self.renders, self.reads_levels = renders, reader is not None

    def read_levels(self, bytes source, int32_t skip_beyond=0):
        return self.reader(source)


cdef int copy_shape(int32_t *to, tuple shape) except -1:
    for axis, side in enumerate(shape[:c.PUF_MAX_OBS_RANK]):
        to[axis] = side
    return 0


@cython.final
cdef class ClassConfig:
    """A PufClass. `spec` has PufSpec's fields, with its texts as bytes, and lists that fit.

    `calls` has the `address` of its compiled function, or else is called with a method and the words
    of a PufCall. It also turns an exception and its places into the one to raise.
    """

    cdef c.PufClass config
    cdef ClassLibrary library
    cdef object calls, borrowed

    def __cinit__(self, ClassLibrary library not None, dict spec, calls, constants, first_state,
                  obs_info, bint steps_agents):
        cdef c.PufClass *config = &self.config
        self.library, self.calls = library, calls
        self.borrowed = spec, constants, first_state, obs_info
        config.call = call_in_python
        if calls.address:
            config.call = <void (*)(int32_t, const c.PufCall *) noexcept nogil><size_t>calls.address
        config.owner, config.has_failed = <void *>self, &library.has_failed
        config.constants = address(constants, constants.nbytes, 0)
        config.first_state = address(first_state, first_state.nbytes, 0)
        config.obs_info = <c.PufObsInfo *>address(obs_info, obs_info.nbytes, 0)
        config.methods, config.steps_agents = library.methods, steps_agents
        config.spec.env_bytes = first_state.nbytes
        self.describe_spaces(&config.spec, spec)
        self.describe_play(&config.spec, spec)

    cdef describe_spaces(self, c.PufSpec *to, dict spec):
        for i, (name, shape, kind, is_set) in enumerate(spec["obs_parts"]):
            if name:
                to.obs_parts[i].name, to.obs_parts[i].type = <bytes>name, kind
                to.obs_parts[i].is_set = is_set
                copy_shape(to.obs_parts[i].shape, shape)
            else:
                to.obs_type = kind
                copy_shape(to.obs_shape, shape)
        cdef c.PufActionPart *part
        for i, (name, kind, size, low, high, among, rows, each) in enumerate(spec["action_parts"]):
            part = &to.action_parts[i]
            part.name, part.type, part.size = <bytes>name, kind, size
            part.low, part.high, part.rows, part.each = low, high, rows, each
            if among is not None:
                part.among = <bytes>among
        for i in range(c.PUF_MAX_ACTION_DIMS):
            to.action_low[i], to.action_high[i] = -1, 1
        to.action_dims = len(spec["action_dims"]) or 1
        for i, (kind, size, low, high) in enumerate(spec["action_dims"]):
            to.action_type, to.action_sizes[i] = kind, size
            to.action_low[i], to.action_high[i] = low, high

    cdef describe_play(self, c.PufSpec *to, dict spec):
        to.agents, to.max_steps = spec["agents"], spec["max_steps"]
        to.frame_rate, to.block_envs = spec["frame_rate"], spec["block_envs"]
        to.hides_nothing = spec["hides_nothing"]
        if spec["teams"]:
            to.teams = <bytes>spec["teams"]
        for i, (name, obs, actions) in enumerate(spec["team_specs"]):
            to.team_specs[i] = c.PufTeamSpec(<bytes>name, <bytes>obs, <bytes>actions)
        for i, name in enumerate(spec["metrics"]):
            to.metrics[i] = <bytes>name

    @property
    def raw(self):
        return (<char *>&self.config)[:sizeof(c.PufClass)]

    cdef fail(self, error, list places):
        if not self.library.has_failed:
            self.library.failure = self.calls.explained(error, places)
            self.library.has_failed = True


cdef extern from "Python.h":
    void *PyErr_Occurred()


cdef int raise_pending() except -1:
    return -1 if PyErr_Occurred() else 0


cdef void take_failure(void *owner) noexcept:
    """Compiled code calls it with the GIL, having set Python's exception."""
    cdef const c.PufTrace *trace = c.puf_own_trace()
    try:
        raise_pending()
    except BaseException as error:
        places = [(trace.places[i][0], trace.places[i][1]) for i in range(trace.count)]
        (<ClassConfig>owner).fail(error, places)


cdef void call_in_python(int32_t method, const c.PufCall *call) noexcept with gil:
    cdef ClassConfig config = <ClassConfig>call.owner
    cdef const size_t *words = <const size_t *>call
    try:
        config.calls(method, [words[i] for i in range(sizeof(c.PufCall) // sizeof(size_t))])
    except BaseException as error:
        config.fail(error, [])


# What compiled code calls, by name.
CLASS_SYMBOLS = {
    "puf_take_failure": <size_t>take_failure,
    "puf_note_place": <size_t>c.puf_note_place,
    "puf_next_uint64": <size_t>c.puf_next_uint64,
    "puf_next_uint32": <size_t>c.puf_next_uint32,
    "puf_next_double": <size_t>c.puf_next_double,
}


@cython.final
cdef class Stream:
    """The PufRng at an address, as a bit generator that numpy's Generator takes."""

    cdef size_t bitgen[5]  # numpy's bitgen_t
    cdef readonly object capsule, lock

    def __cinit__(self, size_t rng, lock):
        self.bitgen[0] = rng
        for i, name in enumerate(("uint64", "uint32", "double", "uint64"), 1):
            self.bitgen[i] = CLASS_SYMBOLS[f"puf_next_{name}"]
        self.capsule, self.lock = PyCapsule_New(self.bitgen, "BitGenerator", NULL), lock
