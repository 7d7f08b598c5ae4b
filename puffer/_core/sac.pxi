def draw_batches(Pool pool not None, ring, uint64_t first, uint64_t end, uint64_t seed, records, noise):
    """See PufDraws. It fills `records` and `noise`, which have a row for each update."""
    cdef c.PufDraws draws
    draws.updates, draws.rows = records.shape
    draws.capacity, draws.record_bytes = len(ring), ring.itemsize
    draws.first, draws.count, draws.seed = first, end - first, seed
    draws.normals = noise[0].size
    if end <= first or end - first > draws.capacity or draws.normals % c.PUF_STRIP_ROWS:
        raise ValueError("a batch needs records to draw from, and whole strips of noise")
    draws.ring = <char *>address(ring, draws.capacity * draws.record_bytes, 0)
    draws.records = <char *>address(records, records.size * draws.record_bytes)
    draws.noise = <float *>address(noise, 4 * draws.updates * draws.normals)
    with nogil:
        c.puf_draw_batches(pool.pool, &draws)


def update_sac(Descent actor not None, Descent critics not None, target, records, rewards, discounts,
               noise, masks, imitation, int batch_size, offsets, losses, shards, steps, int actor_interval,
               float max_norm, float tau, temperature, float anchor):
    """See PufSac. `losses`, `shards` and `steps` have the critics' and then the actor's. Gives the
    fields of a PufSacResult."""
    cdef c.PufSac sac
    cdef c.PufSacResult result
    cdef bint done
    cdef size_t dims = actor.network.network.actor.dims
    sac.updates, sac.rows = records.shape
    cdef size_t rows = <size_t>sac.updates * sac.rows, obs_bytes = critics.network.obs_bytes
    sac.record_bytes, sac.batch_size = records.itemsize, batch_size
    sac.next_offset, sac.action_offset = offsets
    if sac.rows % c.PUF_STRIP_ROWS or not 0 < batch_size <= sac.rows:
        raise ValueError("a batch needs whole strips of rows")
    if sac.record_bytes % 4 \
            or max(sac.action_offset + 4 * dims, actor.network.obs_bytes) > obs_bytes \
            or sac.next_offset + obs_bytes > sac.record_bytes:
        raise ValueError("a record needs room for two of the critics' observations")
    if not actor.network.network.actor.is_squashed or actor_interval < 1:
        raise ValueError("SAC needs a squashed actor, and an interval between its steps")
    sac.actor_interval, sac.anchor = actor_interval, anchor
    name_loss(&sac.error, losses[0], 1, critics.network)
    name_loss(&sac.cost, losses[1], 1, actor.network)
    if {sac.error.heads[0].size, sac.error.heads[1].size} != {actor.network.network.actor.logits + 1}:
        raise ValueError("each twin needs an output for each logit, and one more")
    sac.imitation.array_count = 0
    if imitation:
        name_loss(&sac.imitation, imitation, 1 + len(losses[1].sums), actor.network)
        point_at_arguments(&sac.imitation, imitation, (1, *records.shape), (1, *records.shape))
    sac.critics = critics.prepared(shards[0], steps[0], max_norm)
    sac.actor = actor.prepared(shards[1], steps[1], max_norm)
    sac.critics.target = <float *>address(target, 4 * critics.network.network.weight_floats)
    sac.critics.tau = tau
    sac.records = <char *>address(records, rows * sac.record_bytes)
    sac.rewards = <float *>address(rewards, 4 * rows, 0)
    sac.discounts = <float *>address(discounts, 4 * rows, 0)
    sac.noise = <float *>address(noise, 8 * rows * dims, 0)
    sac.masks = <uint8_t *>address(masks, 2 * rows * actor.network.mask_bytes, 0)
    logs, sac.temperature_rate, sac.box_entropy, sac.choice_share = temperature
    sac.log_temperatures[0], sac.log_temperatures[1] = logs
    with nogil:
        done = c.puf_update_sac(&sac, &result)
    if not done:
        raise MemoryError
    return (result.updates, result.actor_updates, tuple(result.log_temperatures), result.error,
            result.estimate, result.entropy, result.imitation)
