// What a collector does besides, where it has a seating.
#ifndef PUFFER_COLLECT_OPPONENTS_H
#define PUFFER_COLLECT_OPPONENTS_H

#include "cursor.h"

static inline size_t first_seat(const Cursor *cursor) {
    return cursor->segment * (size_t)cursor->rollout->rows;
}

// Call once a step's `active` is recorded.
static inline void hide_opponents(const Cursor *cursor, int step) {
    const int32_t *players = cursor->seating->players + first_seat(cursor);
    uint8_t *active = cursor->rollout->active + observation_index(cursor, step);
    memcpy(cursor->seating->acting + first_seat(cursor), active, (size_t)cursor->rows);
    for (int row = 0; row < cursor->rows; row++) active[row] &= !players[row];
}

// The rollout holds actions in the learner's units.
static inline void adopt_action(const PufHead *ours, const PufHead *theirs, const float *from,
                                float *to) {
    memcpy(to, from, (size_t)ours->dims * sizeof *to);
    for (int dim = 0; ours->has_numbers && dim < ours->dims; dim++) {
        const float in_box = theirs->centre[dim] + theirs->radius[dim] * from[dim];
        to[dim] = (in_box - ours->centre[dim]) / ours->radius[dim];
    }
}

// Call after the learner has decided. Each opponent takes all its rows at once.
static inline void decide_for_opponents(const Cursor *cursor, int step, PufDraw draw) {
    const PufSeating *seating = cursor->seating;
    const PufHead *head = &cursor->policy->network->head;
    const int32_t *players = seating->players + first_seat(cursor);
    const size_t rows = (size_t)cursor->rows, dims = (size_t)head->dims;
    uint8_t waiting[rows], chosen[rows];
    float log_probs[rows], *actions = cursor->outgoing;
    for (size_t row = 0; row < rows; row++) {
        waiting[row] = players[row] && seating->acting[first_seat(cursor) + row];
    }
    draw.noise = seating->greedy ? PUF_GREEDY : PUF_FRESH;
    for (const uint8_t *next; (next = memchr(waiting, 1, rows));) {
        const int32_t player = players[next - waiting];
        for (size_t row = 0; row < rows; row++) {
            chosen[row] = waiting[row] && players[row] == player;
        }
        const PufDecision decision = {
            .rows = cursor->rows,
            .obs = cursor->rollout->obs + observation_index(cursor, step) * cursor->obs_bytes,
            .masks = masks_at(cursor, step),
            .active = chosen,
            .state = seating->state + first_seat(cursor) * (size_t)seating->network->state_size,
            .draw = &draw,
            .actions = actions,
            .log_probs = log_probs,
        };
        cursor->policy->kernels->decide(seating->network, seating->weights[player], &decision,
                                        cursor->workspace);
        for (size_t row = 0; row < rows; row++) {
            if (!chosen[row]) continue;
            adopt_action(head, &seating->network->head, actions + row * dims,
                         (float *)actions_at(cursor, step) + row * dims);
            waiting[row] = 0;
        }
    }
}

// `returns` are one env's.
static inline double mean_return(const PufSeating *seating, const double *returns, int team) {
    double sum = 0, count = 0;
    for (int i = 0; i < seating->agents; i++) {
        if (seating->teams[i] == team) sum += returns[i], count++;
    }
    return sum / count;
}

static inline void count_game(const PufSeating *seating, const double *returns, int learners,
                              double *results) {
    const double ours = mean_return(seating, returns, learners);
    const double part = 1.0 / (seating->team_count - 1);
    for (int team = 0; team < seating->team_count; team++) {
        if (team == learners) continue;
        const double theirs = mean_return(seating, returns, team);
        results[ours > theirs ? PUF_WINS : ours < theirs ? PUF_LOSSES : PUF_DRAWS] += part;
    }
    results[PUF_EARNED] += ours;
}

// The learner moves to the next team with each game.
static inline void change_game(const Cursor *cursor, int env) {
    const PufSeating *seating = cursor->seating;
    const size_t first = first_seat(cursor) + (size_t)env * (size_t)seating->agents;
    int32_t *players = seating->players + first, *games = seating->games + first_seat(cursor) + env;
    int32_t opponent = 0;
    for (int i = 0; i < seating->agents; i++) opponent |= players[i];
    const int learners = (env + *games) % seating->team_count;
    if (opponent && (!seating->quota || *games < seating->quota)) {
        const size_t at = cursor->segment * (size_t)seating->player_count + (size_t)opponent;
        count_game(seating, seating->returns + first, learners,
                   seating->results + at * PUF_RESULTS);
    }
    if (++*games > 1 << 30) *games %= seating->team_count;  // only its turn of seats matters then
    for (int i = 0; i < seating->agents; i++) {
        const bool learns = seating->teams[i] == (learners + 1) % seating->team_count;
        players[i] = learns ? 0 : seating->upcoming[cursor->segment];
        seating->returns[first + (size_t)i] = 0;
        seating->open[first + (size_t)i] = PUF_YET_TO_ACT;
    }
}

// Call once a step's outcome is recorded, before the next `hide_opponents`. A game is over when the
// last of its agents' episodes has ended; if one has yet to act, only when the env is `over` too.
static inline void follow_games(const Cursor *cursor, int step, const uint8_t *over) {
    const PufSeating *seating = cursor->seating;
    const PufRows outcome = rows_after(cursor, step);
    const size_t state_size = seating->weights ? (size_t)seating->network->state_size : 0;
    for (int env = 0, row = 0; row < cursor->rows; env++) {
        bool some[PUF_ENDED + 1] = {false};
        for (const int end = row + seating->agents; row < end; row++) {
            const size_t seat = first_seat(cursor) + (size_t)row;
            const bool ended = outcome.terminated[row] | outcome.truncated[row];
            seating->returns[seat] += outcome.rewards[row];
            if (seating->acting[seat]) seating->open[seat] = PUF_OPEN;
            if (ended) seating->open[seat] = PUF_ENDED;
            some[seating->open[seat]] = true;
            if (ended && state_size) {
                memset(seating->state + seat * state_size, 0, state_size * sizeof(float));
            }
        }
        const bool awaits = some[PUF_YET_TO_ACT] && !over[env * seating->agents];
        if (some[PUF_ENDED] && !some[PUF_OPEN] && !awaits) change_game(cursor, env);
    }
}

#endif
