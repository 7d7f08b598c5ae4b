// The graph of a search: states, their moves, and what those led to. Equal states share a node.
// Exported headers include this file and root.h as they are, so both are C99 and C++, and allocate
// nothing.
#ifndef PUFFER_SEARCH_TREE_H
#define PUFFER_SEARCH_TREE_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    PUF_GAME_OVER = -1,
    PUF_KEPT_MOVES = 64,  // a node below the root keeps only so many, the likeliest
    PUF_DEEPEST = 160,    // moves in a line
};

// Values are compared in units of the critic's usual error, which each tree measures for itself.
#define PUF_CURIOSITY 3.f  // PUCT's weight on the policy
// A policy that has learned to act is far too sure to search by. So its logits shrink, and a share
// is spread over all moves.
#define PUF_LOGIT_SCALE 0.5f
#define PUF_EVEN_SHARE 0.1f

// What a move did, for the side that made it.
typedef struct {
    float reward;
    int next;        // the agent that moves now, or PUF_GAME_OVER
    int result;      // at the end, where there are winners: 1 for a win, and -1 for a loss
    bool by_chance;  // it drew from its seed
} PufTurn;

// One agent, or two teams that take turns and of which one gains what the other loses.
typedef struct {
    size_t state_bytes;  // a state is plain data
    void *context;
    PufTurn (*step)(void *context, void *state, int mover, int move, uint64_t seed);
    // Replaces all that the agent cannot see, and gives whether it drew from the seed. Optional.
    bool (*redraw)(void *context, void *state, int agent, uint64_t seed);
    bool hides_nothing;  // `redraw` then only clears what has no bearing on play
    int agents;
    const uint8_t *teams;  // [agents] NULL: each its own
    // For an exported header: writes what the agent sees, and clears the choices that it lacks.
    void (*observe)(void *context, const void *state, int agent, float *obs, uint8_t *mask);
} PufGame;

// The policy's outputs at one state. A move counts through the dimensions, the last one fastest.
typedef struct {
    int dims;
    const int32_t *sizes;  // [dims]
    const float *logits;   // [sum of sizes], `stride` floats apart
    size_t stride;
    const uint8_t *mask;  // [sum of sizes] NULL allows all
    float value;          // for the mover, in the rewards' units
} PufOpinion;

typedef struct PufNode PufNode;

// One outcome of a move by chance.
typedef struct PufBranch {
    PufNode *child;          // NULL: the game is over
    struct PufBranch *next;  // in a ring
    float reward, value;     // value: with all that follows, for the mover
    int32_t draws, counted;  // counted: the draws that are in its edge's value
} PufBranch;

typedef struct {
    PufBranch *last;  // to be followed
    int32_t outcomes, draws, counted;
} PufChance;

// From PUF_LOST on, an edge is settled: its value is exact, and it is visited no more.
enum { PUF_UNTRIED, PUF_SURE, PUF_CHANCE, PUF_LOST, PUF_EXACT, PUF_WON };

typedef struct {
    union {
        PufNode *child;  // NULL: the game is over
        PufChance *chance;
    } to;
    float prior;  // a logit, until its node is first passed
    float reward, value;
    int32_t visits;
    uint16_t move;
    uint8_t kind, waiting;  // waiting: lines through it whose leaves have yet to be judged
} PufEdge;

struct PufNode {
    PufEdge *edges;  // NULL until the network has judged it
    char *state;
    PufNode *earlier;  // the one added before it
    double sum;        // of the open edges' values, each as often as it was visited
    float value, estimate;
    float floor;  // what the mover can be sure of
    int32_t visits, open_visits, moves, open_moves, mover;
    int32_t window;       // its first edges are those tried, and then the likeliest of the rest
    int32_t line, depth;  // the last line that passed it, and where
    uint8_t proof;        // 0, or as a settled edge's kind
    bool is_partial;      // it has more moves than edges
};

typedef struct {
    PufNode *node, *child;
    PufEdge *edge;
    PufBranch *branch;     // NULL without chance
    float reward, factor;  // the child's value counts so much for the node's mover
} PufPly;

