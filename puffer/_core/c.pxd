# The C core, as far as the bindings use it. The headers under csrc/ say what each part means.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "puffer/abi.h":
    enum:
        PUF_MAX_OBS_RANK, PUF_MAX_OBS_PARTS, PUF_MAX_ACTION_DIMS, PUF_MAX_TEAM_SPECS
        PUF_MASKS, PUF_IDLE_AGENTS, PUF_OPEN_PARAMS, PUF_RESETS_ITSELF, PUF_NO_SNAPSHOT
    ctypedef enum PufActionType:
        PUF_DISCRETE, PUF_BOX, PUF_ANGLE
    ctypedef enum PufObsType:
        PUF_FLOAT32, PUF_UINT8

    ctypedef struct PufParam:
        const char *name
        int type
        size_t offset
        double fallback, low, high
        const char *help
        const char *fallback_text
        const char *alias

    ctypedef struct PufSetting:
        const char *name
        const char *text
        double number

    ctypedef struct PufControl:
        const char *label
        const char *keys
        float left, top, right, bottom

    ctypedef struct PufSeat:
        const char *name
        PufControl *controls

    ctypedef struct PufTeamSpec:
        const char *name
        const char *obs
        const char *actions

    ctypedef struct PufObsPart:
        const char *name
        PufObsType type
        int32_t shape[4]
        bint is_set

    ctypedef struct PufActionPart:
        const char *name
        int type
        int32_t size, rows, each
        float low, high
        const char *among

    ctypedef struct PufSpec:
        PufObsPart obs_parts[32]
        PufActionPart action_parts[64]
        PufTeamSpec team_specs[16]
        const char *action_names[64]
        const char *rules
        const char *score_name
        const char *training_params
        bint moves_are_public, hides_nothing
        const PufControl *controls
        int32_t agents
        PufObsType obs_type
        int32_t obs_shape[4]
        int action_type
        int32_t action_dims
        int32_t action_sizes[64]
        float action_low[64]
        float action_high[64]
        int32_t max_steps, frame_width, frame_height, frame_rate, block_envs
        size_t env_bytes, block_bytes
        const char *metrics[30]
        const uint8_t *teams

    ctypedef struct PufObsInfo:
        pass

    ctypedef struct PufFrame:
        uint8_t *pixels
        int32_t width, height

    ctypedef struct PufEnv:
        const char *name
        const char *summary
        uint32_t flags, state_version
        size_t config_size
        const PufParam *params
        void *render
        void *expert
        void *winner
        void *locate
        void *redraw
        void *render_for
        void (*describe_seat)(const void *config, int agent, PufSeat *seat) noexcept
        void *read_level
        void (*release)(void *config) noexcept
        const char *(*take_notice)(const void *config) noexcept

cdef extern from "vec/library.h" nogil:
    const char *puf_library_load(const char *path, bint links_libraries, void **handle, PufEnv *env)

cdef extern from "vec/class_env.h" nogil:
    enum: PUF_MOST_CLASS_ACTIONS
    ctypedef bint atomic_bool
    ctypedef struct PufCall:
        void *owner
    ctypedef struct PufClass:
        PufSpec spec
        void (*call)(int32_t method, const PufCall *call) noexcept nogil
        void *owner
        atomic_bool *has_failed
        const void *constants
        const void *first_state
        const PufObsInfo *obs_info
        uint32_t methods
        bint steps_agents
    ctypedef struct PufTrace:
        int32_t count
        int32_t places[32][2]

    PufEnv puf_class_env(uint32_t methods)
    void puf_note_place(int32_t function, int32_t line, int32_t is_origin)
    const PufTrace *puf_own_trace()
    uint32_t puf_next_uint32(void *rng)
    uint64_t puf_next_uint64(void *rng)
    double puf_next_double(void *rng)

cdef extern from "system/activity.h" nogil:
    enum: PUF_NO_BUFFER, PUF_COMPUTING
    void puf_activity_mark(int buffer)
    uint64_t puf_activity_total()

