cdef enum Use:
    IDLE
    BUSY  # a thread is inside the core
    SENT


cdef int number_type(const Py_buffer *view) noexcept:
    """Gives -1 for an array that the core cannot read as it is."""
    cdef char code = view.format[0]
    if not code or view.format[1] or <size_t>view.buf % view.itemsize:
        return -1
    if not PyBuffer_IsContiguous(view, b"C"):
        return -1
    if code in b"ilq":
        return c.PUF_AS_INT32 if view.itemsize == 4 else c.PUF_AS_INT64
    return c.PUF_AS_FLOAT32 if code == b"f" else c.PUF_AS_FLOAT64 if code == b"d" else -1


cdef int point_at_rows(c.PufRows *to, rows, size_t agents, size_t obs_bytes,
                       size_t mask_bytes) except -1:
    to.obs = <char *>address(rows.obs, agents * obs_bytes)
    to.final_obs = <char *>address(rows.final_obs, agents * obs_bytes)
    to.masks = <uint8_t *>address(rows.masks, agents * mask_bytes)
    to.final_masks = <uint8_t *>address(rows.final_masks, agents * mask_bytes)
    to.rewards = <float *>address(rows.rewards, agents * sizeof(float))
    to.terminated = <uint8_t *>address(rows.terminated, agents)
    to.truncated = <uint8_t *>address(rows.truncated, agents)
    to.over = <uint8_t *>address(rows.over, agents)
    to.verdict = <int32_t *>address(rows.verdict, agents * sizeof(int32_t))
    return 0


