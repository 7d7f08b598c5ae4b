// The contract between an env's shared object and the runtime.
//
// A config is constant once `describe` returns, and is shared between threads. A block is used by
// one thread at a time. Stepping allocates nothing and touches no mutable global.
#ifndef PUFFER_ABI_H
#define PUFFER_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "draw.h"
#include "rng.h"

#define PUF_ABI_VERSION 1

enum {
    PUF_MAX_OBS_RANK = 4,
    PUF_MAX_OBS_PARTS = 32,
    PUF_MAX_ACTION_DIMS = 64,
    PUF_MAX_TEAM_SPECS = 16,
    PUF_MAX_METRICS = 30,  // besides score and perf
    PUF_BLOCK_ENVS = 64,   // the most envs in a block
};

// ---- Parameters

typedef enum {
    PUF_PARAM_INT,    // an int32_t field
    PUF_PARAM_FLOAT,  // a float field
    PUF_PARAM_BOOL,   // a bool field
    PUF_PARAM_TEXT,   // a const char * field, UTF-8, alive as long as the config
    // An int32_t field that no level's extent may exceed. `auto` means the largest level named at
    // the start, or the default where none is.
    PUF_PARAM_EXTENT,
} PufParamType;

typedef struct {
    const char *name;  // NULL ends a list
    PufParamType type;
    size_t offset;  // of the field in the env's config
    double fallback, low, high;
    const char *help;
    const char *fallback_text;
    const char *alias;  // another accepted name, or NULL
} PufParam;

// A parameter that the env did not declare; see PUF_OPEN_PARAMS.
typedef struct {
    const char *name;  // NULL ends a list
    const char *text;
    double number;  // NaN unless the text is a number or a boolean
} PufSetting;

// ---- Spaces and sizes

typedef enum { PUF_FLOAT32, PUF_UINT8 } PufObsType;
typedef enum { PUF_DISCRETE, PUF_BOX, PUF_ANGLE } PufActionType;

// An observation in parts lies as a struct of their arrays would. parts.h makes the usual ones.
typedef struct {
    const char *name;  // letters, digits and underscores; it must outlast `describe`
    PufObsType type;
    int32_t shape[PUF_MAX_OBS_RANK];  // a 0 ends it
    bool is_set;                      // [slots][fields], in no order; a row of zeros is empty
} PufObsPart;

// An action in parts has their dimensions one after another. A choice has one.
typedef struct {
    const char *name;  // letters, digits and underscores; it must outlast `describe`
    PufActionType type;
    int32_t size;     // a choice's choices, or else the dimensions
    float low, high;  // a box clips to these. An angle wraps: they are one turn apart
    // A pick is a choice with `each` entries for every row or cell of a part, before `size` others.
    const char *among;  // that part's name, or "" for a whole observation; NULL: it is no pick
    int32_t rows;       // or cells. 0: as many as a part of two axes has
    int32_t each;
} PufActionPart;

// A team's own policy sees only the parts that are listed here, and sets only those of the action.
typedef struct {
    const char *name;           // letters, digits and underscores; all must outlast `describe`
    const char *obs, *actions;  // the names of parts, with spaces between. NULL: all of them
} PufTeamSpec;

// How a person makes one discrete choice, on the page that `puffer play` builds.
typedef struct {
    const char *label;  // of its button; "" has none. NULL: it is chosen while nothing is pressed
    const char *keys;   // as the browser's KeyboardEvent.key, with spaces between; or NULL
    float left, top, right, bottom;  // an area to click or touch, in shares of the picture; or 0s
} PufControl;

#define PUF_CONTROL_IDLE {NULL, NULL, 0, 0, 0, 0}
#define PUF_CONTROL_LEFT {"Left", "ArrowLeft a", 0, 0, .4f, 1}
#define PUF_CONTROL_RIGHT {"Right", "ArrowRight d", .6f, 0, 1, 1}
#define PUF_CONTROL_UP {"Up", "ArrowUp w", .2f, 0, .8f, .4f}
#define PUF_CONTROL_DOWN {"Down", "ArrowDown s", .2f, .6f, .8f, 1}

// What the page offers a person who plays one agent.
typedef struct {
    const char *name;      // as "the hunter, ringed in white"; it must outlast the call. Optional
    PufControl *controls;  // [sum of action_sizes] they start as the spec's
} PufSeat;