cdef extern from "vec/vec.h" nogil:
    enum: PUF_ALL_BUFFERS, PUF_LOG_OWN, PUF_LOG_SIZE, PUF_CACHE_LINE
    ctypedef enum PufAutoreset:
        PUF_SAME_STEP
    ctypedef enum PufNumberType:
        PUF_AS_INT32, PUF_AS_INT64, PUF_AS_FLOAT32, PUF_AS_FLOAT64

    void *puf_allocate(size_t size)

    ctypedef struct PufPool:
        pass
    PufPool *puf_pool_create(int threads)
    void puf_pool_destroy(PufPool *pool)
    void puf_pool_limit_teams(PufPool *pool, int size)
    int puf_pool_threads(const PufPool *pool)
    bint puf_pool_is_orphaned(const PufPool *pool)
    ctypedef struct PufTuner:
        pass
    PufTuner puf_tuner(int most)

    ctypedef struct PufLevels:
        uint8_t *bytes
        int64_t *offsets
        int64_t count
    ctypedef struct PufReading:
        PufLevels levels
        int32_t extent
        int64_t line, skipped, first_skipped_line
        const char *first_skipped_reason
    const char *puf_read_levels(const PufEnv *env, const char *text, size_t size,
                                int32_t skip_beyond, PufReading *reading)

    ctypedef struct PufQueueCounts:
        pass
    ctypedef struct PufDealt:
        pass
    ctypedef struct PufRecord:
        pass
    ctypedef struct PufTaskQueue:
        PufQueueCounts *counts
        int64_t capacity
        PufDealt *waiting
        PufRecord *running
        PufRecord *finished

    ctypedef struct PufVariant:
        const PufEnv *env
        PufLevels levels
        void *config
        PufSpec spec
        int32_t max_steps, obs_size, obs_bytes, mask_bytes, metric_count, run_count
        PufActionType action_types[64]
        const char *faulty_part
        const int32_t *faulty_shape
        int32_t faulty_rows
        int32_t fitting_rows[2]
    const char *puf_variant_describe(PufVariant *variant, const PufSetting *settings)
    void puf_variant_describe_obs(const PufVariant *variant, PufObsInfo *infos)

    ctypedef struct PufRows:
        char *obs
        char *final_obs
        uint8_t *masks
        uint8_t *final_masks
        float *rewards
        uint8_t *terminated
        uint8_t *truncated
        uint8_t *over
        int32_t *verdict

    ctypedef struct PufSeed:
        pass

    ctypedef struct PufVecPlan:
        PufPool *pool
        int block_count, buffer_count
        const int32_t *block_envs
        const PufVariant **variants
        const int32_t *buffer_starts
        PufAutoreset autoreset
        int openmp_threads
        PufRows rows
        uint8_t *active

    ctypedef struct PufBlock:
        void *state
    ctypedef struct PufVecBlock:
        PufBlock view
    ctypedef struct PufVec:
        PufVecPlan plan
        PufVecBlock *blocks
        char *memory
        size_t memory_bytes

    bint puf_built_with_openmp()
    int puf_count_openmp_team(int threads)
    size_t puf_vec_block_bytes(const PufVariant *variant, int envs)
    PufVec *puf_vec_create(const PufVecPlan *plan)
    void puf_vec_destroy(PufVec *vec)
    const char *puf_env_start(PufVec *vec, const uint8_t *chosen, const PufSeed *seeds)
    void puf_vec_observe(PufVec *vec)
    int64_t puf_vec_stage(PufVec *vec, int buffer, const void *actions, PufNumberType type)
    void puf_vec_step(PufVec *vec)
    void puf_vec_send(PufVec *vec, int buffer)
    void puf_vec_recv(PufVec *vec, int buffer)
    void puf_vec_drain_logs(PufVec *vec, int buffer, double *logs)
    void puf_vec_set_queues(PufVec *vec, PufTaskQueue first, int max_envs)
    void puf_vec_set_variant(PufVec *vec, int block, const PufVariant *variant)
    void puf_vec_keep_scores(PufVec *vec, double *scores, int32_t *counts, int room)
    void puf_vec_set_quota(PufVec *vec, int32_t episodes)
    void puf_vec_spread_phases(PufVec *vec, int32_t horizon)
    bint puf_vec_repeat_actions(PufVec *vec, int32_t repeat)
    int64_t puf_vec_count_resting(const PufVec *vec)
    void puf_vec_keep_agent_logs(PufVec *vec, double *logs)
    void puf_vec_cut_episodes(PufVec *vec)
    bint puf_vec_met_quota(const PufVec *vec)
    void puf_vec_ask_expert(PufVec *vec, int buffer, float *actions)
    void puf_vec_render(PufVec *vec, int block, int env, PufFrame frame)

