// Who plays each seat of the envs: the learner, or a frozen opponent. A rollout marks only the
// learner's rows as active, so nothing is learned from the others.
#ifndef PUFFER_COLLECT_SEATING_H
#define PUFFER_COLLECT_SEATING_H

#include "rollout.h"
#include "vec/block.h"

// A finished game's record. Each team's mean return follows these.
enum { PUF_GAME_OPPONENT, PUF_GAME_SEAT, PUF_GAME_VERDICT, PUF_GAME_RETURNS };

enum { PUF_YET_TO_ACT, PUF_OPEN, PUF_ENDED };

// Players are numbered from 1, and 0 is the learner. All of it is borrowed, and the arrays lead
// with the segment.
typedef struct {
    int32_t rows;      // of a segment
    int32_t *players;  // [][rows]
    uint8_t *acting;   // [][rows] whoever plays it
    uint8_t *open;     // [][rows] how its episode stands in this game
} PufSeats;

// The games that whole envs play.
typedef struct {
    PufSeats seats;
    int32_t agents, team_count;  // of one env
    const uint8_t *teams;        // [agents]
    int32_t first_team;          // the learner's, in the first game of a segment's first env
    int32_t quota;               // if positive, only each env's first `quota` games are recorded
    const int32_t *upcoming;     // [] the opponent in each game that begins
    int32_t *games;              // [][rows] that each env has finished, by its index
    double *returns;             // [][rows] in this game
    int32_t room;                // for records; any more are dropped
    double *records;    // [][room][PUF_GAME_RETURNS + team_count] of games with an opponent
    int32_t *recorded;  // [] its owner empties them
} PufGames;

// The opponents in a rollout's rows.
typedef struct {
    PufSeats seats;
    bool greedy;
    const PufNetwork *network;    // every opponent's
    const float *const *weights;  // by the player; NULL where torch decides
    float *state;                 // [][rows][network->state_size]
} PufSeating;

// Takes the outcome of a step for a segment's first `rows`, before `acting` changes. A game is over
// when the last of its agents' episodes has ended; if one has yet to act, only when the env is too.
void puf_follow_games(const PufGames *games, size_t segment, int rows, const PufRows *outcome);

#endif