// The runtime fills in the defaults named here, and `describe` the rest.
typedef struct {
    int32_t agents;  // per env; 1
    PufObsType obs_type;
    int32_t obs_shape[PUF_MAX_OBS_RANK];  // one agent's; a 0 ends it
    PufActionType action_type;
    int32_t action_dims;                        // 1; several discrete ones are multi-discrete
    int32_t action_sizes[PUF_MAX_ACTION_DIMS];  // discrete: the choices in each dimension
    float action_low[PUF_MAX_ACTION_DIMS];      // box; -1
    float action_high[PUF_MAX_ACTION_DIMS];     // box; 1
    int32_t max_steps;                          // the time limit unless the user sets one; 0: none
    int32_t frame_width, frame_height;          // of `render`
    // A block's state takes block_bytes + envs * env_bytes. It is plain data without pointers,
    // starts on a cache line, and is zeroed whenever the envs are seeded.
    size_t env_bytes, block_bytes;
    const char *metrics[PUF_MAX_METRICS];  // names for PufReport.metrics
    const PufSetting *settings;            // given: the undeclared parameters
    int32_t frame_rate;                    // steps a second at which it looks right; 30
    int32_t block_envs;    // a slow env asks for small blocks, which spread over threads; 0: any
    const uint8_t *teams;  // [agents] for self-play; it must outlast `describe`. NULL: each its own
    const PufControl *controls;  // [sum of action_sizes] must outlast it too. NULL: buttons
    PufObsPart obs_parts[PUF_MAX_OBS_PARTS];          // in place of obs_type and obs_shape
    PufActionPart action_parts[PUF_MAX_ACTION_DIMS];  // in place of the other action fields
    PufTeamSpec team_specs[PUF_MAX_TEAM_SPECS];       // by the numbers in `teams`; optional
    const char *action_names[PUF_MAX_ACTION_DIMS];    // for the page's sliders; optional
    // The rest is for the page too, and optional. Its texts must outlast `describe`.
    const char *rules;       // a sentence or two for a visitor, in place of the summary
    const char *score_name;  // as "largest tile"
    // Names, with spaces between, of parameters that only help training. They take their defaults.
    const char *training_params;
    bool moves_are_public;  // a move in turn is told to the others, even with `render_for`
    // An agent may know the whole state, so a search may use it. Otherwise that needs `redraw`.
    bool hides_nothing;
} PufSpec;

// One element of an observation. Policies see (value - offset) * scale; users see the value.
typedef struct {
    float low, high;      // unbounded for float32, 0 and 255 for uint8
    float offset, scale;  // 0 and 1
} PufObsInfo;

// ---- Episodes

// What an episode plays. For a seed, the runtime has already seeded the env's stream from it.
typedef struct {
    uint64_t seed;
    const uint8_t *level;  // from `read_level`, or NULL; valid during `reset` only
    size_t level_size;
} PufTask;

typedef struct {
    int32_t agent;  // within its env
    int32_t length, max_steps;
    bool terminated;  // false where time ran out
    double total_reward;
} PufEpisode;

typedef struct {
    float score;                     // starts as the episode's return
    float perf;                      // 0 to 1, and starts at 0. NaN if the env has none
    float metrics[PUF_MAX_METRICS];  // one for each name in PufSpec.metrics
} PufReport;

enum { PUF_DRAW = -1 };  // in place of a winner

// Means over `count` episodes. NaN stands for what the env does not keep.
typedef struct {
    float count, total_reward, length;
    PufReport report;
} PufOwnLog;

// A cursor in a file of levels: UTF-8 without a BOM, every line ended by LF.
typedef struct {
    const char *text, *end;  // `read_level` moves `text` past what it has read,
    int64_t line;            // and keeps this, the number of the line at `text`
    uint8_t *level;          // [capacity] receives the level
    size_t capacity, size;
    int64_t level_line;  // where the level, or the fault, is
    int32_t extent;      // see PUF_PARAM_EXTENT
    const char *error;   // static text
} PufLevelReader;

// ---- Blocks

// Always in range, and finite. A masked action is legal, and must change nothing. Both members
// count all the dimensions: read a choice from the first, and a box or an angle from the second.
typedef union {
    const int32_t *discrete;
    const float *box;
} PufAction;

// Where an expert writes one agent's action. It arrives zeroed.
typedef union {
    int32_t *discrete;
    float *box;
} PufChoice;