cdef extern from "collect/statistics.h" nogil:
    enum: PUF_STRIP_ROWS, PUF_PANEL_WIDTH

    ctypedef struct PufHead:
        int32_t first, size

    ctypedef struct PufActor:
        int32_t dims, outputs, logits, mask_bytes
        bint has_numbers
        bint is_squashed
        PufActionType types[64]
        int32_t sizes[64]
        int32_t firsts[64]
        float centre[64]
        float radius[64]

    ctypedef struct PufMatrix:
        int32_t inputs, outputs
        int64_t weights, bias
        bint is_rounded

    ctypedef enum PufLayerKind:
        PUF_LINEAR
    ctypedef enum PufActivation:
        PUF_IDENTITY

    ctypedef struct PufPick:
        int32_t rows, each, row_stride, query_stride
        bint is_declared

    ctypedef struct PufLayer:
        PufLayerKind kind
        PufActivation activation
        int32_t sources[2]
        uint32_t serves
        bint has_gradient
        int32_t outputs, first, height, width, channels, kernel, stride, slots, set, offset
        PufPick pick
        PufObsType obs_type
        int32_t planes
        PufMatrix matrices[2]

    ctypedef struct PufNetwork:
        int32_t obs_size
        size_t obs_bytes
        float obs_clip
        int32_t outputs
        PufActor actor
        PufLayer *layers
        int32_t layer_count, state_size
        size_t parameters, log_std, weight_floats, transposed_floats

    ctypedef enum PufNoise:
        PUF_FRESH, PUF_GREEDY, PUF_DRIFTING, PUF_STEADY

    ctypedef struct PufDraw:
        uint64_t seed, step
        uint32_t first_agent
        PufNoise noise

    ctypedef struct PufDecision:
        int rows
        const uint8_t *masks
        const void *obs
        const uint8_t *active
        float *state
        const PufDraw *draw
        void *actions
        float *log_probs
        float *values
        float *outputs
        bint row_by_row

    ctypedef struct PufRollout:
        int32_t segments, horizon, rows, final_period, final_slots
        char *obs
        char *final_obs
        uint8_t *masks
        uint8_t *final_masks
        uint8_t *active
        float *values
        char *actions
        float *log_probs
        float *rewards
        float *final_values
        uint8_t *terminated
        uint8_t *truncated
        float *initial_state
        float *last_state
        float *expert_actions
        float *improved

    ctypedef struct PufDiscount:
        float gamma
        float lambda_ "lambda"
        float reward_scale, reward_clip

    ctypedef struct PufAdvantageSums:
        pass

    ctypedef struct PufTrained:
        float *weights
        float *momentum
        float *variance
        float *gradient

    ctypedef struct PufMuonBlock:
        int64_t first
        int32_t rows, first_column, columns, row_stride, panel_stride
        float gain, floor

    ctypedef struct PufShare:
        double start "from", to

    ctypedef struct PufStep:
        float learning_rate, momentum, beta2, eps, gradient_scale
        int64_t step

    ctypedef struct PufKernels:
        const char *(*start_tiles)() noexcept nogil
        void (*lay_out)(PufNetwork *network) noexcept nogil
        void (*update_copies)(const PufNetwork *network, float *weights, float *transposed,
                              PufShare share) noexcept nogil
        int (*find_loss)(const char *name) noexcept nogil

    ctypedef struct PufPolicy:
        const PufKernels *kernels
        const PufNetwork *network
        const float *weights

    enum: PUF_GAME_RETURNS
    bint puf_decide(const PufPolicy *policy, const PufDecision *decision)


    ctypedef struct PufSeats:
        int32_t rows
        int32_t *players
        uint8_t *acting
        uint8_t *open

    ctypedef struct PufGames:
        PufSeats seats
        int32_t agents, team_count, first_team, quota, room
        const uint8_t *teams
        const int32_t *upcoming
        int32_t *games
        double *returns
        double *records
        int32_t *recorded
    void puf_follow_games(const PufGames *games, size_t segment, int rows, const PufRows *outcome)

    ctypedef struct PufSeating:
        PufSeats seats
        bint greedy
        const PufNetwork *network
        const float **weights
        float *state

    ctypedef struct PufPiece:
        pass

    ctypedef struct PufRole:
        int32_t agents, piece_count
        const int32_t *rows
        const PufPiece *pieces
        const int32_t *choices
        const int32_t *dims

    ctypedef struct PufSearchRules:
        int32_t simulations, most_moves, memory_floats
        float gamma, reward_clip, skill
    ctypedef struct PufAdviser:
        PufPolicy policy
        const PufRole *role
        float value_scale
    ctypedef struct PufSearcher:
        PufSearchRules rules
        int32_t repeat, adviser_count
        PufAdviser advisers[2]
        int64_t evaluations
        int faults
    size_t puf_search_bytes(const PufSearcher *searcher, const PufVecBlock *block)
    bint puf_search_vec(PufSearcher *searcher, PufVec *vec, const float *state, PufDraw draw,
                        int32_t *actions)
    void puf_redraw_vec(PufVec *vec, uint64_t seed)

    ctypedef struct PufHolds:
        int32_t *rows
        int32_t repeats[2]
    ctypedef struct PufSide:
        PufHolds holds
        PufPolicy policy
        const PufRollout *rollout
        const PufSeating *seating
        const PufRole *role
        uint32_t first_agent
        float *state
        uint8_t expert_plays[2]
        uint8_t *refused
        bint row_by_row

    ctypedef struct PufCollection:
        PufVec *vec
        const PufSide *sides
        int side_count
        const PufGames *games
        PufSearcher *searcher
        uint64_t seed
        PufNoise noise
        bint asks_expert
        const uint64_t *steps
        int32_t *progress

    const PufKernels *puf_find_kernels(const char *isa)
    int puf_bfloat16_on(const PufKernels *kernels)
    bint puf_collect(const PufCollection *collection, int buffer)
    bint puf_reassess(PufPool *pool, const PufPolicy *policy, const PufRollout *rollout,
                      float *final_state)
    bint puf_sample(const PufKernels *kernels, const PufNetwork *network, const float *outputs,
                    const float *log_std, const PufDecision *decision)
    void puf_estimate_advantages(PufPool *pool, const PufKernels *kernels,
                                 const PufRollout *rollout, const PufDiscount *discount,
                                 float *advantages, PufAdvantageSums *sums)
    ctypedef struct PufSummed:
        PufObsType type
        size_t row_bytes, offset, size, slots
    void puf_sum_observations(PufPool *pool, const PufRollout *rollout, PufSummed part,
                              const double *origin, int stride, double *sums)
    bint puf_is_finite(PufPool *pool, const PufRollout *rollout, PufSummed part)
    ctypedef struct PufRewardSums:
        double steps, squares, peak, paid, paid_last, truncations, verdicts
    PufRewardSums puf_sum_rewards(PufPool *pool, const PufRollout *rollout,
                                  const PufDiscount *discount, const int32_t *blocks,
                                  double *carried, PufRewardSums *by_segment)
    void puf_shuffle(int32_t *pieces, int32_t count, const uint64_t *keys)

