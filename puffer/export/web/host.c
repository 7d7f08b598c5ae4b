// One env and its policy, for page.js. The env is stepped by the runtime's own block, so its
// episodes are those of training. game.h gives SETTINGS, LEVELS and MAX_STEPS, and policies.h the
// POLICIES, the MOST that any needs of each array, and each agent's in POLICY_OF.
#include "game.h"
#include "search/model.h"
#include "vec/actions.h"

// Its lists say where each of its numbers lies in an agent's row.
typedef struct {
    void (*act)(const float *obs, const uint8_t *mask, float *state, uint64_t *rng, float *actions);
    int obs_size, mask_size, action_dims;
    const int *elements, *flags, *dims;
    // If it searches:
    void (*judge)(PufSearch *search, int leaf, const float *obs, const uint8_t *mask);
    PufSearchRules (*rules)(float skill, bool is_greedy);
    const int32_t *sizes;
} Policy;

#include "policies.h"

#define EXPORT(name) __attribute__((export_name(#name))) puf_page_##name

static PufVariant variant;
static PufVecBlock block;
static PufRows rows;
static PufFrame frame;
static float *obs, *states, *actions;  // one agent's; and then [agents][...]
static uint64_t rng;
static PufModel model;
static PufSearchRules rules;
static void *search_room;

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

static void act_in_role(const void *owner, int mover, int move, int32_t *action) {
    (void)owner;
    const Policy *policy = &POLICIES[POLICY_OF[mover]];
    int32_t own[PUF_MAX_ACTION_DIMS];
    puf_split_move(move, policy->action_dims, policy->sizes, own);
    for (int dim = 0; dim < policy->action_dims; dim++) action[policy->dims[dim]] = own[dim];
}

static void open_search(void) {
    PufArena arena = {0};
    puf_model_open(&model, &block, &arena);
    puf_model_open(&model, &block, &(PufArena){.base = zeros(1, arena.used)});
    model.to_action = act_in_role;
    rules = POLICIES->rules(1, false), rules.memory_floats = MOST_STATE;
    const int32_t others = POLICIES[sizeof POLICIES / sizeof *POLICIES - 1].rules(1, 0).most_moves;
    if (others > rules.most_moves) rules.most_moves = others;
    search_room = zeros(1, PUF_SEARCH_BYTES(rules.simulations, rules.most_moves,
                                            model.game.state_bytes, block.rows * MOST_STATE));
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
    obs = zeros((size_t)variant.obs_size, sizeof(float));
    states = zeros(count * MOST_STATE, sizeof(float));
    actions = zeros(count * (size_t)variant.spec.action_dims, sizeof(float));
    block.agent_logs = zeros(count * PUF_LOG_SIZE, sizeof(double));
    if (POLICIES->judge) open_search();
    return variant.env->open_batch ? variant.env->open_batch(variant.config, 1, &block.view.batch)
                                   : NULL;
}

const char *EXPORT(start)(uint32_t seed) {
    memset(states, 0, (size_t)block.rows * MOST_STATE * sizeof(float));
    rng = seed;
    return puf_block_reset(&block, &rows, NULL, &(PufSeed){seed, 0});
}

typedef struct {
    const Policy *policy;
    const float *obs;
    const uint8_t *mask;  // NULL without masks
} Seen;

// As the agent's policy takes it, from all the env's rows. It lasts until the next call.
static Seen see(int agent, const char *all_obs, const uint8_t *masks) {
    const char *seen = all_obs + agent * variant.obs_bytes;
    for (const PufObsRun *run = variant.runs; run < variant.runs + variant.run_count; run++) {
        const void *own = seen + run->offset;
        for (int i = 0; i < run->size; i++) {
            obs[run->first + i] =
                run->type == PUF_UINT8 ? ((const uint8_t *)own)[i] : ((const float *)own)[i];
        }
    }
    const Policy *policy = &POLICIES[POLICY_OF[agent]];
    static float own[MOST_OBS];
    static uint8_t mask[MOST_MASK + 1];
    for (int i = 0; i < policy->obs_size; i++)
        own[i] = obs[policy->elements ? policy->elements[i] : i];
    for (int i = 0; i < policy->mask_size; i++)
        mask[i] = masks[agent * variant.mask_bytes + policy->flags[i]];
    return (Seen){policy, own, policy->mask_size ? mask : NULL};
}

static void decide(int agent, bool greedy) {
    const Seen seen = see(agent, rows.obs, rows.masks);
    float chosen[PUF_MAX_ACTION_DIMS];
    seen.policy->act(seen.obs, seen.mask, states + agent * MOST_STATE, greedy ? NULL : &rng,
                     chosen);
    for (int i = 0; i < seen.policy->action_dims; i++)
        actions[agent * variant.spec.action_dims + seen.policy->dims[i]] = chosen[i];
}

static void search_for(int agent, bool greedy, float skill) {
    float *memory = states + agent * MOST_STATE;
    rules.skill = skill, rules.is_greedy = greedy, rng = puf_mix64(rng);
    PufSearch *search = puf_search_begin(search_room, &model.game, rules,
                                         puf_model_select(&model, &block, 0), agent, memory, rng);
    for (int leaves; (leaves = puf_search_wave(search));) {
        for (int leaf = 0; leaf < leaves; leaf++) {
            const PufNode *node = search->lines[leaf].leaf;
            puf_model_observe(&model, node->state);
            const Seen seen = see(node->mover, model.view.obs, model.masks);
            seen.policy->judge(search, leaf, seen.obs, seen.mask);
        }
    }
    memcpy(memory, puf_movers_memory(&search->tree, search->tree.root), MOST_STATE * sizeof(float));
    int32_t chosen[PUF_MAX_ACTION_DIMS] = {0};
    act_in_role(NULL, agent, puf_search_move(search), chosen);
    for (int dim = 0; dim < variant.spec.action_dims; dim++)
        actions[agent * variant.spec.action_dims + dim] = (float)chosen[dim];
}

// The page has written the actions of `person`, who is an agent or -1.
void EXPORT(step)(int person, bool greedy, float skill) {
    for (int agent = 0; agent < block.rows; agent++) {
        if (agent == person || !block.active[agent]) continue;
        if (search_room) {
            search_for(agent, greedy, skill);
        } else {
            decide(agent, greedy);
        }
    }
    puf_stage_actions(&block, actions, PUF_AS_FLOAT32, 0);
    puf_block_step(&block, &rows);
    puf_block_take_own_logs(&block);
    for (int agent = 0; agent < block.rows; agent++) {
        if (!(rows.terminated[agent] | rows.truncated[agent])) continue;
        memset(states + agent * MOST_STATE, 0, MOST_STATE * sizeof(float));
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

PufPoint *EXPORT(locate)(int agent) {
    static PufPoint place;
    place = variant.env->locate(&block.view, 0, agent);
    return &place;
}

bool EXPORT(is_over)(void) { return !block.running[0]; }
bool EXPORT(has_ended)(int agent) { return rows.terminated[agent] | rows.truncated[agent]; }
bool EXPORT(ran_out)(int agent) { return rows.truncated[agent]; }
int EXPORT(winner)(void) { return variant.env->winner(&block.view, 0); }
float *EXPORT(actions_at)(void) { return actions; }
uint8_t *EXPORT(active_at)(void) { return block.active; }
uint8_t *EXPORT(masks_at)(void) { return rows.masks; }
float *EXPORT(rewards_at)(void) { return rows.rewards; }
double *EXPORT(log_at)(void) { return block.log; }
double *EXPORT(agent_log_at)(int agent) { return block.agent_logs + agent * PUF_LOG_SIZE; }