// rows = envs * agents. Each array has room for the rows, or envs, rounded up to a multiple of 16,
// so a vector kernel needs no tail loop; actions there are zero and what it writes is ignored.
// The row pointers differ from call to call: write whole observations, and never read them.
typedef struct {
    const void *config;
    const PufSpec *spec;
    void *state;
    int32_t envs;
    int32_t obs_bytes, mask_bytes;  // of one row
    PufRng *rngs;                   // [envs]
    const uint8_t *running;  // [envs] 0: `step` must leave that env's state and stream as they are
    PufAction actions;       // [rows][action_dims]
    void *obs;               // [rows][obs_shape]
    uint8_t *masks;          // [rows][sum of action_sizes] 1: allowed; NULL without PUF_MASKS
    uint8_t *active;         // [rows] the agent acts on this observation; with PUF_IDLE_AGENTS
    float *rewards;          // [rows]
    uint8_t *terminated;     // [rows] the agent's episode ended
    uint8_t *done;           // [envs] the whole env ended; unused with one agent
    int32_t first_env;       // the index of its first env in the batch
    void *batch;             // from `open_batch`
    bool is_unseen;          // an action is being held, so this `step` need not write `obs`
} PufBlock;

enum {
    PUF_MASKS = 1 << 0,          // observing writes `masks`
    PUF_IDLE_AGENTS = 1 << 1,    // observing writes `active`
    PUF_OPEN_PARAMS = 1 << 2,    // undeclared parameters arrive in PufSpec.settings
    PUF_RESETS_ITSELF = 1 << 3,  // inside `step`: no final observation and no time limit
    PUF_NO_SNAPSHOT = 1 << 4,    // the state holds pointers
    // Each env's state is its own run of env_bytes, and `step` may be given no `masks`.
    PUF_STATES_APART = 1 << 5,
};

typedef struct {
    uint32_t size;  // of this struct, as the env was compiled
    uint32_t abi_version;
    const char *name, *summary;
    uint32_t flags;
    uint32_t state_version;  // raise it when the state's layout or meaning changes
    size_t config_size;
    const PufParam *params;

    // The parameters are in range. May fill derived fields. Gives NULL, or why it refuses them.
    const char *(*describe)(void *config, PufSpec *spec);
    // Starts one env's episode. `task` is NULL where there is neither a task nor a level. `observe`
    // follows.
    void (*reset)(const PufBlock *block, int env, const PufTask *task);
    // Advances every running env, and writes its rewards, end flags and all that `observe` does.
    void (*step)(const PufBlock *block);
    // Writes one env's observations, and its masks and active flags if it has them.
    void (*observe)(const PufBlock *block, int env);

    // The rest may be NULL.
    void (*describe_obs)(const void *config, int index, PufObsInfo *info);
    // Called after the step that ends an agent's episode, before any reset. For an agent that then
    // sits out the rest of its game, it is called again at the game's end, for the metrics alone.
    void (*report)(const PufBlock *block, int env, const PufEpisode *episode, PufReport *report);
    void (*render)(const PufBlock *block, int env, PufFrame frame);
    // Reads the next level. Gives false at the end of the text, or having set `error`.
    // If the env has a text parameter `levels`, episodes draw from the files that it names.
    bool (*read_level)(PufLevelReader *reader);
    // For state that owns resources. `init` gives NULL or an error; `close` follows either way.
    const char *(*init)(const PufBlock *block);
    void (*close)(const PufBlock *block);
    // For an env that keeps its own log, in place of the runtime's. Empties it; false: it was
    // empty.
    bool (*take_log)(const PufBlock *block, int env, PufOwnLog *log);
    // Frees what `describe` gave the config, whether or not it refused.
    void (*release)(void *config);
    // For what all of a batch's envs share. These come before any `init`, and after every `close`.
    const char *(*open_batch)(const void *config, int32_t envs, void **batch);
    void (*close_batch)(void *batch);
    // Gives NULL, or something to tell the user, valid until the next call. Steps may be under way.
    const char *(*take_notice)(const void *config);
    // As `render`, with only what that agent may see: for a person in its seat.
    void (*render_for)(const PufBlock *block, int env, int agent, PufFrame frame);
    // A script's action for an active agent. It may draw from the env's stream, and changes no
    // more.
    void (*expert)(const PufBlock *block, int env, int agent, PufChoice action);
    // The team that has won, or PUF_DRAW. It is asked whenever an agent's episode ends, and only
    // the answer at the game's end counts. Without `teams`, each agent's number is its team's.
    int (*winner)(const PufBlock *block, int env);
    void (*describe_seat)(const void *config, int agent, PufSeat *seat);
    // Where `render` draws what that agent moves. On the page, it then follows a pointer.
    PufPoint (*locate)(const PufBlock *block, int env, int agent);
    // For search: replaces all that the agent cannot see, from the env's stream and from what it
    // can see alone.
    void (*redraw)(const PufBlock *block, int env, int agent);
} PufEnv;

// The one symbol that an env exports.
#ifdef __cplusplus
extern "C"
#endif
    __attribute__((visibility("default"))) const PufEnv *puf_env(void);

#endif