// From the root to a leaf.
typedef struct {
    PufPly *plies;
    int length;
    PufNode *leaf;
} PufLine;

typedef struct {
    const PufGame *game;
    float discount, reward_clip;  // of one move
    uint64_t seed;
    size_t state_bytes, memory_floats;  // padded; and one agent's recurrent state
    char *free;
    PufNode *root, *newest, **table;
    uint32_t table_mask;
    int32_t spare_branches, deepest, lines;
    bool has_rival, has_circle, has_ending;
    double errors, error_count;
    float precision;  // 1 over the root of the mean of those squared errors
} PufTree;

static inline uint64_t puf_tree_mix(uint64_t x) {
    x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9u + 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 29) * 0x94d049bb133111ebu;
    return x ^ x >> 32;
}

static inline float puf_larger(float a, float b) { return a > b ? a : b; }

static inline void *puf_tree_take(PufTree *tree, size_t bytes) {
    void *start = tree->free;
    tree->free += (bytes + 7) / 8 * 8;
    return start;
}

static inline bool puf_are_allies(const PufGame *game, int one, int other) {
    return game->teams ? game->teams[one] == game->teams[other] : one == other;
}

static inline bool puf_has_secrets(const PufGame *game) {
    return game->redraw && !game->hides_nothing;
}

// A rival's node holds the root's own secrets, so its best move there would be a cheat's. It is
// taken to play as the policy does.
static inline bool puf_follows_policy(const PufTree *tree, const PufNode *node) {
    return puf_has_secrets(tree->game) &&
           !puf_are_allies(tree->game, node->mover, tree->root->mover);
}

// ---- Nodes

// Where the next node's state goes. A size is a multiple of its type's alignment.
static inline char *puf_next_state(const PufTree *tree) {
    const size_t lowest = tree->state_bytes & (0 - tree->state_bytes);
    const uintptr_t alignment = lowest && lowest < 64 ? lowest : 64;
    return tree->free + ((0 - (uintptr_t)tree->free) & (alignment - 1));
}

// [agents][memory_floats]
static inline float *puf_memory_of(PufNode *node) { return (float *)(void *)(node + 1); }

static inline float *puf_movers_memory(const PufTree *tree, PufNode *node) {
    return puf_memory_of(node) + (size_t)node->mover * tree->memory_floats;
}

// The slot of the table that holds this state's node, or is free for it.
static inline PufNode **puf_find_node(const PufTree *tree, const char *state, int mover) {
    uint64_t hash = (uint64_t)mover, word;
    for (size_t at = 0; at < tree->state_bytes; at += 8) {
        memcpy(&word, state + at, 8);
        hash = ((hash << 27 | hash >> 37) ^ word) * 0x9e3779b97f4a7c15u;
    }
    for (uint32_t at = (uint32_t)puf_tree_mix(hash);; at++) {
        PufNode **slot = &tree->table[at & tree->table_mask];
        if (!*slot) return slot;
        if ((*slot)->mover == mover && !memcmp((*slot)->state, state, tree->state_bytes))
            return slot;
    }
}

// For the state at puf_next_state. It starts with its parent's memory, or with none.
static inline PufNode *puf_add_node(PufTree *tree, int mover, PufNode *parent) {
    const size_t memory = (size_t)tree->game->agents * tree->memory_floats * sizeof(float);
    char *state = puf_next_state(tree);
    tree->free = state + tree->state_bytes;
    PufNode *node = (PufNode *)puf_tree_take(tree, sizeof *node + memory);
    memset(node, 0, sizeof *node);
    node->state = state, node->mover = mover, node->floor = -INFINITY;
    node->earlier = tree->newest, tree->newest = node;
    if (memory && parent) memcpy(puf_memory_of(node), puf_memory_of(parent), memory);
    if (memory && !parent) memset(puf_memory_of(node), 0, memory);
    return node;
}

