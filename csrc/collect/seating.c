#include "seating.h"

// `returns` are one env's.
static double mean_return(const PufGames *games, const double *returns, int team) {
    double sum = 0, count = 0;
    for (int i = 0; i < games->agents; i++) {
        if (games->teams[i] == team) sum += returns[i], count++;
    }
    return sum / count;
}

// Gives NULL where there is no room.
static double *new_record(const PufGames *games, size_t segment) {
    if (games->recorded[segment] == games->room) return NULL;
    const size_t index = segment * (size_t)games->room + (size_t)games->recorded[segment]++;
    return games->records + index * (size_t)(PUF_GAME_RETURNS + games->team_count);
}

// The learner moves to the next team with each game.
static void change_game(const PufGames *games, size_t segment, int env, int32_t verdict) {
    const size_t first_seat = segment * (size_t)games->seats.rows;
    const size_t first = first_seat + (size_t)env * (size_t)games->agents;
    int32_t *players = games->seats.players + first, *played = games->games + first_seat + env;
    int32_t opponent = 0;
    for (int i = 0; i < games->agents; i++) opponent |= players[i];
    const int learners = (games->first_team + env + *played) % games->team_count;
    const bool counts = opponent && (!games->quota || *played < games->quota);
    double *record = counts ? new_record(games, segment) : NULL;
    if (record) {
        record[PUF_GAME_OPPONENT] = opponent, record[PUF_GAME_SEAT] = learners;
        record[PUF_GAME_VERDICT] =
            verdict < PUF_WON_BY ? verdict : PUF_WON_BY + games->teams[verdict - PUF_WON_BY];
        for (int team = 0; team < games->team_count; team++) {
            record[PUF_GAME_RETURNS + team] = mean_return(games, games->returns + first, team);
        }
    }
    if (++*played > 1 << 30) *played %= games->team_count;  // only its turn of seats matters then
    for (int i = 0; i < games->agents; i++) {
        const bool learns = games->teams[i] == (learners + 1) % games->team_count;
        players[i] = learns ? 0 : games->upcoming[segment];
        games->returns[first + (size_t)i] = 0;
        games->seats.open[first + (size_t)i] = PUF_YET_TO_ACT;
    }
}

void puf_follow_games(const PufGames *games, size_t segment, int rows, const PufRows *outcome) {
    const size_t first_seat = segment * (size_t)games->seats.rows;
    const uint8_t *acting = games->seats.acting + first_seat;
    uint8_t *open = games->seats.open + first_seat;
    double *returns = games->returns + first_seat;
    for (int env = 0, first = 0; first < rows; env++, first += games->agents) {
        bool some[PUF_ENDED + 1] = {false};
        for (int row = first; row < first + games->agents; row++) {
            returns[row] += outcome->rewards[row];
            if (acting[row]) open[row] = PUF_OPEN;
            if (outcome->terminated[row] | outcome->truncated[row]) open[row] = PUF_ENDED;
            some[open[row]] = true;
        }
        const bool awaits = some[PUF_YET_TO_ACT] && !outcome->over[first];
        if (some[PUF_ENDED] && !some[PUF_OPEN] && !awaits)
            change_game(games, segment, env, outcome->verdict[first]);
    }
}
