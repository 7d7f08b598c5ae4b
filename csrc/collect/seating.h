// Who plays each seat of the envs: the learner, or a frozen opponent. A rollout marks only the
// learner's rows as active, so nothing is learned from the others.
#ifndef PUFFER_COLLECT_SEATING_H
#define PUFFER_COLLECT_SEATING_H

#include "rollout.h"

// Sums over games, for the learner. With more than two teams, each of the others counts for a part.
enum { PUF_WINS, PUF_DRAWS, PUF_LOSSES, PUF_EARNED, PUF_RESULTS };

enum { PUF_YET_TO_ACT, PUF_OPEN, PUF_ENDED };

// Players are numbered from 1, and 0 is the learner. All of it is borrowed, and the arrays lead
// with the rollout's segment.
typedef struct {
    int32_t agents, team_count;  // of one env
    const uint8_t *teams;        // [agents]
    int32_t quota;               // if positive, only each env's first `quota` games are counted
    bool greedy;

    const PufNetwork *network;    // every opponent's
    const float *const *weights;  // [player_count]; NULL where torch decides
    int32_t player_count;

    const int32_t *upcoming;  // [] the opponent in each game that begins
    int32_t *players;         // [][rows]
    int32_t *games;           // [][rows] that each env has finished, by its index
    uint8_t *acting;          // [][rows] whoever plays it
    uint8_t *open;            // [][rows] how its episode stands in this game
    double *returns;          // [][rows] in this game
    float *state;             // [][rows][network->state_size] the opponents'
    double *results;          // [][player_count][PUF_RESULTS]
} PufSeating;

#endif
