// In PufferLib 3.0's style: each agent is shown a lever, and is paid for pulling that one.
#include <stdlib.h>
#include <string.h>

typedef struct {
    float score, n;
} Log;

typedef struct {
    Log log;
    float *observations, *rewards;
    int *actions;
    unsigned char *terminals;
    int levers, players;
    unsigned seed;
} Levers;

void c_reset(Levers *env) {
    memset(env->observations, 0, (size_t)(env->players * env->levers) * sizeof(float));
    for (int i = 0; i < env->players; i++) {
        env->observations[i * env->levers + rand_r(&env->seed) % env->levers] = 1;
    }
}

void c_step(Levers *env) {
    for (int i = 0; i < env->players; i++) {
        env->log.score += env->rewards[i] = env->observations[i * env->levers + env->actions[i]];
        env->log.n += env->terminals[i] = 1;
    }
    c_reset(env);
}

void c_close(Levers *env) { (void)env; }