// Keeps the likeliest `room` moves. An edge's prior is its logit for now.
static inline void puf_offer_move(PufNode *node, int room, int move, float logit) {
    PufEdge *edge = &node->edges[node->moves];
    if (node->moves == room) {
        node->is_partial = true, edge = node->edges;
        for (int i = 1; i < room; i++)
            edge = node->edges[i].prior < edge->prior ? node->edges + i : edge;
        if (logit <= edge->prior) return;
    } else {
        node->moves++;
    }
    memset(edge, 0, sizeof *edge);
    edge->move = (uint16_t)move, edge->prior = logit;
}

// Those that go on from `move`, which has the earlier dimensions. With all masked, it takes the
// first, as a policy would.
static inline void puf_list_moves(PufNode *node, int room, const PufOpinion *opinion, int dim,
                                  int first, int move, float logit) {
    const int size = opinion->sizes[dim];
    const uint8_t *mask = opinion->mask ? opinion->mask + first : NULL;
    for (int i = 0; i < size; i++) {
        uint64_t flags = 1;
        if (mask && i % 8 == 0 && i + 8 <= size) memcpy(&flags, mask + i, 8);
        if (!flags) i += 7;
        if (mask && !mask[i]) continue;
        const float sum = logit + opinion->logits[(size_t)(first + i) * opinion->stride];
        if (dim + 1 < opinion->dims) {
            puf_list_moves(node, room, opinion, dim + 1, first + size, move * size + i, sum);
        } else {
            puf_offer_move(node, room, move * size + i, sum);
        }
    }
}

static inline void puf_open_node(PufTree *tree, PufNode *node, const PufOpinion *opinion) {
    node->edges = (PufEdge *)(void *)tree->free;
    puf_list_moves(node, node == tree->root ? INT32_MAX : PUF_KEPT_MOVES, opinion, 0, 0, 0, 0);
    if (!node->moves) puf_offer_move(node, 1, 0, 0);  // a masked move is legal, and does nothing
    puf_tree_take(tree, (size_t)node->moves * sizeof(PufEdge));
    node->value = node->estimate = opinion->value, node->open_moves = node->moves;
}

static inline void puf_find_priors(PufNode *node) {
    PufEdge *end = node->edges + node->moves;
    float largest = -INFINITY, total = 0;
    for (PufEdge *edge = node->edges; edge < end; edge++)
        largest = puf_larger(largest, edge->prior);
    for (PufEdge *edge = node->edges; edge < end; edge++) {
        total += edge->prior = expf(puf_larger(PUF_LOGIT_SCALE * (edge->prior - largest), -30));
    }
    const float share = (1 - PUF_EVEN_SHARE) / total, even = PUF_EVEN_SHARE / (float)node->moves;
    for (PufEdge *edge = node->edges; edge < end; edge++) edge->prior = edge->prior * share + even;
}

// ---- Going down

// Leaves what the agent sees and nothing else, so that states which it cannot tell apart are equal.
static inline void puf_forget_secrets(const PufTree *tree, char *state, int agent) {
    if (tree->game->redraw) tree->game->redraw(tree->game->context, state, agent, tree->seed);
}

// Takes a move, in a copy at puf_next_state. A node's moves share their seeds, so that luck does
// not decide between them.
static inline PufTurn puf_try_move(const PufTree *tree, const PufNode *node, int move, int draw) {
    const PufGame *game = tree->game;
    const uint64_t seed =
        puf_tree_mix(tree->seed + ((uint64_t)(node->depth + 1) << 32) + (uint64_t)draw);
    char *state = (char *)memcpy(puf_next_state(tree), node->state, tree->state_bytes);
    bool by_chance = puf_has_secrets(game) && tree->has_rival;
    if (puf_has_secrets(game) && !puf_follows_policy(tree, node))
        by_chance |= game->redraw(game->context, state, node->mover, puf_tree_mix(seed));
    PufTurn turn = game->step(game->context, state, node->mover, move, seed);
    turn.by_chance |= by_chance;
    if (fabsf(turn.reward) > tree->reward_clip)
        turn.reward = copysignf(tree->reward_clip, turn.reward);
    if (turn.next == PUF_GAME_OVER) return turn;
    if (!puf_has_secrets(game) || puf_are_allies(game, turn.next, tree->root->mover))
        puf_forget_secrets(tree, state, turn.next);
    return turn;
}

