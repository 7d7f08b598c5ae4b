// How PufferLib's three styles differ, for adapter.h.
#if PUF_STYLE == 5
#if PUF_BACKEND == PUF_GPU
#error "this env steps on a GPU (PUF_BACKEND is PUF_GPU), which is not honoured"
#endif

typedef obs_t PufObs;
typedef float PufAct;
typedef float PufReward;
typedef float PufTerminal;

#define PUF_TAKES_MASKS true
#define PUF_BYTES_PER_AGENT sizeof(Agent)  // its Env may end in a flexible array of them
#define puf_own_init puf_init
#define puf_own_reset puf_reset
#define puf_own_step puf_step
#define puf_own_close puf_close
#define puf_own_log puf_log

static void puf_point_at(Env *env, PufOwnRows rows, size_t obs_size, size_t dims, size_t logits) {
    for (size_t i = 0; i < (size_t)env->num_agents; i++) {
        env->agents[i].observations = (PufObs *)rows.observations + i * obs_size;
        env->agents[i].actions = (float *)rows.actions + i * dims;
        env->agents[i].rewards = (float *)rows.rewards + i;
        env->agents[i].terminals = (float *)rows.terminals + i;
        env->agents[i].action_mask = rows.masks + i * logits;
    }
}

#else
typedef __typeof__(*((Env *)0)->observations) PufObs;
typedef __typeof__(*((Env *)0)->actions) PufAct;
typedef __typeof__(*((Env *)0)->rewards) PufReward;
typedef __typeof__(*((Env *)0)->terminals) PufTerminal;

#define PUF_BYTES_PER_AGENT 0
#define puf_own_reset c_reset
#define puf_own_step c_step
#define puf_own_close c_close
#if PUF_STYLE == 4
#define puf_own_init my_init
#define puf_own_log my_log
#else
#define puf_own_init(env, kwargs) my_init(env, NULL, kwargs)
#define puf_own_log(log, out) my_log(out, log)
#endif
#ifdef MY_ACTION_MASK
#define PUF_TAKES_MASKS true
#else
#define PUF_TAKES_MASKS false
#endif

static void puf_point_at(Env *env, PufOwnRows rows, size_t obs_size, size_t dims, size_t logits) {
    (void)obs_size, (void)dims, (void)logits;
    env->observations = (PufObs *)rows.observations;
    env->actions = (PufAct *)rows.actions;
    env->rewards = (PufReward *)rows.rewards;
    env->terminals = (PufTerminal *)rows.terminals;
#ifdef MY_ACTION_MASK
    env->action_mask = rows.masks;
#endif
}
#endif

// Its random stream, where it has one: the first envs of 4.0 do not.
#if PUF_STYLE == 5 || defined(OBS_TENSOR_T)
#define PUF_OWN_RNG(env) (env)->rng
#endif
