#include <puffer/columns.h>

enum { POSITION, VARIABLES };

static const char *describe(void *config, PufSpec *spec) {
    spec->obs_shape[0] = VARIABLES;
    spec->action_type = PUF_BOX;
    spec->max_steps = 50;
    spec->block_bytes = sizeof(PufColumn[VARIABLES]);
    return NULL;
}

static void reset(const PufBlock *block, int env, const PufTask *task) {
    puf_column(block, POSITION)[env] = puf_rng_uniform(&block->rngs[env], -1, 1);
}

static void observe(const PufBlock *block, int env) { puf_copy_obs(block, env, VARIABLES); }

static void step(const PufBlock *block) {
    for (int env = 0; env < block->envs; env += PUF_LANES) {  // every array is padded: no tail loop
        puf_f32 state[VARIABLES];
        puf_read_state(block, env, state, VARIABLES);
        state[POSITION] += 0.1f * puf_load(block->actions.box + env);
        puf_write_state(block, env, state, VARIABLES);  // spares the envs that are not running
        puf_write_obs(block, env, state, VARIABLES);
        puf_store(block->rewards + env, -puf_abs(state[POSITION]));
        puf_store_flags(block->terminated + env, puf_abs(state[POSITION]) < 0.01f);
    }
}

PUF_BLOCK_ENV(.name = "homing", .describe = describe, .reset = reset, .step = step, .observe = observe)
