// An env that is a Python class. Its methods, compiled or not, are reached through one function.
#ifndef PUFFER_CLASS_ENV_H
#define PUFFER_CLASS_ENV_H

#include <puffer/abi.h>
#include <stdatomic.h>

enum {
    PUF_MOST_CLASS_ACTIONS = 1 << 14
};  // numbers, of all an env's agents: they lie on the stack
enum { PUF_MOST_FRAMES = 32 };

// In the order of METHODS in puffer/envs/compiled/env.py.
typedef enum {
    PUF_CALL_RESET,
    PUF_CALL_STEP,
    PUF_CALL_OBSERVE,
    PUF_CALL_MASK,
    PUF_CALL_IS_ACTIVE,
    PUF_CALL_EXPERT,
    PUF_CALL_REPORT,
    PUF_CALL_WINNER,
    PUF_CALL_REDRAW,
} PufMethod;

// Nine words, as Word in puffer/envs/compiled/layout.py names them.
typedef struct {
    void *owner;
    const void *constants;
    void *state;
    PufRng *rng;
    double *result;  // receives the numbers that the method returns
    int64_t agent;
    void *arrays[3];
} PufCall;

// Such an env's config. All that it points to is its owner's.
typedef struct {
    PufSpec spec;
    void (*call)(int32_t method, const PufCall *call);
    void *owner;
    atomic_bool *has_failed;  // a method has raised. None is called until this is cleared
    const void *constants;
    const void *first_state;  // as `setup` left it. Its first byte is 1, and a seeded block's is 0
    const PufObsInfo *obs_info;
    uint32_t methods;   // a bit for each that the class has
    bool steps_agents;  // `step` takes every agent's action, and fills in what each gets
} PufClass;

PufEnv puf_class_env(uint32_t methods);

// Where this thread's last exception in compiled code has passed, from its origin outward.
typedef struct {
    int32_t count;
    int32_t places[PUF_MOST_FRAMES][2];  // a function's number, and a line within it
} PufTrace;

void puf_note_place(int32_t function, int32_t line, int32_t is_origin);
const PufTrace *puf_own_trace(void);

// An env's stream, in the form of numpy's bit generators.
uint32_t puf_next_uint32(void *rng);
uint64_t puf_next_uint64(void *rng);
double puf_next_double(void *rng);

#endif
