cdef class Library:
    """An env's shared object."""

    cdef c.PufEnv env
    cdef readonly str name, summary
    cdef readonly list parameters
    cdef readonly size_t config_size, handle
    cdef readonly int state_version
    cdef readonly bint masked, idles, open_parameters, resets_itself, snapshots, renders, reads_levels
    cdef readonly bint has_expert, names_winner, locates, redraws
    cdef c.atomic_bool has_failed  # only a class's methods can raise
    cdef object failure

    def __init__(self, bytes path, bint links_libraries):
        cdef void *handle
        cdef const char *error = c.puf_library_load(path, links_libraries, &handle, &self.env)
        self.handle = <size_t>handle
        if error:
            raise OSError(text(error))
        self.describe()

    cdef describe(self):
        self.name, self.summary = text(self.env.name), text(self.env.summary)
        self.config_size, self.state_version = self.env.config_size, self.env.state_version
        self.masked = self.env.flags & c.PUF_MASKS
        self.idles = self.env.flags & c.PUF_IDLE_AGENTS
        self.open_parameters = self.env.flags & c.PUF_OPEN_PARAMS
        self.resets_itself = self.env.flags & c.PUF_RESETS_ITSELF
        self.snapshots = not self.env.flags & c.PUF_NO_SNAPSHOT
        self.renders = self.env.render != NULL
        self.has_expert, self.redraws = self.env.expert != NULL, self.env.redraw != NULL
        self.names_winner, self.locates = self.env.winner != NULL, self.env.locate != NULL
        self.reads_levels = self.env.read_level != NULL
        self.parameters = []
        cdef const c.PufParam *p = self.env.params
        while p and p.name:
            self.parameters.append((text(p.name), p.type, p.offset, p.fallback, p.low, p.high,
                                    text(p.help), text(p.fallback_text), text(p.alias)))
            p += 1

    def read_levels(self, bytes source, int32_t skip_beyond=0):
        """Gives the levels' bytes, their int64 offsets, the largest extent and its line,
        and how many were skipped, with the line and the reason of the first.

        A fault raises ValueError(message, line).
        """
        if not self.reads_levels:
            raise TypeError("this env has no level reader")
        cdef c.PufReading reading
        cdef const char *start = source
        cdef size_t size = len(source)
        cdef const char *error
        with nogil:
            error = c.puf_read_levels(&self.env, start, size, skip_beyond, &reading)
        cdef c.PufLevels *levels = &reading.levels
        try:
            if error:
                raise ValueError(text(error), reading.line)
            offsets = (<char *>levels.offsets)[:8 * (levels.count + 1)]
            skips = reading.skipped, reading.first_skipped_line, text(reading.first_skipped_reason)
            data = levels.bytes[:levels.offsets[levels.count]]
            return data, offsets, reading.extent, reading.line, skips
        finally:
            free(levels.bytes)
            free(levels.offsets)


cdef tuple obs_part(const char *name, const int32_t *shape, int kind, bint is_set):
    sides = tuple([shape[i] for i in range(c.PUF_MAX_OBS_RANK) if shape[i]])
    return text(name), sides, OBS_TYPES[kind], is_set


cdef str rows_that_fit(const c.PufVariant *variant):
    """Ends the reason for a pick's wrong count, and is empty for any other."""
    if not variant.faulty_shape:
        return ""
    axes = tuple([variant.faulty_shape[i] for i in range(4) if variant.faulty_shape[i]])
    counts = sorted({variant.fitting_rows[0], variant.fitting_rows[1]} - {0})
    given = f", and not {variant.faulty_rows}" if variant.faulty_rows else ""
    return f"; its part's shape is {axes}, so give {' or '.join(map(str, counts))}{given}"


