// One search, from a state to a move. The root shares out its simulations by sequential halving
// (Danihelka et al., 2022). They go in waves, so that the network can judge several leaves at once:
//
//   puf_search_begin(...);
//   for (int leaves; (leaves = puf_search_wave(search));)
//       for (int i = 0; i < leaves; i++) puf_search_judge(search, i, opinion of lines[i].leaf);
//   puf_search_move(search);
#ifndef PUFFER_SEARCH_ROOT_H
#define PUFFER_SEARCH_ROOT_H

#include "tree.h"

enum {
    PUF_WIDEST_WAVE = 16,
    PUF_WAVE_SPAN = 64,  // a wave has one more leaf for so many simulations before it
};

#define PUF_TRUST 3.f            // logits for a unit of value, after one visit; 81 visits triple it
#define PUF_LUCKY_VISITS 16.f    // halve that, where all of a move's surprise is luck
#define PUF_OWN_SIMULATIONS 8.f  // after which the policy's own logits count half
#define PUF_CARELESS 0.1f        // under this skill, a win in one move may be missed
#define PUF_MISTAKES 0.7f        // their size, in units of value, at a skill of 0.5
#define PUF_LARGEST_DISCOUNT 0.9999f  // so that a win is better sooner, and a loop has a value

typedef struct {
    int32_t simulations;
    int32_t most_moves;        // of any state, masked or not
    int32_t memory_floats;     // of one agent's recurrent state
    float gamma, reward_clip;  // as the critic learned them
    float skill;
    bool is_greedy;  // or else the move is a sample of the improved policy
} PufSearchRules;

typedef struct {
    PufTree tree;
    PufSearchRules rules;
    PufLine lines[PUF_WIDEST_WAVE];
    float *logits, *noise;                // [the root's moves]
    PufEdge *candidates[PUF_KEPT_MOVES];  // of this round
    int32_t width, count, turn;           // that the round may have, that it has, and the next
    int32_t done, round_end, budget;      // in simulations
} PufSearch;

// No search takes more than this many bytes. A simulation adds one node at most.
#define PUF_SEARCH_BYTES(simulations, most_moves, state_bytes, memory_floats)          \
    (sizeof(PufSearch) + 256 + (size_t)(most_moves) * (sizeof(PufEdge) + 8) +          \
     PUF_WAVE(simulations) * PUF_DEPTH(simulations) * sizeof(PufPly) +                 \
     ((size_t)(simulations) + 2) *                                                     \
         ((size_t)(state_bytes) + 80 + sizeof(PufNode) + 4 * (size_t)(memory_floats) + \
          2 * (sizeof(PufBranch) + sizeof(PufChance)) + 4 * sizeof(PufNode *) +        \
          PUF_LESSER(most_moves, PUF_KEPT_MOVES) * sizeof(PufEdge)))
#define PUF_LESSER(a, b) ((size_t)(a) < (size_t)(b) ? (size_t)(a) : (size_t)(b))
#define PUF_WAVE(done) PUF_LESSER(1 + (done) / PUF_WAVE_SPAN, PUF_WIDEST_WAVE)
#define PUF_DEPTH(simulations) PUF_LESSER((simulations) + 1, PUF_DEEPEST)

static inline float puf_gumbel(uint64_t seed, int move) {
    const uint64_t bits = puf_tree_mix(puf_tree_mix(seed) + (uint64_t)move);
    return -logf(-logf(((float)(bits >> 41) + 0.5f) / (float)(1 << 23)));
}

// Lays it out in `room`, which has PUF_SEARCH_BYTES for all agents' memories. Only the mover's own
// `memory` is known, and it may be NULL. The game must outlast the search.
static inline PufSearch *puf_search_begin(void *room, const PufGame *game, PufSearchRules rules,
                                          const void *state, int mover, const float *memory,
                                          uint64_t seed) {
    char *start = (char *)room + ((0 - (uintptr_t)room) & 7);
    PufSearch *search = (PufSearch *)memset(start, 0, sizeof *search);
    PufTree *tree = &search->tree;
    search->rules = rules, tree->free = start + sizeof *search;
    tree->game = game, tree->seed = puf_tree_mix(seed), tree->precision = 1;
    tree->reward_clip = rules.reward_clip;
    tree->state_bytes = (game->state_bytes + 7) / 8 * 8;
    tree->memory_floats = (size_t)rules.memory_floats;
    tree->spare_branches = 2 * rules.simulations;
    tree->deepest = (int32_t)PUF_DEPTH(rules.simulations);
    for (int agent = 0; agent < game->agents; agent++)
        tree->has_rival |= !puf_are_allies(game, agent, mover);
    // A critic discounts from one of its agent's turns to the next.
    tree->discount = fminf(powf(rules.gamma, 1 / (float)game->agents), PUF_LARGEST_DISCOUNT);

    size_t slots = 4;
    while (slots < 2 * ((size_t)rules.simulations + 1)) slots *= 2;
    const size_t bytes = slots * sizeof *tree->table;
    tree->table = (PufNode **)memset(puf_tree_take(tree, bytes), 0, bytes);
    tree->table_mask = (uint32_t)slots - 1;
    for (size_t i = 0; i < PUF_WAVE(rules.simulations); i++) {
        const size_t plies = (size_t)tree->deepest * sizeof(PufPly);
        search->lines[i].plies = (PufPly *)puf_tree_take(tree, plies);
    }

    char *own = (char *)memset(puf_next_state(tree), 0, tree->state_bytes);
    memcpy(own, state, game->state_bytes);
    puf_forget_secrets(tree, own, mover);
    PufNode **slot = puf_find_node(tree, own, mover);
    search->lines[0].leaf = tree->root = *slot = puf_add_node(tree, mover, NULL);
    if (memory)
        memcpy(puf_movers_memory(tree, tree->root), memory, tree->memory_floats * sizeof *memory);
    return search;
}

