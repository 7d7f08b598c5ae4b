// In PufferLib 4.0's style. It shows its index and a number that all envs share, and masks an
// action.
typedef struct {
    float score, n;
} Log;

typedef struct {
    Log log;
    unsigned char *observations, *action_mask;
    float *actions, *rewards, *terminals;
    int num_agents, *shared;
    unsigned rng;
} Lamp;

void c_reset(Lamp *env) {
    env->observations[0] = env->rng;
    env->observations[1] = *env->shared;
    env->action_mask[2] = 0;
}

void c_step(Lamp *env) {
    env->log.score += env->rewards[0] = env->actions[0];
    env->log.n += env->terminals[0] = 1;
}

void c_close(Lamp *env) { --*env->shared; }
