from libc.string cimport memset


cdef bint call_reduce(void *context) noexcept with gil:
    """`context` is a list that holds the function, and receives what it raises."""
    cdef list call = <list>context
    try:
        call[0]()
    except BaseException as error:
        call.append(error)
    return len(call) == 1


cdef void point_at_source(c.PufSource *to, source, Network network) except *:
    segments, to.steps, to.rows = source.terminated.shape
    to.observations = source.active.shape[1]
    if to.rows % c.PUF_STRIP_ROWS or to.observations < to.steps:
        raise ValueError("a source needs whole strips of rows, and an observation for each step")
    cdef size_t agents = segments * to.rows, observations = agents * to.observations
    to.obs = <char *>address(source.obs, observations * network.obs_bytes, 0)
    to.masks = <uint8_t *>address(source.masks, observations * network.mask_bytes, 0)
    to.active = <uint8_t *>address(source.active, observations, 0)
    to.terminated = <uint8_t *>address(source.terminated, agents * to.steps, 0)
    to.truncated = <uint8_t *>address(source.truncated, agents * to.steps, 0)
    to.initial_state = <float *>address(source.initial_state, 4 * agents * network.state_size, 0)
    to.obs_gradient = NULL
    if (gradient := getattr(source, "obs_gradient", None)) is not None:
        to.obs_gradient = <float *>address(gradient, 4 * observations * network.network.obs_size)


cdef void name_loss(c.PufLoss *to, loss, int first_sum, Network network) except *:
    """All but its arguments."""
    memset(to, 0, sizeof(c.PufLoss))
    to.kind, to.first_sum = network.kernels.find_loss(loss.name.encode()), first_sum
    if to.kind < 0:
        raise ValueError(f"C has no such loss as {loss.name}")
    if len(loss.heads) > c.PUF_MOST_LOSS_HEADS or not network.heads.keys() >= {*loss.heads}:
        raise ValueError(f"{loss.name} reads the heads {loss.heads}, of {[*network.heads]}")
    for i, name in enumerate(loss.heads):
        to.heads[i] = network.heads[name]


cdef void point_at_arguments(c.PufLoss *to, loss, by_step, by_observation) except *:
    """Takes the two shapes that its arrays may start with."""
    cdef int i
    to.array_count = len(loss.arrays)
    if max(len(loss.arrays), len(loss.numbers)) > c.PUF_MOST_ARGUMENTS:
        raise ValueError(f"a loss may have {c.PUF_MOST_ARGUMENTS} arrays, and as many numbers")
    for i, array in enumerate(loss.arrays):
        if array is None:
            continue
        if array.shape[:3] not in (by_step, by_observation):
            raise ValueError("a loss's arrays must have its source's rows")
        to.arrays[i], to.row_bytes[i] = address(array, 4 * array.size, 0), array.strides[2]
        to.by_observation[i] = array.shape[1] == by_observation[1]
    for i, number in enumerate(loss.numbers):
        to.numbers[i] = number


@cython.final
cdef class Descent:
    """The native learner, over flat float32 arrays that the caller owns. See descent.h.

    `shards` is [count][stride]. `blocks` are Muon's, as in packing.py.
    """

    cdef Network network
    cdef object borrowed
    cdef c.PufDescent descent
    cdef c.PufMuonBlock *blocks
    cdef c.PufTuner tuner

    def __cinit__(self, Pool pool not None, Network network not None, weights, momentum, variance,
                  shards, list blocks, size_t first_for_adam):
        cdef c.PufDescent *d = &self.descent
        cdef size_t size = network.network.parameters
        self.network, self.borrowed = network, (pool, weights, momentum, variance, shards)
        d.pool, d.kernels, d.network = pool.pool, network.kernels, &network.network
        self.tuner, d.tuner = c.puf_tuner(c.puf_pool_threads(pool.pool)), &self.tuner
        d.shard_count, d.shard_stride = shards.shape
        if d.shard_stride < size + 2 * c.PUF_PANEL_WIDTH:
            raise ValueError("a shard needs room for the gradient and the sums")
        d.trained.weights = <float *>network.policy(weights).weights
        d.trained.momentum = <float *>address(momentum, 4 * size)
        d.trained.variance = <float *>address(variance, 4 * size)
        d.trained.gradient = <float *>address(shards, 4 * d.shard_count * d.shard_stride)
        d.transposed = <float *>allocate(4 * network.network.transposed_floats)
        d.squares = <double *>allocate(8 * c.puf_gradient_chunks(d.network))
        self.blocks = <c.PufMuonBlock *>allocate(len(blocks) * sizeof(c.PufMuonBlock))
        d.muon_blocks, d.muon_count, d.first_for_adam = self.blocks, len(blocks), first_for_adam
        for i, block in enumerate(blocks):
            self.blocks[i] = block._asdict()

    def __dealloc__(self):
        free(self.descent.transposed)
        free(self.descent.squares)
        free(self.blocks)

    cdef c.PufDescent prepared(self, int shards, step, float max_norm) except *:
        cdef c.PufDescent d = self.descent
        if not 0 < shards <= d.shard_count or shards & (shards - 1):
            raise ValueError(f"shards must be a power of two, up to {d.shard_count}")
        d.shard_count, d.max_norm = shards, max_norm
        d.step.learning_rate, d.step.momentum, d.step.beta2, d.step.eps, d.step.step = step
        return d

    def descend(self, terms, pieces, starts, int shards, step, float max_norm, limit,
                int probed_pieces, bint tapers, reduce):
        """Gives the fields of a Descended."""
        cdef c.PufDescent d = self.prepared(shards, step, max_norm)
        cdef c.PufTerm c_terms[2]
        cdef c.PufDescended result
        cdef list call = [reduce]
        cdef bint done
        cdef int i, j, sums = 1
        for i, (source, losses) in enumerate(terms):
            if i > 1 or not 0 < len(losses) <= 2 or source.active.shape != terms[0][0].active.shape:
                raise ValueError("a descent takes one or two terms, alike, of one or two losses")
            memset(&c_terms[i], 0, sizeof(c.PufTerm))
            point_at_source(&c_terms[i].source, source, self.network)
            c_terms[i].loss_count = len(losses)
            for j, loss in enumerate(losses):
                name_loss(&c_terms[i].losses[j], loss, sums, self.network)
                point_at_arguments(&c_terms[i].losses[j], loss, source.terminated.shape,
                                   source.active.shape)
                sums += len(loss.sums)
        d.terms, d.term_count = c_terms, len(terms)
        d.limited_sum, d.limit = limit
        if not d.limited_sum < sums <= c.PUF_MOST_SUMS:
            raise ValueError(f"the losses may have {c.PUF_MOST_SUMS - 1} sums in all")
        d.pieces = <int32_t *>address(pieces, 4 * starts[-1], 0)
        d.starts, d.minibatches = <int64_t *>address(starts, 8 * len(starts), 0), len(starts) - 1
        d.probed_pieces, d.tapers = min(probed_pieces, starts[1]), tapers
        if reduce is not None:
            d.reduce, d.context = <c.Reduce>call_reduce, <void *>call
        with nogil:
            done = c.puf_descend(&d, &result)
        if not done:
            raise call[1] if len(call) > 1 else MemoryError()
        return (result.steps, result.norms, [result.sums[i] for i in range(sums)], result.finite,
                [result.after[i] for i in range(sums)])