cdef extern from "collect/novelty.h" nogil:
    enum: PUF_MOST_POOLS, PUF_RECENT_CELLS
    ctypedef struct PufGrid:
        PufObsType type
        size_t row_bytes, offset, size
        const uint8_t *pools
        size_t sides
        const float *origins
        const float *scales
    void puf_find_cells(PufPool *pool, const PufRollout *rollout, PufGrid grid, uint64_t *cells)
    ctypedef struct PufVisits:
        uint32_t *counts
        size_t slots
        void *recent
    void puf_count_visits(const PufRollout *rollout, const int32_t *blocks, const uint64_t *cells,
                          PufVisits visits, float *novelty)

cdef extern from "collect/pending.h" nogil:
    enum: PUF_MOST_MOVED
    ctypedef struct PufMoved:
        char *played
        char *held
        size_t bytes
        bint is_seen

    ctypedef struct PufPending:
        const PufRollout *rollout
        PufMoved moved[6]
        int moved_count
        uint8_t *active
        float *rewards
        size_t state_bytes
        char *state
        char *initial_state
        char *last_state
    void puf_exchange_pending(PufPool *pool, const PufPending *pending)

cdef extern from "collect/stepped.h" nogil:
    ctypedef struct PufSteppedBuffer:
        PufHolds holds
        const PufSeating *seating
        PufPool *pool
        PufPolicy policy
        const PufRollout *rollout
        int first_segment, segments, first_row
        bint row_by_row
        const int32_t *first_rows
        PufRows rows
        const uint8_t *active
        char *actions
        PufDraw draw
        float *state

    void puf_hold_actions(const PufSteppedBuffer *buffer)
    bint puf_take_turn(PufSteppedBuffer *buffer, int step)

