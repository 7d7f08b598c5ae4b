@cython.final
cdef class Role:
    """Of a vec's rows. Takes a PufRole's int32 rows[envs][agents], pieces, choices and dims."""

    cdef c.PufRole role
    cdef Vec vec
    cdef object borrowed, sizes

    def __cinit__(self, Vec vec not None, rows, pieces, choices, dims):
        cdef const c.PufVariant *whole = vec.variants[0]
        self.vec, self.borrowed = vec, (rows, pieces, choices, dims)
        row_bytes, own_bytes = (pieces[:, :2] + pieces[:, 2:]).max(0)
        if (any([(each < 0).any() for each in self.borrowed]) or row_bytes > whole.obs_bytes
                or (choices >= whole.mask_bytes).any() or (dims >= whole.spec.action_dims).any()
                or len(rows) < vec.borrowed[1].max()
                or (rows.T // whole.spec.agents != range(len(rows))).any()):
            raise ValueError("a role must lie within each env's rows")
        self.sizes = own_bytes, len(choices), len(dims)
        self.role.agents, self.role.piece_count = rows.shape[1], len(pieces)
        self.role.rows = <int32_t *>address(rows, 4 * rows.size, 0)
        self.role.pieces = <c.PufPiece *>address(pieces, len(pieces) * sizeof(c.PufPiece), 0)
        self.role.choices = <int32_t *>address(choices, 4 * len(choices), 0)
        self.role.dims = <int32_t *>address(dims, 4 * len(dims), 0)


cdef int point_at_holds(c.PufHolds *to, Segments segments, tuple holds) except -1:
    """Takes a PufHolds' rows, which may be empty, and its two repeats."""
    cdef size_t rows = <size_t>segments.rollout.segments * segments.rollout.rows
    to.repeats = holds[1:]
    if holds[0].size:
        to.rows = <int32_t *>address(holds[0], 4 * rows * (2 + segments.network.network.actor.dims))
    return 0


@cython.final
cdef class Side:
    """One policy in some blocks, during one rollout. See PufSide."""

    cdef c.PufSide side
    cdef Role role
    cdef object borrowed

    def __cinit__(self, Segments segments not None, weights, state, uint32_t first_agent,
                  Seats seats, Role role, tuple expert_plays, refused, tuple holds, bint row_by_row):
        cdef c.PufSide *side = &self.side
        cdef Network network = segments.network
        cdef size_t rows = <size_t>segments.rollout.segments * segments.rollout.rows
        self.role, self.borrowed = role, (segments, weights, state, seats, refused, holds)
        point_at_holds(&side.holds, segments, holds)
        side.row_by_row = row_by_row
        side.policy, side.rollout = network.policy(weights), &segments.rollout
        side.seating, side.first_agent = seating_of(seats, segments, True), first_agent
        side.state = <float *>address(state, 4 * rows * network.state_size)
        side.expert_plays, side.refused = expert_plays, <uint8_t *>address(refused, rows)
        if role is None:
            return
        if (role.sizes[0] > network.obs_bytes
                or role.sizes[1:] != (network.mask_bytes, network.network.actor.dims)):
            raise ValueError("this role is of another network")
        side.role = &role.role


def collect(Vec vec not None, int buffer, list sides, Games games, Searcher searcher,
            uint64_t seed, c.PufNoise noise, bint asks_expert, steps, progress):
    """Runs the fused collector. The two arrays have an entry for each of the buffer's blocks."""
    cdef c.PufCollection collection
    cdef c.PufSide *each = NULL
    cdef Side side
    cdef bint done
    vec.claim(buffer)
    try:
        segments = vec.block_count(buffer)
        collection.sides = each = <c.PufSide *>allocate(len(sides) * sizeof(c.PufSide))
        for index, side in enumerate(sides):
            each[index] = side.side
            if side.side.rollout.segments != segments or games and games.blocks != segments:
                raise ValueError("a rollout needs one segment for each block, and so do games")
            if side.side.rollout.expert_actions and not vec.variants[0].env.expert:
                raise ValueError("this env has no expert")
            if (side.role.vec is not vec) if side.role else len(sides) > 1:
                raise ValueError("several sides need roles in these envs")
            if (games is None) != (side.side.seating == NULL):
                raise ValueError("games and seats go together")
        collection.vec, collection.side_count = vec.vec, len(sides)
        collection.games = NULL if games is None else &games.games
        if searcher and searcher.searcher.adviser_count != len(sides):
            raise ValueError("each side needs an adviser")
        collection.searcher = NULL if searcher is None else &searcher.searcher
        collection.seed, collection.noise, collection.asks_expert = seed, noise, asks_expert
        collection.steps = <uint64_t *>address(steps, 8 * segments, 0)
        collection.progress = <int32_t *>address(progress, 4 * segments)
        with nogil:
            done = c.puf_collect(&collection, buffer)
    finally:
        vec.mark(buffer, IDLE)
        free(each)
    vec.raise_failure()
    if not done:
        raise MemoryError