cdef class Variant:
    """An env with one choice of parameters.

    `config` is the env's struct, `texts` gives the offsets of its pointers with their strings, and
    `settings` lists undeclared parameters as (name, text, number). `owner` has what else it points to.
    """

    cdef c.PufVariant variant
    cdef c.PufSetting *settings
    cdef Library library
    cdef object borrowed
    cdef void (*release)(void *config) noexcept  # kept, since the library may be collected first

    def __cinit__(self, Library library not None, bytes config, dict texts, list settings,
                  int32_t max_steps, owner=None):
        cdef size_t offset, size = library.config_size
        cdef bytes name, string
        self.library, self.borrowed = library, (owner, tuple(texts.values()), tuple(settings))
        self.variant.env = &library.env
        self.variant.config = allocate(size)
        memcpy(self.variant.config, address(config, size, 0), size)
        for offset, string in texts.items():
            if offset + sizeof(char *) > size:
                raise ValueError("a text parameter lies outside the env's config")
            (<char **>(<char *>self.variant.config + offset))[0] = string
        self.settings = <c.PufSetting *>allocate((len(settings) + 1) * sizeof(c.PufSetting))
        for i, (name, string, number) in enumerate(settings):
            self.settings[i].name = name
            self.settings[i].text = string
            self.settings[i].number = number
        cdef const char *error = c.puf_variant_describe(&self.variant, self.settings)
        self.release = library.env.release
        if error:
            part = f"{text(self.variant.faulty_part)}: " if self.variant.faulty_part else ""
            raise ValueError(part + text(error) + rows_that_fit(&self.variant))
        if max_steps > 0:
            self.variant.max_steps = max_steps

    def __dealloc__(self):
        if self.release:
            self.release(self.variant.config)
        free(self.variant.config)
        free(self.settings)

    @property
    def spec(self):
        cdef c.PufSpec *spec = &self.variant.spec
        obs_parts = [obs_part(spec.obs_parts[i].name, spec.obs_parts[i].shape,
                              spec.obs_parts[i].type, spec.obs_parts[i].is_set)
                     for i in range(c.PUF_MAX_OBS_PARTS) if spec.obs_parts[i].name]
        cdef c.PufActionPart *actions = spec.action_parts
        cdef c.PufTeamSpec *teams = spec.team_specs
        return {
            "agents": spec.agents,
            "teams": tuple([spec.teams[i] for i in range(spec.agents if spec.teams else 0)]),
            "team_specs": [(text(teams[i].name), text(teams[i].obs), text(teams[i].actions))
                           for i in range(c.PUF_MAX_TEAM_SPECS)],
            "action_names": [text(spec.action_names[i]) for i in range(spec.action_dims)],
            "rules": text(spec.rules),
            "score_name": text(spec.score_name),
            "training_params": text(spec.training_params).split(),
            "moves_are_public": spec.moves_are_public or not self.variant.env.render_for,
            "hides_nothing": spec.hides_nothing,
            "has_obs_parts": bool(obs_parts),
            "obs_parts": obs_parts or [obs_part("", spec.obs_shape, spec.obs_type, False)],
            "action_parts": [(text(actions[i].name), actions[i].type, actions[i].size)
                             for i in range(c.PUF_MAX_ACTION_DIMS) if actions[i].name],
            "picks": {text(actions[i].name): (text(actions[i].among), actions[i].each)
                      for i in range(c.PUF_MAX_ACTION_DIMS) if actions[i].among},
            "action_types": [<int>self.variant.action_types[i] for i in range(spec.action_dims)],
            "action_sizes": tuple([spec.action_sizes[i] for i in range(spec.action_dims)]),
            "action_low": tuple([spec.action_low[i] for i in range(spec.action_dims)]),
            "action_high": tuple([spec.action_high[i] for i in range(spec.action_dims)]),
            "max_steps": self.variant.max_steps,
            "frame_shape": (spec.frame_height, spec.frame_width, 3),
            "frame_rate": spec.frame_rate,
            "block_envs": spec.block_envs,
            "state_bytes": (spec.block_bytes, spec.env_bytes),
            "metrics": tuple([text(spec.metrics[i]) for i in range(self.variant.metric_count)]),
        }

    def seat(self, int agent, int choices):
        """Gives its name, and PufControl's fields for each choice; or None where the env has none."""
        cdef const c.PufEnv *env = self.variant.env
        cdef c.PufControl *own = <c.PufControl *>allocate((choices + 1) * sizeof(c.PufControl))
        cdef c.PufSeat seat = c.PufSeat(NULL, own)
        cdef const char *unset = "unset"
        for i in range(choices):
            own[i].label = unset
        if self.variant.spec.controls:
            memcpy(own, self.variant.spec.controls, choices * sizeof(c.PufControl))
        if env.describe_seat:
            env.describe_seat(self.variant.config, agent, &seat)
        try:
            return text(seat.name), [
                None if own[i].label == unset else
                (text(own[i].label) if own[i].label else None, text(own[i].keys),
                 [own[i].left, own[i].top, own[i].right, own[i].bottom])
                for i in range(choices)]
        finally:
            free(own)

    def draw_from(self, levels, offsets):
        """Takes uint8 levels and int64 offsets, before any block uses the variant."""
        self.borrowed += (levels, offsets)
        self.variant.levels.bytes = <uint8_t *>address(levels, offsets[-1], 0)
        self.variant.levels.offsets = <int64_t *>address(offsets, 8 * len(offsets), 0)
        self.variant.levels.count = len(offsets) - 1

    def describe_obs(self, infos):
        """Fills float32 infos[obs_size][4] with low, high, offset and scale."""
        cdef void *start = address(infos, self.variant.obs_size * sizeof(c.PufObsInfo))
        c.puf_variant_describe_obs(&self.variant, <c.PufObsInfo *>start)

    def take_notice(self):
        cdef const c.PufEnv *env = self.variant.env
        return text(env.take_notice(self.variant.config)) if env.take_notice else ""

    def block_bytes(self, int envs):
        return c.puf_vec_block_bytes(&self.variant, envs)
