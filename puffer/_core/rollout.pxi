MOST_POOLS, RECENT_CELLS = c.PUF_MOST_POOLS, c.PUF_RECENT_CELLS


# These two run in every epoch, when numpy's code has left the cache and is ten times as slow.
def add_rows(rows):
    """Takes float64 [count][size], and gives a list of `size` sums."""
    cdef size_t count, size, row, column
    cdef double total
    count, size = rows.shape
    cdef const double *first = <double *>address(rows, 8 * count * size, 0)
    sums = []
    for column in range(size):
        total = 0
        for row in range(count):
            total += first[row * size + column]
        sums.append(total)
    return sums


def shuffle(pieces, keys):
    """Takes int32 pieces, and four whole numbers that choose their order."""
    cdef uint64_t c_keys[4]
    c_keys[0], c_keys[1], c_keys[2], c_keys[3] = keys
    c.puf_shuffle(<int32_t *>address(pieces, 4 * len(pieces)), len(pieces), c_keys)


@cython.final
cdef class Segments:
    """A rollout's arrays, checked against the network that reads them."""

    cdef c.PufRollout rollout
    cdef Network network
    cdef object borrowed
    cdef size_t steps  # segments * horizon * rows

    def __cinit__(self, Network network not None, dict arrays, int32_t final_period, last_state):
        cdef c.PufRollout *r = &self.rollout
        self.network, self.borrowed = network, (*arrays.values(), last_state)
        r.segments, r.horizon, r.rows = arrays["rewards"].shape
        if r.rows % c.PUF_STRIP_ROWS or final_period < 1:
            raise ValueError("a rollout needs whole strips of rows, and a positive final_period")
        r.final_period, r.final_slots = final_period, (r.horizon - 1) // final_period + 1
        cdef size_t rows = <size_t>r.segments * r.rows
        cdef size_t steps = rows * r.horizon, observations = steps + rows
        self.steps = steps
        r.obs = <char *>address(arrays["obs"], observations * network.obs_bytes)
        r.final_obs = <char *>address(arrays["final_obs"], rows * r.final_slots * network.obs_bytes)
        r.masks = <uint8_t *>address(arrays["masks"], observations * network.mask_bytes)
        r.active = <uint8_t *>address(arrays["active"], observations)
        r.values = <float *>address(arrays["values"], 4 * observations)
        r.actions = <char *>address(arrays["actions"], 4 * steps * network.network.actor.dims)
        r.log_probs = <float *>address(arrays["log_probs"], 4 * steps)
        r.rewards = <float *>address(arrays["rewards"], 4 * steps)
        r.final_values = <float *>address(arrays["final_values"], 4 * steps)
        r.terminated = <uint8_t *>address(arrays["terminated"], steps)
        r.truncated = <uint8_t *>address(arrays["truncated"], steps)
        if network.state_size:
            r.initial_state = <float *>address(arrays["initial_state"], 4 * rows * network.state_size)
        else:
            r.initial_state = r.values  # never read; but memcpy may not be given NULL
        if "final_masks" in arrays:
            r.final_masks = <uint8_t *>address(
                arrays["final_masks"], rows * r.final_slots * network.mask_bytes)
        if "expert_actions" in arrays:
            r.expert_actions = <float *>address(
                arrays["expert_actions"], 4 * steps * network.network.actor.dims)
        if "improved" in arrays:
            r.improved = <float *>address(arrays["improved"], 4 * steps * network.network.actor.logits)
        if last_state.size and network.state_size:  # torch keeps that of a user's network
            r.last_state = <float *>address(last_state, 4 * rows * network.state_size)

    def exchange_pending(self, Pool pool not None, list moved, active, rewards, tuple states):
        """Takes a PufPending's arrays. Each that is `moved` is a pair: the played, and the held."""
        cdef c.PufPending p
        cdef size_t rows = <size_t>self.rollout.segments * self.rollout.rows, size
        if len(moved) > c.PUF_MOST_MOVED:
            raise ValueError(f"at most {c.PUF_MOST_MOVED} arrays can move with an action")
        p.rollout, p.moved_count, p.state_bytes = &self.rollout, len(moved), states[0].nbytes // rows
        for i, (played, held) in enumerate(moved):
            size, is_seen = held.nbytes // rows, played.shape[1] > self.rollout.horizon
            p.moved[i] = c.PufMoved(<char *>address(played, size * (self.steps + is_seen * rows)),
                                    <char *>address(held, size * rows), size, is_seen)
        p.active, p.rewards = <uint8_t *>address(active, rows), <float *>address(rewards, 4 * rows)
        p.state = <char *>address(states[0], rows * p.state_bytes)
        p.initial_state = <char *>address(states[1], rows * p.state_bytes)
        p.last_state = <char *>address(states[2], rows * p.state_bytes)
        with nogil:
            c.puf_exchange_pending(pool.pool, &p)

    def reassess(self, Pool pool not None, weights, final_state):
        cdef c.PufPolicy policy = self.network.policy(weights)
        cdef size_t floats = <size_t>self.rollout.segments * self.rollout.rows * self.network.state_size
        cdef float *state = NULL if final_state is None else <float *>address(final_state, 4 * floats)
        cdef bint done
        with nogil:
            done = c.puf_reassess(pool.pool, &policy, &self.rollout, state)
        if not done:
            raise MemoryError

    def estimate_advantages(self, Pool pool not None, float gamma, float gae_lambda,
                            float reward_scale, float reward_clip, advantages, sums, rewards=None):
        """Fills float32 advantages, shaped as the rewards, and float64 sums[segments][5].
        `rewards` take the place of the rollout's own."""
        cdef c.PufRollout rollout = self.rollout
        if rewards is not None:
            rollout.rewards = <float *>address(rewards, 4 * self.steps)
        cdef c.PufDiscount discount = c.PufDiscount(gamma, gae_lambda, reward_scale, reward_clip)
        cdef float *c_advantages = <float *>address(advantages, 4 * self.steps)
        cdef void *c_sums = address(sums, self.rollout.segments * sizeof(c.PufAdvantageSums))
        with nogil:
            c.puf_estimate_advantages(pool.pool, self.network.kernels, &rollout, &discount,
                                      c_advantages, <c.PufAdvantageSums *>c_sums)

    def sum_observations(self, Pool pool not None, str dtype, size_t offset, size_t slots, origin,
                         int stride, sums):
        """Takes float64 origin[size] of a part, and fills float64 sums[segments][4][size]."""
        cdef c.PufSummed part = c.PufSummed(<c.PufObsType><int>OBS_TYPES.index(dtype),
                                            self.network.obs_bytes, offset, len(origin), slots)
        if offset + max(slots, 1) * part.size * (1 if dtype == "uint8" else 4) > part.row_bytes:
            raise ValueError("a part must lie within the observation")
        cdef void *c_origin = address(origin, 8 * part.size, 0)
        cdef void *c_sums = address(sums, 32 * <size_t>self.rollout.segments * part.size)
        with nogil:
            c.puf_sum_observations(pool.pool, &self.rollout, part, <double *>c_origin,
                                   max(stride, 1), <double *>c_sums)

    def is_finite(self, Pool pool not None, size_t offset, size_t floats):
        cdef c.PufSummed part = c.PufSummed(c.PUF_FLOAT32, self.network.obs_bytes, offset, floats, 0)
        cdef bint finite
        if offset + 4 * floats > part.row_bytes:
            raise ValueError("a part must lie within the observation")
        with nogil:
            finite = c.puf_is_finite(pool.pool, &self.rollout, part)
        return finite

    def sum_rewards(self, Pool pool not None, discount, blocks, carried):
        """Takes a PufDiscount's fields and float64 carried[blocks][rows]. Gives a PufRewardSums'."""
        cdef c.PufDiscount d
        cdef c.PufRewardSums s
        d.gamma, d.lambda_, d.reward_scale, d.reward_clip = discount
        cdef size_t count = len(carried), segments = self.rollout.segments
        cdef int32_t *own = <int32_t *>address(blocks, 4 * segments)
        cdef void *c_carried = address(carried, 8 * count * self.rollout.rows)
        for segment in range(segments):
            if <size_t>own[segment] >= count:
                raise ValueError("each block needs its running sums")
        cdef c.PufRewardSums *scratch = <c.PufRewardSums *>allocate(segments * sizeof(s))
        with nogil:
            s = c.puf_sum_rewards(pool.pool, &self.rollout, &d, own, <double *>c_carried, scratch)
        free(scratch)
        return s.steps, s.squares, s.peak, s.paid, s.paid_last, s.truncations, s.verdicts

    def find_cells(self, Pool pool not None, str dtype, size_t offset, size_t size, pools, origins,
                   scales, cells):
        """Takes a PufGrid's fields, and mixes into uint64 cells, shaped as the rewards."""
        cdef c.PufGrid grid = c.PufGrid(<c.PufObsType><int>OBS_TYPES.index(dtype),
                                        self.network.obs_bytes, offset, size, NULL, size, NULL, NULL)
        if offset + size * (1 if dtype == "uint8" else 4) > grid.row_bytes:
            raise ValueError("a part must lie within the observation")
        if pools is not None:
            grid.pools, grid.sides = <uint8_t *>address(pools, size, 0), min(len(scales), MOST_POOLS)
        if pools is not None or dtype != "uint8":
            grid.origins = <float *>address(origins, 4 * grid.sides, 0)
            grid.scales = <float *>address(scales, 4 * grid.sides, 0)
        cdef void *c_cells = address(cells, 8 * self.steps)
        with nogil:
            c.puf_find_cells(pool.pool, &self.rollout, grid, <uint64_t *>c_cells)

    def count_visits(self, blocks, cells, counts, recent, novelty):
        """Takes a PufVisits' arrays, and fills float32 novelty, shaped as the rewards."""
        cdef c.PufVisits visits
        visits.slots = len(counts)
        if len(counts).bit_count() != 1 or not 0 <= blocks.min() <= blocks.max() < len(recent):
            raise ValueError("visits need a power of two of counts, and a memory for each block")
        visits.counts = <uint32_t *>address(counts, 4 * visits.slots)
        visits.recent = address(recent, 2 * len(recent) * self.rollout.rows * RECENT_CELLS)
        cdef void *c_blocks = address(blocks, 4 * <size_t>self.rollout.segments)
        cdef void *c_cells = address(cells, 8 * self.steps)
        cdef void *c_novelty = address(novelty, 4 * self.steps)
        with nogil:
            c.puf_count_visits(&self.rollout, <int32_t *>c_blocks, <uint64_t *>c_cells, visits,
                               <float *>c_novelty)
