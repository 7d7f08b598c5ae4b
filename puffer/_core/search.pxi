@cython.final
cdef class Searcher:
    """See PufSearcher. An adviser is its network, weights, role or None, and value scale."""

    cdef c.PufSearcher searcher
    cdef Vec vec
    cdef object borrowed

    def __cinit__(self, Vec vec not None, list advisers, int32_t simulations, float gamma,
                  float skill, int32_t repeat, float reward_clip):
        cdef c.PufSearcher *searcher = &self.searcher
        cdef c.PufSearchRules *rules = &searcher.rules
        cdef Network network
        cdef Role role
        self.vec, self.borrowed = vec, tuple(advisers)
        cdef const c.PufVariant *whole = vec.variants[0]
        if not (1 <= len(advisers) <= 2 and simulations > 0 and repeat > 0):
            raise ValueError("a search needs one or two advisers, simulations and a repeat")
        if not (whole.spec.hides_nothing or whole.env.redraw):
            raise ValueError("this env cannot be searched")
        for index, (network, weights, role, scale) in enumerate(advisers):
            moves = 1
            for dim in range(network.network.actor.dims):
                moves *= network.network.actor.sizes[dim]
            sizes = network.obs_bytes, network.mask_bytes, network.network.actor.dims
            fits = (role.vec is vec and role.sizes[0] <= sizes[0] and role.sizes[1:] == sizes[1:]
                    if role else
                    len(advisers) == 1
                    and sizes == (whole.obs_bytes, whole.mask_bytes, whole.spec.action_dims))
            if not fits or network.network.actor.has_numbers or moves > MOST_MOVES:
                raise ValueError("this network cannot search in these envs")
            searcher.advisers[index].policy = network.policy(weights)
            searcher.advisers[index].role = NULL if role is None else &role.role
            searcher.advisers[index].value_scale = scale
            rules.most_moves = max(rules.most_moves, moves)
            rules.memory_floats = max(rules.memory_floats, network.network.state_size)
        rules.simulations, rules.gamma, rules.skill = simulations, gamma, skill
        searcher.adviser_count, searcher.repeat = len(advisers), repeat
        rules.reward_clip = reward_clip

    @property
    def evaluations(self):
        return self.searcher.evaluations

    @property
    def faults(self):
        return self.searcher.faults

    @property
    def bytes(self):
        """That a thread takes."""
        self.vec.check_idle(started=False)
        return max([c.puf_search_bytes(&self.searcher, &self.vec.vec.blocks[index])
                    for index in range(self.vec.vec.plan.block_count)])

    def choose(self, state, uint64_t seed, uint64_t step, c.PufNoise noise, actions):
        """Fills int32 actions[rows][dims] in the active rows, given float32 state[rows][size]."""
        cdef Vec vec = self.vec
        cdef size_t rows = vec.first_rows[vec.buffers]
        cdef size_t floats = rows * self.searcher.rules.memory_floats
        cdef float *c_state = <float *>address(state, 4 * floats, 0)
        cdef int32_t *c_actions = <int32_t *>address(actions, 4 * rows * vec.action_dims)
        cdef c.PufDraw draw = c.PufDraw(seed, step, 0, noise)
        cdef bint done
        vec.claim(c.PUF_ALL_BUFFERS)
        with nogil:
            done = c.puf_search_vec(&self.searcher, vec.vec, c_state, draw, c_actions)
        vec.mark(c.PUF_ALL_BUFFERS, IDLE)
        vec.raise_failure()
        if not done:
            raise MemoryError
