@cython.final
cdef class Lane:
    """One buffer's rows, during one rollout. `weights` is None where torch decides."""

    cdef c.PufLane lane
    cdef object borrowed

    def __cinit__(self, Pool pool not None, Segments segments not None, int first_segment,
                  first_rows, rows, actions, weights, state, tuple draw, Seats seats):
        cdef c.PufLane *lane = &self.lane
        cdef Network network = segments.network
        cdef c.PufRollout *rollout = &segments.rollout
        cdef size_t agents = first_rows[-1]
        cdef int i
        self.borrowed = (pool, segments, first_rows, rows, actions, weights, state, seats)
        lane.seating = seating_of(seats, segments, weights is not None)
        lane.pool, lane.rollout = pool.pool, rollout
        lane.first_segment, lane.segments = first_segment, len(first_rows) - 1
        lane.first_rows = <int32_t *>address(first_rows, 4 * len(first_rows), 0)
        if not 0 <= first_segment <= rollout.segments - lane.segments or lane.first_rows[0]:
            raise ValueError("these segments are not in the rollout")
        for i in range(lane.segments):
            if not 0 < lane.first_rows[i + 1] - lane.first_rows[i] <= rollout.rows:
                raise ValueError("a block must fit its segment")
        point_at_rows(&lane.rows, rows, agents, network.obs_bytes, network.mask_bytes)
        lane.active = <uint8_t *>address(rows.active, agents)
        lane.actions = <char *>address(actions, 4 * agents * network.network.head.dims)
        lane.draw = c.PufDraw(draw[0], draw[1], draw[2], draw[3])
        lane.policy = c.PufPolicy(network.kernels, &network.network, NULL)
        if weights is not None:
            lane.policy = network.policy(weights)
            lane.state = <float *>address(
                state, 4 * <size_t>rollout.segments * rollout.rows * network.state_size)

    def take_turn(self, int step):
        cdef bint done
        if not 0 <= step <= self.lane.rollout.horizon:
            raise ValueError("that step is not in the rollout")
        with nogil:
            done = c.puf_take_turn(&self.lane, step)
        if not done:
            raise MemoryError
