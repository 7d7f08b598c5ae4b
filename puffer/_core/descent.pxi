cdef bint call_reduce(void *context) noexcept with gil:
    """`context` is a list that holds the function, and receives what it raises."""
    cdef list call = <list>context
    try:
        call[0]()
    except BaseException as error:
        call.append(error)
    return len(call) == 1


@cython.final
cdef class Descent:
    """The native learner, over flat float32 arrays that the caller owns. See descent.h.

    `shards` is [count][stride]. `matrices` lists the int32 places of each tensor for Muon.
    """

    cdef Network network
    cdef object borrowed
    cdef c.PufDescent descent
    cdef c.PufTensor *tensors

    def __cinit__(self, Pool pool not None, Network network not None, weights, momentum, variance,
                  shards, list matrices, size_t first_for_adam):
        cdef c.PufDescent *d = &self.descent
        cdef size_t size = network.network.parameters
        self.network, self.borrowed = network, (pool, weights, momentum, variance, shards, matrices)
        d.pool, d.kernels, d.network = pool.pool, network.kernels, &network.network
        d.shard_count, d.shard_stride = shards.shape
        if d.shard_stride < size + 2 * c.PUF_PANEL_WIDTH:
            raise ValueError("a shard needs room for the gradient and the sums")
        d.trained.weights = <float *>network.policy(weights).weights
        d.trained.momentum = <float *>address(momentum, 4 * size)
        d.trained.variance = <float *>address(variance, 4 * size)
        d.trained.gradient = <float *>address(shards, 4 * d.shard_count * d.shard_stride)
        d.transposed = <float *>allocate(4 * network.network.transposed_floats)
        d.squares = <double *>allocate(8 * c.puf_gradient_chunks(d.network))
        d.muon_tensors = self.tensors = <c.PufTensor *>allocate(len(matrices) * sizeof(c.PufTensor))
        d.muon_count, d.first_for_adam = len(matrices), first_for_adam
        for i, places in enumerate(matrices):
            self.tensors[i].places = <int32_t *>address(places, 4 * places.size, 0)
            self.tensors[i].rows, self.tensors[i].columns = places.shape
            self.tensors[i].workspace = allocate(d.kernels.muon_workspace_bytes(&self.tensors[i]))

    def __dealloc__(self):
        free(self.descent.transposed)
        free(self.descent.squares)
        for i in range(self.descent.muon_count):
            free(self.tensors[i].workspace)
        free(self.tensors)

    def descend(self, Segments segments not None, objective, pieces, starts, int shards, step,
                float max_norm, float max_kl, reduce):
        """Gives the fields of a Descended."""
        cdef c.PufDescent d = self.descent
        cdef c.PufObjective o
        cdef c.PufDescended result
        cdef list call = [reduce]
        cdef bint done
        if segments.network is not self.network:
            raise ValueError("these segments are another network's")
        if not 0 < shards <= d.shard_count or shards & (shards - 1):
            raise ValueError(f"shards must be a power of two, up to {d.shard_count}")
        (advantages, importance, o.advantage_shift, o.advantage_scale, o.clip, o.value_clip,
         o.value_coef, o.entropy_coef) = objective
        o.advantages, o.importance = <float *>address(advantages, 4 * segments.steps, 0), NULL
        if importance is not None:
            o.importance = <float *>address(importance, 4 * segments.steps, 0)
        d.rollout, d.objective, d.shard_count, d.max_norm = &segments.rollout, &o, shards, max_norm
        d.max_kl = max_kl
        d.pieces = <int32_t *>address(pieces, 4 * starts[-1], 0)
        d.starts, d.minibatches = <int64_t *>address(starts, 8 * len(starts), 0), len(starts) - 1
        d.step.learning_rate, d.step.momentum, d.step.beta2, d.step.eps, d.step.step = step
        if reduce is not None:
            d.reduce, d.context = <c.Reduce>call_reduce, <void *>call
        with nogil:
            done = c.puf_descend(&d, &result)
        if not done:
            raise call[1] if len(call) > 1 else MemoryError()
        return result.steps, result.norms, result.sums, result.finite
