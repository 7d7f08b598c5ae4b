// An env as the game that a search plays. It steps copies of the env's state, with streams of its
// own. The core and the page share it.
#ifndef PUFFER_SEARCH_MODEL_H
#define PUFFER_SEARCH_MODEL_H

#include "root.h"
#include "vec/block.h"

enum { PUF_LONGEST_PAUSE = 1000 };  // steps in which no agent acts

// What only play shows of an env, as bits.
enum { PUF_MOVED_AT_ONCE = 1, PUF_PAID_UNEVENLY = 2 };

// One thread's. Where an env's state does not lie apart from the others', a state is the whole
// block's, of which only `env` runs.
typedef struct {
    PufGame game;
    const PufVariant *variant;
    PufBlock view;
    int env, repeat;
    int32_t *actions;
    uint8_t *running, *masks;
    // Turns a move into the mover's action[dims]. NULL: its policy sets every dimension.
    void (*to_action)(const void *owner, int mover, int move, int32_t *action);
    const void *owner;
    int faults;
} PufModel;

static inline bool puf_lies_apart(const PufVariant *variant) {
    return variant->env->flags & PUF_STATES_APART;
}

// Gives PUF_GAME_OVER if none is to act.
static inline int puf_model_mover(PufModel *model, const uint8_t *active) {
    const int agents = model->game.agents;
    if (!(model->variant->env->flags & PUF_IDLE_AGENTS)) return 0;
    int mover = PUF_GAME_OVER;
    for (int agent = 0; agent < agents; agent++) {
        if (active[agent] && mover != PUF_GAME_OVER) model->faults |= PUF_MOVED_AT_ONCE;
        if (active[agent]) mover = agent;
    }
    return mover;
}

// Half of what the mover's team gained on the other; or all, where there is no other.
static inline float puf_model_reward(PufModel *model, int mover) {
    const PufGame *game = &model->game;
    const float *rewards = model->view.rewards + model->env * game->agents;
    if (game->agents == 1) return *rewards;
    float sums[2] = {0}, counts[2] = {0};
    for (int agent = 0; agent < game->agents; agent++) {
        const int side = !puf_are_allies(game, agent, mover);
        sums[side] += rewards[agent], counts[side]++;
    }
    if (!counts[1]) return sums[0] / counts[0];
    const float own = sums[0] / counts[0], other = sums[1] / counts[1], lead = (own - other) / 2;
    // One side's value is taken for the opposite of the other's, which a small cost hardly upsets.
    if (model->view.done[model->env] && lead && fabsf(own + other) > fabsf(lead))
        model->faults |= PUF_PAID_UNEVENLY;
    return lead;
}

static inline int puf_model_result(const PufModel *model, int mover) {
    if (!model->variant->env->winner) return 0;
    const int winner = model->variant->env->winner(&model->view, model->env);
    const uint8_t *teams = model->variant->spec.teams;
    return winner == PUF_DRAW ? 0 : winner == (teams ? teams[mover] : mover) ? 1 : -1;
}

// A held action is given up once it is masked.
static inline bool puf_model_allows(const PufModel *model, const int32_t *action) {
    const PufSpec *spec = &model->variant->spec;
    const uint8_t *mask = model->masks + model->env * model->view.mask_bytes;
    for (int dim = 0; model->view.mask_bytes && dim < spec->action_dims; dim++) {
        if (!mask[action[dim]]) return false;
        mask += spec->action_sizes[dim];
    }
    return true;
}