// The variance among the outcomes of one of the root's moves, pooled over all.
static inline float puf_luck(const PufNode *root) {
    float squares = 0, freedom = 0;
    for (const PufEdge *edge = root->edges; edge < root->edges + root->moves; edge++) {
        if (edge->kind != PUF_CHANCE || !edge->visits) continue;
        const PufBranch *branch = edge->to.chance->last;
        for (int left = edge->to.chance->outcomes; left; left--, branch = branch->next) {
            const float error = branch->value - edge->value;
            squares += (float)branch->counted * error * error;
        }
        freedom += (float)(edge->to.chance->counted - 1);
    }
    return freedom > 0 ? squares / freedom : 0;
}

// How far the root trusts values over the policy, in logits for a unit of reward.
static inline float puf_trust(const PufTree *tree) {
    if (tree->root->proof) return 1e4f * tree->precision;
    float most = 1;
    for (int i = 0; i < tree->root->moves; i++)
        most = puf_larger(most, (float)tree->root->edges[i].visits);
    const float luck = puf_luck(tree->root) * tree->precision * tree->precision;
    return PUF_TRUST * sqrtf(sqrtf(most)) * tree->precision * most /
           (most + PUF_LUCKY_VISITS * luck);
}

// A move's logit in the improved policy. It starts as the policy's own, which gives way to the
// softer prior as the search learns more. A proved win or loss outweighs any value.
static inline double puf_merit(const PufSearch *search, int index, float trust) {
    const PufNode *root = search->tree.root;
    const PufEdge *edge = &root->edges[index];
    const float share = PUF_OWN_SIMULATIONS / (PUF_OWN_SIMULATIONS + (float)search->done);
    const float logit = share * search->logits[index] + (1 - share) * logf(edge->prior);
    const float gain = edge->visits ? edge->value - root->value : 0;
    const int verdict = edge->kind < PUF_LOST ? 0 : edge->kind - PUF_EXACT;
    return (double)(logit + trust * gain) + 1e9 * verdict;
}

// Takes the best edges that are not settled. One that was dropped may so come back.
static inline void puf_choose_candidates(PufSearch *search) {
    const PufNode *root = search->tree.root;
    const float trust = puf_trust(&search->tree);
    double merits[PUF_KEPT_MOVES];
    search->count = search->turn = 0;
    for (int i = 0; i < root->moves; i++) {
        if (root->edges[i].kind >= PUF_LOST) continue;
        const double merit = puf_merit(search, i, trust) + (double)search->noise[i];
        int place = search->count;
        if (place == search->width && !(merit > merits[--place])) continue;
        for (; place && merits[place - 1] < merit; place--) {
            merits[place] = merits[place - 1];
            search->candidates[place] = search->candidates[place - 1];
        }
        merits[place] = merit, search->candidates[place] = &root->edges[i];
        search->count += search->count < search->width;
    }
}

static inline void puf_begin_round(PufSearch *search, int width) {
    int rounds = 1;
    while (1 << rounds < width) rounds++;
    const int left = search->budget - search->done, each = left / rounds / width;
    search->width = width;
    search->round_end = search->done + (rounds == 1 ? left : width * (each ? each : 1));
    if (search->round_end > search->budget) search->round_end = search->budget;
    puf_find_short_cuts(&search->tree);
    puf_choose_candidates(search);
}

// It takes no judgement to see that a move ends the game.
static inline void puf_look_for_endings(PufTree *tree) {
    PufNode *root = tree->root;
    for (PufEdge *edge = root->edges; edge < root->edges + root->moves; edge++) {
        const PufTurn turn = puf_try_move(tree, root, edge->move, 0);
        if (turn.next != PUF_GAME_OVER || turn.by_chance) continue;
        puf_revise(tree, root, edge, turn.reward,
                   PUF_EXACT + (turn.result > 0) - (turn.result < 0));
    }
}

