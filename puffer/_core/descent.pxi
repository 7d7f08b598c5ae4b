@cython.final
cdef class Descent:
    """The native learner's two steps, over flat float32 arrays that the caller owns.

    `tensors` lists (offset, rows, columns), the first `muon_count` of them for Muon.
    """

    cdef Pool pool
    cdef Network network
    cdef Segments segments
    cdef object borrowed, targets
    cdef c.PufPolicy policy
    cdef c.PufObjective objective
    cdef c.PufMinibatch batch
    cdef c.PufUpdate update
    cdef c.PufTensor *tensors
    cdef int max_shards

    def __cinit__(self, Pool pool not None, Network network not None, weights, momentum, variance,
                  gradient, list tensors, int muon_count, int max_shards):
        cdef size_t offset, size = network.parameters
        self.pool, self.network, self.max_shards = pool, network, max_shards
        self.borrowed = (weights, momentum, variance, gradient)
        self.policy = network.policy(weights)
        self.batch.policy, self.batch.objective = &self.policy, &self.objective
        self.batch.gradient = <float *>address(gradient, 4 * (size + c.PUF_LOSS_SUMS))
        self.batch.shard_stride = (size + c.PUF_LOSS_SUMS + c.PUF_CACHE_LINE) // 32 * 32
        self.batch.shards = <float *>allocate(4 * self.batch.shard_stride * max_shards)

        cdef float *c_momentum = <float *>address(momentum, 4 * size)
        cdef float *c_variance = <float *>address(variance, 4 * size)
        self.tensors = <c.PufTensor *>allocate(len(tensors) * sizeof(c.PufTensor))
        for i, (offset, rows, columns) in enumerate(tensors):
            if offset + rows * columns > size:
                raise ValueError("a tensor lies outside the weights")
            self.tensors[i] = c.PufTensor(<float *>self.policy.weights + offset, c_momentum + offset,
                                          c_variance + offset, self.batch.gradient + offset,
                                          rows, columns)
        self.update.kernels, self.update.tensors = network.kernels, self.tensors
        self.update.tensor_count, self.update.muon_count = len(tensors), muon_count
        self.update.gradient, self.update.parameters = self.batch.gradient, size

    def __dealloc__(self):
        free(self.batch.shards)
        free(self.tensors)

    def aim(self, Segments segments not None, advantages, importance, float advantage_shift,
            float advantage_scale, float clip, float value_clip, float value_coef,
            float entropy_coef):
        """Sets what the following gradients are of."""
        if segments.network is not self.network:
            raise ValueError("these segments were checked for another network")
        cdef size_t size = 4 * segments.steps
        cdef float *c_advantages = <float *>address(advantages, size, 0)
        cdef float *c_importance = NULL
        if importance is not None:
            c_importance = <float *>address(importance, size, 0)
        self.objective = c.PufObjective(c_advantages, c_importance, advantage_shift,
                                        advantage_scale, clip, value_clip, value_coef, entropy_coef)
        self.segments, self.targets = segments, (advantages, importance)
        self.batch.rollout = &segments.rollout

    def compute_gradient(self, pieces, int shards):
        """Takes int32 pieces, as PufKernels.gradient describes them."""
        if self.segments is None or not 0 < shards <= self.max_shards:
            raise ValueError("aim first, and ask for no more shards than there are")
        self.batch.piece_count, self.batch.shard_count = len(pieces), shards
        self.batch.pieces = <int32_t *>address(pieces, 4 * len(pieces), 0)
        cdef bint done
        with nogil:
            done = c.puf_compute_gradient(self.pool.pool, &self.batch)
        if not done:
            raise MemoryError

    def apply_gradient(self, float learning_rate, float momentum, float beta2, float eps,
                       float max_norm, int64_t step):
        """Gives the gradient's norm, and changes nothing unless that is finite."""
        self.update.step = c.PufStep(learning_rate, momentum, beta2, eps, 1, step)
        self.update.max_norm = max_norm
        cdef double norm
        cdef bint done
        with nogil:
            done = c.puf_apply_gradient(self.pool.pool, &self.update, &norm)
        if not done:
            raise MemoryError
        return norm