static inline PufTurn puf_model_step(void *context, void *state, int mover, int move,
                                     uint64_t seed) {
    PufModel *model = context;
    PufBlock *view = &model->view;
    const PufSpec *spec = &model->variant->spec;
    const int env = model->env, first = env * spec->agents;
    int32_t *action = model->actions + (first + mover) * spec->action_dims;
    if (model->to_action) {
        model->to_action(model->owner, mover, move, action);
    } else {
        puf_split_move(move, spec->action_dims, spec->action_sizes, action);
    }
    const PufRng start = view->rngs[env] = puf_rng_seeded(seed, 0);
    const bool needs_masks = model->repeat > 1 || !puf_lies_apart(model->variant);
    view->state = state, view->is_unseen = true, view->masks = needs_masks ? model->masks : NULL;
    model->running[env] = 1;
    PufTurn turn = {0};
    for (int steps = 1; steps < PUF_LONGEST_PAUSE + model->repeat; steps++) {
        model->variant->env->step(view);
        turn.reward += puf_model_reward(model, mover);
        if (spec->agents == 1 ? view->terminated[env] : view->done[env]) {
            turn.next = PUF_GAME_OVER, turn.result = puf_model_result(model, mover);
            break;
        }
        turn.next = puf_model_mover(model, view->active + first);
        const bool is_held = steps < model->repeat && puf_model_allows(model, action);
        if (turn.next != PUF_GAME_OVER && !is_held) break;
    }
    model->running[env] = 0;
    memset(action, 0, (size_t)spec->action_dims * sizeof *action);
    turn.by_chance = memcmp(&start, &view->rngs[env], sizeof start);
    return turn;
}

static inline bool puf_model_redraw(void *context, void *state, int agent, uint64_t seed) {
    PufModel *model = context;
    const PufRng start = model->view.rngs[model->env] = puf_rng_seeded(seed, 0);
    model->view.state = state;
    model->variant->env->redraw(&model->view, model->env, agent);
    return memcmp(&start, &model->view.rngs[model->env], sizeof start);
}

// Writes the rows of all the env's agents. Gives that of the first.
static inline int puf_model_observe(PufModel *model, void *state) {
    model->view.state = state, model->view.is_unseen = false;
    model->view.masks = model->view.mask_bytes ? model->masks : NULL;
    model->variant->env->observe(&model->view, model->env);
    return model->env * model->game.agents;
}

// Turns the model to one of its block's envs, and gives that one's present state.
static inline const void *puf_model_select(PufModel *model, const PufVecBlock *block, int env) {
    const bool is_apart = puf_lies_apart(model->variant);
    model->env = is_apart ? 0 : env;
    return (const char *)block->view.state + (is_apart ? (size_t)env * model->game.state_bytes : 0);
}

// Without memory in the arena, it only measures. It must stay where it is.
static inline void puf_model_open(PufModel *model, const PufVecBlock *block, PufArena *arena) {
    const PufVariant *variant = block->variant;
    const PufSpec *spec = &variant->spec;
    const bool is_apart = puf_lies_apart(variant);
    const size_t envs = is_apart ? 1 : puf_round_up((size_t)block->view.envs, PUF_ROW_PADDING);
    const size_t rows = is_apart ? (size_t)spec->agents : (size_t)block->padded_rows;
    const size_t whole = spec->block_bytes + (size_t)block->view.envs * spec->env_bytes;
    *model = (PufModel){.variant = variant, .view = block->view, .repeat = 1};
    model->game = (PufGame){.state_bytes = is_apart ? spec->env_bytes : puf_round_up(whole, 64),
                            .context = model,
                            .step = puf_model_step,
                            .redraw = variant->env->redraw ? puf_model_redraw : NULL,
                            .hides_nothing = spec->hides_nothing,
                            .agents = spec->agents,
                            .teams = spec->teams};
    PufBlock *view = &model->view;
    const size_t start = arena->used;
    view->envs = is_apart ? 1 : view->envs;
    view->rngs = puf_carve(arena, envs * sizeof(PufRng));
    view->running = model->running = puf_carve(arena, envs);
    view->done = puf_carve(arena, envs);
    view->actions.discrete = model->actions =
        puf_carve(arena, rows * (size_t)spec->action_dims * sizeof(int32_t));
    view->obs = puf_carve(arena, rows * (size_t)view->obs_bytes);
    model->masks = puf_carve(arena, rows * (size_t)view->mask_bytes);
    view->active = puf_carve(arena, rows);
    view->rewards = puf_carve(arena, rows * sizeof(float));
    view->terminated = puf_carve(arena, rows);
    if (arena->base) memset(arena->base + start, 0, arena->used - start);
}

#endif