cdef extern from "descent/descent.h" nogil:
    ctypedef bint (*Reduce "PufReduce")(void *context) noexcept nogil

    enum: PUF_MOST_SUMS, PUF_MOST_ARGUMENTS, PUF_MOST_LOSS_HEADS

    ctypedef struct PufLoss:
        int kind, first_sum, array_count
        PufHead heads[2]
        const void *arrays[8]
        float numbers[8]
        size_t row_bytes[8]
        bint by_observation[8]

    ctypedef struct PufSource:
        int32_t steps, rows, observations
        const char *obs
        const uint8_t *masks
        const uint8_t *active
        float *obs_gradient
        const uint8_t *terminated
        const uint8_t *truncated
        const float *initial_state

    ctypedef struct PufTerm:
        PufSource source
        PufLoss losses[2]
        int loss_count

    ctypedef struct PufDescent:
        PufPool *pool
        PufTuner *tuner
        const PufKernels *kernels
        const PufNetwork *network
        PufTrained trained
        size_t shard_stride
        int shard_count
        float *transposed
        double *squares
        const PufMuonBlock *muon_blocks
        int muon_count
        size_t first_for_adam
        float *target
        float tau
        const PufTerm *terms
        int term_count
        const int32_t *pieces
        const int64_t *starts
        int minibatches, probed_pieces, limited_sum
        float max_norm, limit
        bint tapers
        PufStep step
        Reduce reduce
        void *context

    ctypedef struct PufDescended:
        int steps
        bint finite
        double norms
        double sums[16]
        double after[16]

    size_t puf_gradient_chunks(const PufNetwork *network)
    bint puf_descend(const PufDescent *descent, PufDescended *result)

cdef extern from "sac/draws.h" nogil:
    ctypedef struct PufDraws:
        const char *ring
        size_t capacity, record_bytes, rows, normals
        uint64_t first, count, seed
        int updates
        char *records
        float *noise

    void puf_draw_batches(PufPool *pool, const PufDraws *draws)

cdef extern from "sac/sac.h" nogil:
    ctypedef struct PufSac:
        PufDescent actor, critics
        PufLoss cost, error, imitation
        float anchor
        int actor_interval, updates, rows, batch_size
        char *records
        size_t record_bytes, next_offset, action_offset
        const float *rewards
        const float *discounts
        const float *noise
        const uint8_t *masks
        double log_temperatures[2]
        double temperature_rate, box_entropy, choice_share

    ctypedef struct PufSacResult:
        int updates, actor_updates
        double log_temperatures[2]
        double error, estimate, entropy, imitation

    bint puf_update_sac(const PufSac *sac, PufSacResult *result)

cdef extern from "watchdog.h" nogil:
    void puf_watchdog_start()
    void puf_watchdog_limit_stalls(double seconds)
    void puf_watchdog_name_env(const char *name)
    void puf_watchdog_enter(const char *phase)
    void puf_watchdog_defer_signals(bint deferred)
    int puf_watchdog_signal()