@cython.final
@cython.no_gc_clear
cdef class Vec:
    """Blocks of envs. `uses` is read and written under the GIL, and turns races into errors."""

    cdef c.PufVec *vec
    cdef Pool pool
    cdef Library library
    cdef object borrowed, changed_variants
    cdef const c.PufVariant **variants
    cdef Use *uses  # [buffers]
    cdef Py_ssize_t *first_rows  # [buffers + 1]
    cdef int buffers, action_dims
    cdef Py_ssize_t envs
    cdef bint sent_to_workers
    cdef readonly bint started

    def __cinit__(self, Pool pool not None, list variants, block_envs, buffer_starts, rows,
                  int autoreset, int openmp_threads):
        cdef c.PufVecPlan plan
        self.pool, self.borrowed = pool, (tuple(variants), block_envs, buffer_starts, tuple(rows))
        self.library, plan.pool = (<Variant?>variants[0]).library, pool.pool
        plan.autoreset, plan.openmp_threads = <c.PufAutoreset>autoreset, openmp_threads
        plan.block_count = len(variants)
        plan.buffer_count = self.buffers = len(buffer_starts) - 1
        plan.block_envs = <int32_t *>address(block_envs, 4 * len(variants), 0)
        plan.buffer_starts = <int32_t *>address(buffer_starts, 4 * len(buffer_starts), 0)
        plan.variants = self.variants = <const c.PufVariant **>allocate(len(variants) * sizeof(void *))
        for i, variant in enumerate(variants):
            self.variants[i] = &(<Variant?>variant).variant

        cdef const c.PufVariant *first = self.variants[0]
        self.envs, self.action_dims = int(block_envs.sum()), first.spec.action_dims
        self.uses = <Use *>allocate(self.buffers * sizeof(Use))
        self.first_rows = <Py_ssize_t *>allocate((self.buffers + 1) * sizeof(Py_ssize_t))
        for i, start in enumerate(buffer_starts):
            self.first_rows[i] = int(block_envs[:start].sum()) * first.spec.agents
        cdef size_t agents = self.first_rows[self.buffers]
        point_at_rows(&plan.rows, rows, agents, first.obs_bytes, first.mask_bytes)
        plan.active = <uint8_t *>address(rows.active, agents)
        self.vec = c.puf_vec_create(&plan)
        if not self.vec:
            raise MemoryError("cannot allocate the envs")

    def __dealloc__(self):
        self.destroy()
        free(self.variants)
        free(self.uses)
        free(self.first_rows)

    cdef void destroy(self) noexcept:
        cdef c.PufVec *vec = self.vec
        cdef int buffer
        if not vec:
            return
        self.vec = NULL
        with nogil:
            for buffer in range(self.buffers):
                if self.uses[buffer] == SENT and not c.puf_pool_is_orphaned(vec.plan.pool):
                    c.puf_vec_recv(vec, buffer)
            c.puf_vec_destroy(vec)

    def close(self):
        if not self.vec:
            return
        if self.any_buffer(BUSY) and not c.puf_pool_is_orphaned(self.pool.pool):
            raise RuntimeError("another thread is using these envs")
        self.destroy()
        self.pool = None

    cdef bint any_buffer(self, Use use) noexcept:
        cdef int i
        for i in range(self.buffers):
            if self.uses[i] == use:
                return True
        return False

    cdef int claim(self, int buffer, Use expected=IDLE, bint started=True) except -1:
        cdef int i
        if not self.vec:
            raise RuntimeError("these envs are closed")
        if started and not self.started:
            raise RuntimeError("call reset first")
        if not c.PUF_ALL_BUFFERS <= buffer < self.buffers:
            raise ValueError(f"buffer must be 0 to {self.buffers - 1}, not {buffer}")
        for i in range(max(buffer, 0), self.buffers if buffer < 0 else buffer + 1):
            if self.uses[i] == BUSY:
                raise RuntimeError("another thread is using these envs")
            if self.uses[i] != expected:
                raise RuntimeError(f"call {'send' if expected == SENT else 'recv'}({i}) first")
        self.mark(buffer, BUSY)
        return 0

    cdef void mark(self, int buffer, Use use) noexcept:
        cdef int i
        for i in range(max(buffer, 0), self.buffers if buffer < 0 else buffer + 1):
            self.uses[i] = use

    cdef int check_idle(self, bint started) except -1:
        """For a call that keeps the GIL throughout, and so needs no claim."""
        self.claim(c.PUF_ALL_BUFFERS, IDLE, started)
        self.mark(c.PUF_ALL_BUFFERS, IDLE)
        return 0

    cdef int raise_failure(self) except -1:
        """After any call into the envs. It lasts until they are all reset."""
        if self.library.has_failed:
            raise self.library.failure
        return 0

    cdef int block_count(self, int buffer) noexcept:
        cdef const int32_t *starts = self.vec.plan.buffer_starts
        return starts[self.buffers] if buffer < 0 else starts[buffer + 1] - starts[buffer]

    def start(self, chosen, seeds):
        """Takes bool chosen[envs] and uint64 seeds[envs][2], or None for either."""
        cdef uint8_t *c_chosen = NULL if chosen is None else <uint8_t *>address(chosen, self.envs, 0)
        cdef void *c_seeds = NULL if seeds is None else address(seeds, 16 * self.envs, 0)
        cdef const char *error
        self.claim(c.PUF_ALL_BUFFERS, IDLE, chosen is not None or seeds is None)
        if chosen is None:
            self.library.has_failed = False
        with nogil:
            error = c.puf_env_start(self.vec, c_chosen, <c.PufSeed *>c_seeds)
        self.mark(c.PUF_ALL_BUFFERS, IDLE)
        self.started = error == NULL
        if error:
            raise ValueError(text(error))
        self.raise_failure()

    cdef bint advance(self, int buffer, actions) except -1:
        cdef Py_buffer view
        cdef int64_t illegal
        cdef Py_ssize_t rows
        cdef int kind
        cdef Use after = IDLE
        if not PyObject_CheckBuffer(actions):
            return False
        PyObject_GetBuffer(actions, &view, PyBUF_RECORDS_RO)
        try:
            self.claim(buffer)
        except BaseException:
            PyBuffer_Release(&view)
            raise
        try:
            rows = (self.first_rows[self.buffers] if buffer < 0
                    else self.first_rows[buffer + 1] - self.first_rows[buffer])
            kind = number_type(&view)
            if (kind < 0 or not 1 <= view.ndim <= 2 or view.shape[0] != rows
                    or view.len != rows * self.action_dims * view.itemsize):
                return False
            with nogil:
                illegal = c.puf_vec_stage(self.vec, buffer, view.buf, <c.PufNumberType>kind)
                if illegal < 0 and buffer < 0:
                    c.puf_vec_step(self.vec)
                elif illegal < 0:
                    c.puf_vec_send(self.vec, buffer)
                    after = SENT
            if after == SENT:
                self.sent_to_workers = c.puf_pool_threads(self.pool.pool) > 1
            else:
                self.raise_failure()
            return illegal < 0
        finally:
            self.mark(buffer, after)
            PyBuffer_Release(&view)

    def step(self, actions):
        """Gives False, having changed nothing, unless the actions are a plain, legal array."""
        return self.advance(c.PUF_ALL_BUFFERS, actions)

    def send(self, unsigned short buffer, actions):
        """As `step`, for one buffer, and without waiting."""
        return self.advance(buffer, actions)

    def recv(self, unsigned short buffer):
        if self.vec and self.sent_to_workers and c.puf_pool_is_orphaned(self.pool.pool):
            if self.any_buffer(SENT):
                raise RuntimeError("these envs were sent before a fork: make new ones")
        self.claim(buffer, SENT)
        with nogil:
            c.puf_vec_recv(self.vec, buffer)
        self.mark(buffer, IDLE)
        self.raise_failure()

    def drain_logs(self, int buffer, logs):
        """Moves the episode sums of the buffer's blocks to float64 logs[blocks][LOG_SIZE]."""
        self.claim(buffer, IDLE, False)
        try:
            c.puf_vec_drain_logs(self.vec, buffer, <double *>address(
                logs, self.block_count(buffer) * c.PUF_LOG_SIZE * sizeof(double)))
        finally:
            self.mark(buffer, IDLE)

    def set_queues(self, counts, waiting, running, finished):
        """Takes arrays of task_queue.h's structs, each with one row for each block."""
        self.check_idle(started=False)
        cdef c.PufTaskQueue queue
        cdef size_t blocks = self.vec.plan.block_count, envs = running.shape[1]
        if any([self.vec.plan.block_envs[i] > envs for i in range(blocks)]):
            raise ValueError("every env needs a record")
        queue.capacity = waiting.shape[1]
        queue.counts = <c.PufQueueCounts *>address(counts, blocks * sizeof(c.PufQueueCounts))
        queue.waiting = <c.PufDealt *>address(waiting, blocks * queue.capacity * sizeof(c.PufDealt))
        queue.running = <c.PufRecord *>address(running, blocks * envs * sizeof(c.PufRecord))
        queue.finished = <c.PufRecord *>address(
            finished, blocks * (queue.capacity + envs) * sizeof(c.PufRecord))
        self.borrowed += (counts, waiting, running, finished)
        c.puf_vec_set_queues(self.vec, queue, envs)

    def set_variants(self, list variants):
        """One for each block. The caller has seen that their spaces and sizes are the same."""
        self.check_idle(started=False)
        if len(variants) != self.vec.plan.block_count:
            raise ValueError("every block needs a variant")
        for i, variant in enumerate(variants):
            c.puf_vec_set_variant(self.vec, i, &(<Variant?>variant).variant)
        self.changed_variants = tuple(variants)

    def set_quota(self, int32_t episodes):
        self.check_idle(started=False)
        c.puf_vec_set_quota(self.vec, episodes)

    def spread_phases(self, int32_t horizon):
        self.check_idle(started=False)
        c.puf_vec_spread_phases(self.vec, horizon)

    def repeat_actions(self, int32_t repeat):
        self.check_idle(started=False)
        return c.puf_vec_repeat_actions(self.vec, repeat)

    def keep_scores(self, scores, counts):
        """Takes float64 scores[blocks][room][LOG_OWN + metrics] and int32 counts[blocks]."""
        self.check_idle(started=False)
        cdef size_t blocks = self.vec.plan.block_count, room = scores.shape[1]
        self.borrowed += (scores, counts)
        cdef size_t size = c.PUF_LOG_OWN + self.variants[0].metric_count
        c.puf_vec_keep_scores(self.vec, <double *>address(scores, 8 * blocks * room * size),
                              <int32_t *>address(counts, blocks * sizeof(int32_t)), room)

    def keep_agent_logs(self, logs):
        """Takes float64 logs[blocks][agents][LOG_SIZE]."""
        self.check_idle(started=False)
        cdef size_t rows = <size_t>self.vec.plan.block_count * self.variants[0].spec.agents
        self.borrowed += (logs,)
        c.puf_vec_keep_agent_logs(self.vec, <double *>address(logs, 8 * rows * c.PUF_LOG_SIZE))

    def cut_episodes(self):
        self.check_idle(started=True)
        c.puf_vec_cut_episodes(self.vec)
        self.raise_failure()

    def count_resting(self):
        self.check_idle(started=True)
        return c.puf_vec_count_resting(self.vec)

    def met_quota(self):
        self.check_idle(started=True)
        return c.puf_vec_met_quota(self.vec)

    @property
    def state_bytes(self):
        return self.vec.memory_bytes if self.vec else 0

    def save(self):
        self.check_idle(started=True)
        return self.vec.memory[:self.vec.memory_bytes]

    def state_of(self, int block, int env):
        """A copy of one env's, where their states lie apart."""
        self.check_idle(started=True)
        if not (0 <= block < self.vec.plan.block_count and 0 <= env < self.vec.plan.block_envs[block]):
            raise ValueError("there is no such env")
        cdef size_t size = self.variants[block].spec.env_bytes
        return (<char *>self.vec.blocks[block].view.state)[env * size:(env + 1) * size]

    def load(self, memory):
        self.claim(c.PUF_ALL_BUFFERS, IDLE, False)
        try:
            memcpy(self.vec.memory, address(memory, self.vec.memory_bytes, 0), self.vec.memory_bytes)
            with nogil:
                c.puf_vec_observe(self.vec)
            self.started = True
            self.raise_failure()
        finally:
            self.mark(c.PUF_ALL_BUFFERS, IDLE)

    def ask_expert(self, unsigned short buffer, actions):
        """Fills float32 actions[the buffer's rows][dims]."""
        self.claim(buffer)
        cdef const c.PufVariant *variant = self.variants[0]
        cdef size_t rows = self.first_rows[buffer + 1] - self.first_rows[buffer]
        cdef float *to
        try:
            if not variant.env.expert:
                raise ValueError("this env has no expert")
            to = <float *>address(actions, 4 * rows * variant.spec.action_dims)
            with nogil:
                c.puf_vec_ask_expert(self.vec, buffer, to)
            self.raise_failure()
        finally:
            self.mark(buffer, IDLE)

    def redraw(self, uint64_t seed):
        """Gives all the envs one stream, from which each replaces what its mover cannot see."""
        self.check_idle(started=True)
        c.puf_redraw_vec(self.vec, seed)
        self.raise_failure()

    def render(self, int block, int env, pixels):
        self.claim(c.PUF_ALL_BUFFERS)
        cdef c.PufFrame frame
        try:
            if not (0 <= block < self.vec.plan.block_count
                    and 0 <= env < self.vec.plan.block_envs[block]
                    and self.variants[block].env.render):
                raise ValueError("there is no such env to draw")
            frame.width = self.variants[block].spec.frame_width
            frame.height = self.variants[block].spec.frame_height
            frame.pixels = <uint8_t *>address(pixels, 3 * <size_t>frame.width * frame.height)
            with nogil:
                c.puf_vec_render(self.vec, block, env, frame)
        finally:
            self.mark(c.PUF_ALL_BUFFERS, IDLE)
