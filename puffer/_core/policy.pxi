def runs_isa(str name):
    """True if that instruction set's kernels are built, and this CPU has what they need."""
    return c.puf_find_kernels(name.encode()) != NULL


def bfloat16_on(str name):
    """How this CPU runs that set's bfloat16 products: "" if it cannot, "slower" or "faster"."""
    cdef const c.PufKernels *kernels = c.puf_find_kernels(name.encode())
    return ("", "slower", "faster")[c.puf_bfloat16_on(kernels)] if kernels else ""


def start_tiles(str name):
    """Asks the system for AMX and tries it, if that set uses it. Gives "" or the obstacle."""
    cdef const c.PufKernels *kernels = c.puf_find_kernels(name.encode())
    return kernels.start_tiles().decode() if kernels and kernels.start_tiles else ""


@cython.final
cdef class Network:
    """A policy's layers, and the kernels of one instruction set.

    A layer is a dict of PufLayer's fields. `heads` has each one's name, first output and size.
    """

    cdef c.PufNetwork network
    cdef const c.PufKernels *kernels
    cdef size_t obs_bytes, mask_bytes, state_size, boxes
    cdef dict heads

    def __cinit__(self, str isa, int32_t obs_size, size_t obs_bytes, float obs_clip,
                  list action_types, tuple action_sizes, bint masked, action_units, list layers,
                  heads, int32_t state_size, size_t parameters, size_t log_std, bint is_squashed):
        cdef int index
        self.kernels = c.puf_find_kernels(isa.encode())
        if not self.kernels:
            raise ValueError(f"this CPU cannot run {isa}")
        if len(action_sizes) > c.PUF_MAX_ACTION_DIMS:
            raise ValueError(f"actions may have at most {c.PUF_MAX_ACTION_DIMS} dimensions")
        if min((obs_size,) + action_sizes) < 1:
            raise ValueError("a network's sizes must be positive")
        cdef c.PufNetwork *net = &self.network
        net.obs_size, net.obs_bytes, net.obs_clip = obs_size, obs_bytes, obs_clip
        self.heads = {name: c.PufHead(first, size) for name, first, size, *_ in heads}
        net.state_size, net.outputs = state_size, sum([head.size for head in heads])
        net.parameters, net.log_std, net.layer_count = parameters, log_std, len(layers)
        self.describe_actor(action_types, action_sizes, masked, action_units)
        if is_squashed:
            if c.PUF_ANGLE in action_types:
                raise ValueError("an angle cannot be squashed")
            net.actor.outputs += self.boxes
            net.actor.is_squashed, self.boxes = True, 0
        self.obs_bytes, self.state_size = obs_bytes, state_size
        net.layers = <c.PufLayer *>allocate(len(layers) * sizeof(c.PufLayer))
        for index, layer in enumerate(layers):
            if max(layer["sources"]) >= index:
                raise ValueError("a layer must come after its sources")
            net.layers[index] = layer
        is_rounded = any([each["is_rounded"] for layer in layers for each in layer["matrices"]])
        if is_rounded and (not bfloat16_on(isa) or start_tiles(isa)):
            raise ValueError(f"this CPU cannot run {isa} in bfloat16")
        self.kernels.lay_out(net)

    cdef describe_actor(self, list types, tuple sizes, bint masked, units):
        cdef c.PufActor *actor = &self.network.actor
        actor.dims = len(sizes)
        for dim in sorted(range(actor.dims), key=types.__getitem__):
            actor.types[dim], actor.sizes[dim] = types[dim], sizes[dim]
            actor.centre[dim], actor.radius[dim] = units[dim]
            actor.firsts[dim] = actor.outputs
            actor.outputs += 2 if types[dim] == c.PUF_ANGLE else sizes[dim]
            if types[dim] == c.PUF_DISCRETE:
                actor.logits = actor.outputs
        actor.has_numbers = actor.outputs > actor.logits
        self.mask_bytes = actor.mask_bytes = actor.logits if masked else 0
        self.boxes = types.count(c.PUF_BOX)

    def __dealloc__(self):
        free(self.network.layers)

    cdef c.PufPolicy policy(self, weights) except *:
        if not self.network.layer_count:
            raise TypeError("this network has no layers in C")
        cdef float *start = <float *>address(weights, 4 * self.network.weight_floats, 0)
        return c.PufPolicy(self.kernels, &self.network, start)

    @property
    def weight_floats(self):
        return self.network.weight_floats

    def update_copies(self, weights):
        """Must follow any change to a matrix."""
        cdef float *start = <float *>address(weights, 4 * self.network.weight_floats)
        self.kernels.update_copies(&self.network, start, NULL, c.PufShare(0, 1))

    @property
    def memory_size(self):
        return self.state_size

    def decide(self, weights, obs, masks, state, uint64_t seed, uint64_t step, c.PufNoise noise,
               actions, outputs, values):
        """Acts on stored observations, and advances the state. Fills the actions in the policy's
        units; and float32 outputs[rows][logits or means] and values, unless they are None."""
        cdef c.PufPolicy policy = self.policy(weights)
        cdef c.PufActor *actor = &self.network.actor
        cdef c.PufDraw draw = c.PufDraw(seed, step, 0, noise)
        cdef size_t rows = len(actions)
        cdef bytes active = b"\1" * rows
        cdef bytearray log_probs = bytearray(4 * rows)
        cdef c.PufDecision decision
        cdef bint done
        decision.rows, decision.draw, decision.row_by_row = rows, &draw, True
        decision.obs = address(obs, rows * self.obs_bytes, 0)
        decision.masks = <uint8_t *>address(masks, rows * self.mask_bytes, 0)
        decision.active, decision.log_probs = <uint8_t *><char *>active, <float *><char *>log_probs
        decision.state = <float *>address(state, 4 * rows * self.state_size)
        decision.actions = address(actions, 4 * rows * actor.dims)
        decision.outputs = NULL if outputs is None else <float *>address(outputs, 4 * rows * actor.outputs)
        decision.values = NULL if values is None else <float *>address(values, 4 * rows)
        with nogil:
            done = c.puf_decide(&policy, &decision)
        if not done:
            raise MemoryError

    def sample(self, outputs, log_std, masks, uint64_t seed, uint64_t step, uint32_t first_agent,
               c.PufNoise noise, actions, log_probs):
        """Samples from float32 outputs[rows][logits or means], as the fused collector would."""
        cdef c.PufActor *actor = &self.network.actor
        cdef size_t rows = len(outputs)
        cdef c.PufDraw draw = c.PufDraw(seed, step, first_agent, noise)
        cdef c.PufDecision decision
        decision.rows, decision.draw = rows, &draw
        decision.masks = <uint8_t *>address(masks, rows * self.mask_bytes, 0)
        decision.actions = address(actions, 4 * rows * actor.dims)
        decision.log_probs = <float *>address(log_probs, 4 * rows)
        cdef float *c_outputs = <float *>address(outputs, 4 * rows * actor.outputs, 0)
        cdef float *c_log_std = <float *>address(log_std, 4 * self.boxes, 0)
        cdef bint done
        with nogil:
            done = c.puf_sample(self.kernels, &self.network, c_outputs, c_log_std, &decision)
        if not done:
            raise MemoryError