// A weaker player looks at every move, but not far.
static inline void puf_plan(PufSearch *search) {
    PufTree *tree = &search->tree;
    const PufSearchRules *rules = &search->rules;
    const int moves = tree->root->moves, is_weak = rules->skill < 1;
    search->logits = (float *)puf_tree_take(tree, (size_t)moves * sizeof(float));
    search->noise = (float *)puf_tree_take(tree, (size_t)moves * sizeof(float));
    for (int i = 0; i < moves; i++) {
        search->logits[i] = tree->root->edges[i].prior;
        const bool is_drawn = !rules->is_greedy && !is_weak;
        search->noise[i] = is_drawn ? puf_gumbel(tree->seed, tree->root->edges[i].move) : 0;
    }
    puf_find_priors(tree->root);
    if (is_weak ? rules->skill >= PUF_CARELESS : tree->has_rival) puf_look_for_endings(tree);
    const int width = (int)PUF_LESSER(PUF_LESSER(moves, PUF_KEPT_MOVES), rules->simulations);
    const int reach =
        is_weak ? width - 1 + (int)powf((float)rules->simulations, rules->skill) : INT32_MAX;
    search->budget = moves > 1 ? (int32_t)PUF_LESSER(rules->simulations, reach) : 0;
    puf_begin_round(search, width);
}

// Gives the number of lines whose leaves await the network, or 0 at the end.
static inline int puf_search_wave(PufSearch *search) {
    PufTree *tree = &search->tree;
    if (!tree->root->edges) return 1;
    int leaves = 0;
    while (leaves < (int)PUF_WAVE(search->done) && !tree->root->proof &&
           search->done < search->budget) {
        const bool is_over = search->done >= search->round_end;
        PufEdge *edge = search->candidates[search->turn];
        if (leaves && (is_over || !puf_is_free(edge))) break;
        if (is_over) {
            puf_begin_round(search, (search->width + 1) / 2);
        } else if (edge->kind >= PUF_LOST) {
            puf_choose_candidates(search);
        } else {
            const PufArrival arrival = puf_follow_edge(tree, edge, &search->lines[leaves]);
            if (arrival == PUF_BLOCKED) break;
            leaves += arrival == PUF_AT_LEAF, search->done++;
            search->turn = (search->turn + 1) % search->count;
        }
    }
    if (!leaves) puf_find_short_cuts(tree);
    return leaves;
}

// Takes a wave's leaves in their order. The network has advanced its mover's memory in the leaf.
static inline void puf_search_judge(PufSearch *search, int leaf, const PufOpinion *opinion) {
    const PufLine *line = &search->lines[leaf];
    puf_open_node(&search->tree, line->leaf, opinion);
    if (line->leaf == search->tree.root) {
        puf_plan(search);
    } else {
        puf_back_up(&search->tree, line, opinion->value, 0);
    }
}

// It judges each move with an error, but takes a reward that ends the game unless it is careless.
static inline const PufEdge *puf_weak_choice(const PufSearch *search) {
    const PufTree *tree = &search->tree;
    const PufEdge *edges = tree->root->edges, *best = edges, *ending = NULL;
    const float skill = search->rules.skill, error = PUF_MISTAKES * (1 - skill);
    float top = -INFINITY, most = -INFINITY;
    for (const PufEdge *edge = edges; edge < edges + tree->root->moves; edge++) {
        if (!edge->visits && skill > 0) continue;
        const float gain = (edge->value - tree->root->value) * tree->precision;
        const float score = skill * gain + error * puf_gumbel(tree->seed, edge->move);
        if (score > top) top = score, best = edge;
        most = puf_larger(most, edge->value);
        const bool ends_well =
            edge->kind > PUF_LOST && !edge->to.child && (edge->value > 0 || edge->kind == PUF_WON);
        if (ends_well && (!ending || edge->value > ending->value)) ending = edge;
    }
    if (!ending || skill < PUF_CARELESS) return best;
    return ending->kind == PUF_WON || (most - ending->value) * tree->precision <= 1 ? ending : best;
}

static inline int puf_search_move(const PufSearch *search) {
    if (search->rules.skill < 1) return puf_weak_choice(search)->move;
    const PufNode *root = search->tree.root;
    const float trust = puf_trust(&search->tree);
    double top = -INFINITY;
    int move = root->edges->move;
    for (int i = 0; i < root->moves; i++) {
        const PufEdge *edge = &root->edges[i];
        bool is_eligible = edge->kind >= PUF_LOST || (edge->visits && edge->value == root->floor);
        for (int j = 0; j < search->count; j++) is_eligible |= search->candidates[j] == edge;
        // A last candidate may turn out lost. Any other move is then better.
        const double merit =
            puf_merit(search, i, trust) + (double)search->noise[i] - 1e8 * !is_eligible;
        if (merit > top) top = merit, move = edge->move;
    }
    return move;
}

// Writes one move's choice in each dimension.
static inline void puf_split_move(int move, int dims, const int32_t *sizes, int32_t *choices) {
    for (int dim = dims; dim--; move /= sizes[dim]) choices[dim] = move % sizes[dim];
}

#endif
