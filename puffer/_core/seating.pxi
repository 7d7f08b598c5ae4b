@cython.final
cdef class Seats:
    """Some blocks' part of a Seating, during one rollout. See seating.h.

    `weights` has an array for each player from 1, or is None where torch decides.
    """

    cdef c.PufSeating seating
    cdef const float **weights
    cdef object borrowed
    cdef Segments segments

    def __cinit__(self, Segments segments not None, Network network not None, weights, bytes teams,
                  int32_t quota, bint greedy, dict arrays):
        cdef c.PufSeating *s = &self.seating
        cdef size_t blocks = segments.rollout.segments, rows = blocks * segments.rollout.rows
        cdef Network own = segments.network
        self.segments, self.borrowed = segments, (network, weights, teams, arrays)
        if (network.obs_bytes, network.mask_bytes, network.network.head.dims) != (
                own.obs_bytes, own.mask_bytes, own.network.head.dims):
            raise ValueError("the opponents' network is for other spaces")
        s.agents, s.team_count, s.teams = len(teams), max(teams) + 1, <const uint8_t *><char *>teams
        s.quota, s.greedy, s.network = quota, greedy, &network.network
        s.player_count = arrays["results"].shape[1]
        s.upcoming = <int32_t *>address(arrays["upcoming"], 4 * blocks)
        s.players = <int32_t *>address(arrays["players"], 4 * rows)
        s.games = <int32_t *>address(arrays["games"], 4 * rows)
        s.acting = <uint8_t *>address(arrays["acting"], rows)
        s.open = <uint8_t *>address(arrays["open"], rows)
        s.returns = <double *>address(arrays["returns"], 8 * rows)
        s.results = <double *>address(arrays["results"], 8 * blocks * s.player_count * c.PUF_RESULTS)
        if weights is not None:
            s.state = <float *>address(arrays["state"], 4 * rows * network.state_size)
            s.weights = self.weights = <const float **>allocate(s.player_count * sizeof(float *))
            for player in range(1, s.player_count):
                self.weights[player] = network.policy(weights[player - 1]).weights

    def __dealloc__(self):
        free(self.weights)


cdef const c.PufSeating *seating_of(Seats seats, Segments segments, bint in_c) except? NULL:
    if seats is None:
        return NULL
    if seats.segments is not segments or in_c and not seats.weights:
        raise ValueError("these seats are of another rollout, or lack their weights")
    return &seats.seating