// Finds or adds the node that puf_try_move led to. Gives false if it awaits the network already.
static inline bool puf_find_child(PufTree *tree, PufPly *ply, PufTurn turn) {
    ply->child = NULL, ply->reward = turn.reward;
    if (turn.next == PUF_GAME_OVER) return true;
    PufNode **slot = puf_find_node(tree, puf_next_state(tree), turn.next);
    if (*slot && !(*slot)->edges) return false;
    ply->child = *slot ? *slot : (*slot = puf_add_node(tree, turn.next, ply->node));
    return true;
}

static inline void puf_count_draw(PufTree *tree, PufPly *ply) {
    PufEdge *edge = ply->edge;
    if (edge->kind == PUF_UNTRIED) {
        edge->to.chance = (PufChance *)puf_tree_take(tree, sizeof(PufChance));
        memset(edge->to.chance, 0, sizeof(PufChance));
        edge->kind = PUF_CHANCE;
    }
    PufChance *chance = edge->to.chance;
    PufBranch *branch = chance->last;
    int left = ply->child && !ply->child->edges ? 0 : chance->outcomes;
    for (; left && (branch->child != ply->child || branch->reward != ply->reward); left--)
        branch = branch->next;
    if (!left) {
        branch = (PufBranch *)memset(puf_tree_take(tree, sizeof *branch), 0, sizeof *branch);
        branch->child = ply->child, branch->reward = ply->reward;
        branch->next = chance->last ? chance->last->next : branch;
        if (chance->last) chance->last->next = branch;
        chance->last = branch, chance->outcomes++, tree->spare_branches--;
    }
    branch->draws++, chance->draws++, ply->branch = branch;
}

// The outcomes take turns. Gives NULL where one more is to be drawn, which is while there are no
// more than the root of the visits (Couetoux et al., 2011).
static inline PufBranch *puf_due_branch(const PufEdge *edge) {
    PufChance *chance = edge->to.chance;
    if (chance->outcomes * chance->outcomes <= edge->visits) return NULL;
    for (int left = chance->outcomes; left; left--) {
        const PufBranch *next = chance->last = chance->last->next;
        if (next->child && next->counted && !next->child->proof) return chance->last;
    }
    return NULL;
}

// Completes a ply that has its node and its edge. `result` is set if the game is over. Gives false
// if it cannot be taken now.
static inline bool puf_take_edge(PufTree *tree, PufPly *ply, int *result) {
    PufEdge *edge = ply->edge;
    ply->branch = edge->kind == PUF_CHANCE ? puf_due_branch(edge) : NULL;
    if (edge->kind == PUF_SURE) {
        ply->child = edge->to.child, ply->reward = edge->reward;
    } else if (ply->branch) {
        ply->child = ply->branch->child, ply->reward = ply->branch->reward;
    } else {
        const int draws = edge->kind == PUF_CHANCE ? edge->to.chance->draws : 0;
        const PufTurn turn = puf_try_move(tree, ply->node, edge->move, draws);
        if (!tree->spare_branches || !puf_find_child(tree, ply, turn)) return false;
        *result = (turn.result > 0) - (turn.result < 0);
        if (turn.by_chance || draws) {
            puf_count_draw(tree, ply);
        } else {
            edge->kind = PUF_SURE, edge->to.child = ply->child, edge->reward = ply->reward;
        }
    }
    const bool is_own =
        !ply->child || puf_are_allies(tree->game, ply->node->mover, ply->child->mover);
    ply->factor = is_own ? tree->discount : -tree->discount, edge->waiting++;
    return true;
}

static inline bool puf_is_free(const PufEdge *edge) {
    return (edge->kind < PUF_LOST) & ((edge->visits > 0) | !edge->waiting);
}

static inline void puf_widen_window(PufNode *node) {
    if (!node->window) puf_find_priors(node);
    PufEdge *next = &node->edges[node->window++], *best = next;
    for (PufEdge *edge = next + 1; edge < node->edges + node->moves; edge++)
        best = edge->prior > best->prior ? edge : best;
    const PufEdge kept = *next;
    *next = *best, *best = kept;
}

