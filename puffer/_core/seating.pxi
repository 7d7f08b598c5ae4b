cdef int point_at_seats(c.PufSeats *to, dict arrays, size_t blocks, int32_t rows) except -1:
    to.rows = rows
    to.players = <int32_t *>address(arrays["players"], 4 * blocks * rows)
    to.acting = <uint8_t *>address(arrays["acting"], blocks * rows)
    to.open = <uint8_t *>address(arrays["open"], blocks * rows)
    return 0


@cython.final
cdef class Games:
    """The games of some blocks. See seating.h."""

    cdef c.PufGames games
    cdef size_t blocks
    cdef object borrowed

    def __cinit__(self, bytes teams, uint8_t first_team, int32_t quota, dict arrays):
        cdef c.PufGames *g = &self.games
        self.borrowed = teams, arrays
        self.blocks, rows = arrays["players"].shape
        point_at_seats(&g.seats, arrays, self.blocks, rows)
        g.agents, g.team_count, g.teams = len(teams), max(teams) + 1, <const uint8_t *><char *>teams
        g.first_team, g.quota, g.room = first_team, quota, arrays["records"].shape[1]
        g.upcoming = <int32_t *>address(arrays["upcoming"], 4 * self.blocks)
        g.games = <int32_t *>address(arrays["games"], 4 * self.blocks * rows)
        g.returns = <double *>address(arrays["returns"], 8 * self.blocks * rows)
        g.recorded = <int32_t *>address(arrays["recorded"], 4 * self.blocks)
        g.records = <double *>address(
            arrays["records"], 8 * self.blocks * g.room * (c.PUF_GAME_RETURNS + g.team_count))

    def follow(self, rows, block_rows):
        """Takes the outcome of a step in all its blocks, and int32 block_rows[blocks]."""
        cdef const int32_t *sizes = <int32_t *>address(block_rows, 4 * self.blocks, 0)
        cdef c.PufRows outcome
        cdef size_t block, left = len(rows.rewards)
        point_at_rows(&outcome, rows, left, rows.obs[0].nbytes, rows.masks[0].nbytes)
        for block in range(self.blocks):
            if not 0 <= sizes[block] <= min(self.games.seats.rows, <Py_ssize_t>left):
                raise ValueError("these rows are of other blocks")
            c.puf_follow_games(&self.games, block, sizes[block], &outcome)
            outcome.rewards += sizes[block]
            outcome.terminated += sizes[block]
            outcome.truncated += sizes[block]
            outcome.over += sizes[block]
            outcome.verdict += sizes[block]
            left -= sizes[block]


@cython.final
cdef class Seats:
    """The opponents in some blocks, during one rollout. See seating.h.

    `weights` has an array for each player from 1, or is None where torch decides.
    """

    cdef c.PufSeating seating
    cdef const float **weights
    cdef object borrowed
    cdef Segments segments

    def __cinit__(self, Segments segments not None, Network network not None, weights,
                  bint greedy, dict arrays):
        cdef c.PufSeating *s = &self.seating
        cdef size_t blocks = segments.rollout.segments
        cdef Network own = segments.network
        self.segments, self.borrowed = segments, (network, weights, arrays)
        if (network.obs_bytes, network.mask_bytes, network.network.actor.dims) != (
                own.obs_bytes, own.mask_bytes, own.network.actor.dims):
            raise ValueError("the opponents' network is for other spaces")
        point_at_seats(&s.seats, arrays, blocks, segments.rollout.rows)
        s.greedy, s.network = greedy, &network.network
        if weights is not None:
            s.state = <float *>address(arrays["state"], 4 * blocks * s.seats.rows * network.state_size)
            s.weights = self.weights = <const float **>allocate((len(weights) + 1) * sizeof(float *))
            for player, each in enumerate(weights, 1):
                self.weights[player] = network.policy(each).weights

    def __dealloc__(self):
        free(self.weights)


cdef const c.PufSeating *seating_of(Seats seats, Segments segments, bint in_c) except? NULL:
    if seats is None:
        return NULL
    if seats.segments is not segments or in_c and not seats.weights:
        raise ValueError("these seats are of another rollout, or lack their weights")
    return &seats.seating
