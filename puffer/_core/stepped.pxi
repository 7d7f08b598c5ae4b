@cython.final
cdef class SteppedBuffer:
    """One buffer's rows, during one rollout. `weights` is None where torch decides."""

    cdef c.PufSteppedBuffer buffer
    cdef object borrowed

    def __cinit__(self, Pool pool not None, Segments segments not None, int first_segment,
                  first_rows, rows, actions, weights, state, tuple draw, Seats seats,
                  tuple holds, unsigned short first_row=0, bint row_by_row=False):
        cdef c.PufSteppedBuffer *buffer = &self.buffer
        cdef Network network = segments.network
        cdef c.PufRollout *rollout = &segments.rollout
        cdef size_t agents = first_rows[-1]
        cdef int i
        self.borrowed = (pool, segments, first_rows, rows, actions, weights, state, seats, holds)
        point_at_holds(&buffer.holds, segments, holds)
        buffer.seating = seating_of(seats, segments, weights is not None)
        buffer.pool, buffer.rollout = pool.pool, rollout
        buffer.first_segment, buffer.segments = first_segment, len(first_rows) - 1
        buffer.first_rows = <int32_t *>address(first_rows, 4 * len(first_rows), 0)
        if not 0 <= first_segment <= rollout.segments - buffer.segments or buffer.first_rows[0]:
            raise ValueError("these segments are not in the rollout")
        if first_row and (seats or weights is None or not row_by_row):
            raise ValueError("part of a segment is played row by row, by one policy in C")
        buffer.first_row, buffer.row_by_row = first_row, row_by_row
        for i in range(buffer.segments):
            room = rollout.rows - (0 if i else first_row)
            if not 0 < buffer.first_rows[i + 1] - buffer.first_rows[i] <= room:
                raise ValueError("a block must fit its segment")
        point_at_rows(&buffer.rows, rows, agents, network.obs_bytes, network.mask_bytes)
        buffer.active = <uint8_t *>address(rows.active, agents)
        buffer.actions = <char *>address(actions, 4 * agents * network.network.actor.dims)
        buffer.draw = c.PufDraw(draw[0], draw[1], draw[2], draw[3])
        buffer.policy = c.PufPolicy(network.kernels, &network.network, NULL)
        if weights is not None:
            buffer.policy = network.policy(weights)
            buffer.state = <float *>address(
                state, 4 * <size_t>rollout.segments * rollout.rows * network.state_size)

    def hold_actions(self):
        if self.buffer.policy.weights:
            raise ValueError("a turn in C holds them by itself")
        c.puf_hold_actions(&self.buffer)

    def take_turn(self, int step):
        cdef bint done
        if not 0 <= step <= self.buffer.rollout.horizon:
            raise ValueError("that step is not in the rollout")
        with nogil:
            done = c.puf_take_turn(&self.buffer, step)
        if not done:
            raise MemoryError