// PUCT (Rosin, 2011). An edge that other lines await counts as a little worse, to spread them.
static inline PufEdge *puf_choose_edge(const PufTree *tree, PufNode *node) {
    if (!node->window || (node->window < node->moves && node->edges[node->window - 1].kind))
        puf_widen_window(node);
    const float weight = puf_follows_policy(tree, node) ? 0 : tree->precision;
    const float curiosity = PUF_CURIOSITY * sqrtf((float)node->visits + 1);
    uint64_t best = 0;  // a score's bits, in order, and then its edge: no branch could be predicted
    for (int i = 0; i < node->window; i++) {
        const PufEdge *edge = &node->edges[i];
        const float gain = (edge->value - node->value) * weight * (float)(edge->visits > 0);
        const float bonus = curiosity * edge->prior - (float)edge->waiting;
        const float score = gain + bonus / (float)(1 + edge->visits + edge->waiting);
        uint32_t bits;
        memcpy(&bits, &score, sizeof bits);
        bits ^= (0 - (bits >> 31)) | 1u << 31;
        const uint64_t key =
            ((uint64_t)bits << 32 | ~(uint32_t)i) & (0 - (uint64_t)puf_is_free(edge));
        best = key > best ? key : best;
    }
    return best ? &node->edges[~(uint32_t)best] : NULL;
}

// ---- Going up

static inline void puf_prove(PufNode *node) {
    const PufEdge *best = node->edges;
    for (const PufEdge *edge = best + 1; edge < node->edges + node->moves; edge++) {
        if (edge->kind > best->kind || (edge->kind == best->kind && edge->value > best->value))
            best = edge;
    }
    node->value = best->value;
    if (node->is_partial && best->kind != PUF_WON) {
        node->proof = PUF_EXACT;  // nothing is left to try, but it may have a way out
    } else {
        node->floor = best->value, node->proof = best->kind;
    }
}

// Gives an edge its new value, and settles it unless `proof` is 0. A node is worth the mean of its
// estimate and its open edges, as in Czech et al. (2020); or more, if it can be sure of that.
static inline void puf_revise(PufTree *tree, PufNode *node, PufEdge *edge, float value, int proof) {
    if (edge->kind >= PUF_LOST) return;  // by another line of this wave
    if (!edge->visits) {
        const double error = value - node->estimate;
        tree->errors += error * error, tree->error_count++;
    }
    const int32_t before = edge->visits++, after = proof ? 0 : edge->visits;
    node->sum += after * (double)value - before * (double)edge->value;
    edge->value = value, node->open_visits += after - before, node->visits++;
    if (proof) edge->kind = (uint8_t)proof, node->open_moves--;
    if (proof > PUF_LOST) node->floor = puf_larger(node->floor, value);
    if (node->proof) return;
    const int own = !puf_follows_policy(tree, node);  // a rival's estimate lacks the root's secrets
    const float sum = (float)node->sum + (float)own * node->estimate;
    node->value = puf_larger(sum / (float)(own + node->open_visits), node->floor);
    if (proof == PUF_WON || !node->open_moves) puf_prove(node);
}

// `value` is of what follows the ply, and `proof` the verdict on that; both for the next mover.
static inline void puf_pass_up(PufTree *tree, const PufPly *ply, float value, int proof) {
    PufBranch *branch = ply->branch;
    value = ply->reward + ply->factor * value, ply->edge->waiting--;
    if (branch) {
        PufChance *chance = ply->edge->to.chance;
        const float mean = ply->edge->value;
        const float change =
            (float)branch->draws * (value - mean) - (float)branch->counted * (branch->value - mean);
        chance->counted += branch->draws - branch->counted;
        branch->value = value, branch->counted = branch->draws;
        value = mean + change / (float)chance->counted, proof = 0;
    } else if (ply->factor > 0 && !proof) {
        ply->node->floor =
            puf_larger(ply->node->floor, ply->reward + ply->factor * ply->child->floor);
    } else if (ply->factor < 0 && proof) {
        proof = PUF_LOST + PUF_WON - proof;
    }
    puf_revise(tree, ply->node, ply->edge, value, proof);
}

