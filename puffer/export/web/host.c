// One env and its policy, for page.js. The env is stepped by the runtime's own block, so its
// episodes are those of training. game.h gives SETTINGS, LEVELS and MAX_STEPS, and policy.h the
// policy.
#include "game.h"
#include "policy.h"
#include "vec/actions.h"

#define EXPORT(name) __attribute__((export_name(#name))) name

static PufVariant variant;
static PufVecBlock block;
static PufRows rows;
static PufFrame frame;
static float *obs, *states, *actions;  // one agent's; and then [agents][...]
static uint64_t rng;

static void *zeros(size_t count, size_t size) {
    void *memory = puf_allocate(count * size);
    if (!memory) abort();
    return memory;
}

// Gives false for a setting that the env does not declare.
static bool set_parameter(const PufSetting *setting) {
    for (const PufParam *param = variant.env->params; param && param->name; param++) {
        if (strcmp(param->name, setting->name)) continue;
        void *field = (char *)variant.config + param->offset;
        switch (param->type) {
            case PUF_PARAM_FLOAT:
                *(float *)field = (float)setting->number;
                break;
            case PUF_PARAM_BOOL:
                *(bool *)field = setting->number;
                break;
            case PUF_PARAM_TEXT:
                *(const char **)field = setting->text;
                break;
            default:
                *(int32_t *)field = (int32_t)setting->number;
        }
        return true;
    }
    return false;
}

// Each of these two gives NULL, or the env's error.
const char *EXPORT(open_env)(void) {
    variant = (PufVariant){
        .env = puf_env(), .config = zeros(1, puf_env()->config_size), .levels = LEVELS};
    PufSetting *undeclared = zeros(1, sizeof SETTINGS), *next = undeclared;
    for (const PufSetting *setting = SETTINGS; setting->name; setting++) {
        if (!set_parameter(setting)) *next++ = *setting;
    }
    const char *error = puf_variant_describe(&variant, undeclared);
    if (error) return error;
    variant.max_steps = MAX_STEPS;

    // The reset takes a step of its own, so that an episode's last state is drawn.
    block = (PufVecBlock){.view.envs = 1, .variant = &variant, .autoreset = PUF_NEXT_STEP};
    PufArena saved = {0}, scratch = {0};
    puf_block_lay_out(&block, &saved, &scratch);
    saved = (PufArena){.base = zeros(1, saved.used)};
    scratch = (PufArena){.base = zeros(1, scratch.used)};
    puf_block_lay_out(&block, &saved, &scratch);

    const size_t count = (size_t)block.padded_rows;
    rows = (PufRows){.obs = zeros(count, (size_t)variant.obs_bytes),
                     .final_obs = zeros(count, (size_t)variant.obs_bytes),
                     .masks = zeros(count, (size_t)variant.mask_bytes),
                     .rewards = zeros(count, sizeof(float)),
                     .terminated = zeros(count, 1),
                     .truncated = zeros(count, 1)};
    frame = (PufFrame){.width = variant.spec.frame_width, .height = variant.spec.frame_height};
    frame.pixels = zeros((size_t)frame.width * (size_t)frame.height, 3);
    obs = zeros(POLICY_OBS_SIZE, sizeof(float));
    states = zeros(count * POLICY_STATE_SIZE, sizeof(float));
    actions = zeros(count * POLICY_ACTION_DIMS, sizeof(float));
    return variant.env->open_batch ? variant.env->open_batch(variant.config, 1, &block.view.batch)
                                   : NULL;
}

const char *EXPORT(start)(uint32_t seed) {
    memset(states, 0, (size_t)block.rows * POLICY_STATE_SIZE * sizeof(float));
    rng = seed;
    return puf_block_reset(&block, &rows, NULL, &(PufSeed){seed, 0});
}

static void decide(int agent, bool greedy) {
    const char *seen = rows.obs + agent * variant.obs_bytes;
    for (const PufObsRun *run = variant.runs; run < variant.runs + variant.run_count; run++) {
        const void *own = seen + run->offset;
        for (int i = 0; i < run->size; i++) {
            obs[run->first + i] =
                run->type == PUF_UINT8 ? ((const uint8_t *)own)[i] : ((const float *)own)[i];
        }
    }
    policy_act(obs, variant.mask_bytes ? rows.masks + agent * variant.mask_bytes : NULL,
               states + agent * POLICY_STATE_SIZE, greedy ? NULL : &rng,
               actions + agent * POLICY_ACTION_DIMS);
}

// The page has written the actions of `person`, who is an agent or -1.
void EXPORT(step)(int person, bool greedy) {
    for (int agent = 0; agent < block.rows; agent++) {
        if (agent != person && block.active[agent]) decide(agent, greedy);
    }
    puf_stage_actions(&block, actions, PUF_AS_FLOAT32, 0);
    puf_block_step(&block, &rows);
    puf_block_take_own_logs(&block);
    for (int agent = 0; agent < block.rows; agent++) {
        if (!(rows.terminated[agent] | rows.truncated[agent])) continue;
        memset(states + agent * POLICY_STATE_SIZE, 0, POLICY_STATE_SIZE * sizeof(float));
    }
}

uint8_t *EXPORT(draw)(int person) {
    if (person >= 0 && variant.env->render_for) {
        variant.env->render_for(&block.view, 0, person, frame);
    } else {
        variant.env->render(&block.view, 0, frame);
    }
    return frame.pixels;
}

bool EXPORT(is_over)(void) { return !block.running[0]; }
float *EXPORT(actions_at)(void) { return actions; }
uint8_t *EXPORT(active_at)(void) { return block.active; }
uint8_t *EXPORT(masks_at)(void) { return rows.masks; }
float *EXPORT(rewards_at)(void) { return rows.rewards; }
double *EXPORT(log_at)(void) { return block.log; }