static inline void puf_back_up(PufTree *tree, const PufLine *line, float value, int proof) {
    for (const PufPly *ply = line->plies + line->length; ply-- > line->plies;) {
        puf_pass_up(tree, ply, value, proof);
        value = ply->node->value, proof = ply->node->proof;
    }
    if (tree->errors > 0) tree->precision = sqrtf((float)(tree->error_count / tree->errors));
}

// The line has come back to one of its nodes. If that is ever best, it is so for ever. Gives what
// that is worth, and PUF_EXACT; or 0, where chance lies on the way.
static inline int puf_value_loop(const PufLine *line, const PufNode *start, float *value) {
    double earned = 0, factor = 1;
    for (const PufPly *ply = line->plies + start->depth; ply < line->plies + line->length; ply++) {
        if (ply->branch) return 0;
        earned += factor * (double)ply->reward, factor *= (double)ply->factor;
    }
    *value = (float)(earned / (1 - factor));
    return PUF_EXACT;
}

// The move that closed a circle on one line may be a short cut on another. So a lone side's floors
// go along all sure moves, until each is that of the best ending in reach.
static inline void puf_find_short_cuts(PufTree *tree) {
    bool has_risen = tree->has_circle && tree->has_ending && !tree->has_rival;
    for (int pass = 0; has_risen && pass < PUF_DEEPEST; pass++) {
        has_risen = false;
        for (PufNode *node = tree->newest; node; node = node->earlier) {
            const int tried = node == tree->root ? node->moves : node->window;
            for (PufEdge *edge = node->edges; edge < node->edges + tried; edge++) {
                if (edge->kind == PUF_CHANCE || !edge->visits || !edge->to.child) continue;
                const float sure = edge->reward + tree->discount * edge->to.child->floor;
                if (sure > edge->value && edge->kind == PUF_SURE)
                    node->sum += (double)edge->visits * ((double)sure - (double)edge->value);
                edge->value = puf_larger(edge->value, sure), has_risen |= sure > node->floor;
                node->floor = puf_larger(node->floor, sure);
            }
            node->value = puf_larger(node->value, node->floor);
        }
    }
}

typedef enum { PUF_AT_LEAF, PUF_BACKED_UP, PUF_BLOCKED } PufArrival;

// Follows one of the root's edges down to a state that the network has yet to judge. From an edge
// that it settles, it steps back and goes on. A line that ends otherwise is backed up at once, and
// one that meets a waiting leaf is undone.
static inline PufArrival puf_follow_edge(PufTree *tree, PufEdge *edge, PufLine *line) {
    PufNode *node = tree->root;
    tree->lines++;
    for (line->length = 0; edge; edge = puf_choose_edge(tree, node)) {
        PufPly *ply = &line->plies[line->length];
        node->line = tree->lines, node->depth = line->length;
        ply->node = node, ply->edge = edge;
        int result = 0;
        if (!puf_take_edge(tree, ply, &result)) break;
        line->leaf = node = ply->child, line->length++;
        if (node && !node->edges) return PUF_AT_LEAF;
        float value = node ? node->value : 0;
        int proof = node ? node->proof : PUF_EXACT + result;
        const bool is_loop = node && node->line == tree->lines;
        tree->has_circle |= is_loop, tree->has_ending |= !node;
        if (is_loop) proof = puf_value_loop(line, node, &value);
        if (!proof && !is_loop && line->length < tree->deepest) continue;
        const int length = line->length;
        for (; proof && !ply->branch && line->length > 1; ply--, line->length--) {
            puf_pass_up(tree, ply, value, proof);
            node = ply->node, value = node->value, proof = node->proof, node->line = 0;
        }
        if (!proof && line->length < length) continue;
        puf_back_up(tree, line, value, proof);
        return PUF_BACKED_UP;
    }
    while (line->length) line->plies[--line->length].edge->waiting--;
    return PUF_BLOCKED;
}

#endif
