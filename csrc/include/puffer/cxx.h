// What env.h's macros need in C++17, whose types may have constructors. Nothing here is public.
#ifndef PUFFER_CXX_H
#define PUFFER_CXX_H

#include <cstring>
#include <exception>
#include <new>
#include <string>
#include <type_traits>

#include "abi.h"

// C++ takes designated initializers only in order, so each `.field = value` becomes an assignment.
#define PUF_INITIALIZER_(Type, ...)                                                         \
    [] {                                                                                    \
        Type puf_value{};                                                                   \
        PUF_ASSIGN_(puf_value, __VA_ARGS__, , , , , , , , , , , , , , , , , , , , , , , , ) \
        return puf_value;                                                                   \
    }()
#define PUF_ASSIGN_8_(v, a, b, c, d, e, f, g, h)                                               \
    (void)(v a), (void)(v b), (void)(v c), (void)(v d), (void)(v e), (void)(v f), (void)(v g), \
        (void)(v h);
#define PUF_ASSIGN_(v, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, w, x, y, \
                    ...)                                                                       \
    PUF_ASSIGN_8_(v, a, b, c, d, e, f, g, h)                                                   \
    PUF_ASSIGN_8_(v, i, j, k, l, m, n, o, p) PUF_ASSIGN_8_(v, q, r, s, t, u, w, x, y)

namespace puffer_detail {

template <class T>
constexpr bool is_plain = std::is_trivial_v<T>;

// Gives what `work` gives, or the text of what it throws.
template <class Work>
const char *or_exception(Work work) {
#ifdef __cpp_exceptions  // a page is built without them
    static thread_local std::string text;
    try {
        return work();
    } catch (const std::exception &error) {
        return (text = error.what()).c_str();
    }
#else
    return work();
#endif
}

// The parameters arrive in zeroed bytes, and are put back once a Config has been built there.
template <class Config>
void construct_config(void *memory, const PufParam *params) {
    const std::string given(static_cast<char *>(memory), sizeof(Config));
    new (memory) Config();
    for (; params && params->name; params++) {
        const size_t size = params->type == PUF_PARAM_TEXT   ? sizeof(const char *)
                            : params->type == PUF_PARAM_BOOL ? sizeof(bool)
                                                             : sizeof(int32_t);
        given.copy(static_cast<char *>(memory) + params->offset, size, params->offset);
    }
}

template <class Config, class State>
const char *describe(const char *(*own)(Config *, PufSpec *), const PufParam *params, void *config,
                     PufSpec *spec) {
    return or_exception([&] {
        if (!is_plain<Config>) construct_config<Config>(config, params);
        const char *error = own(static_cast<Config *>(config), spec);
        spec->env_bytes += !is_plain<State>;
        return error;
    });
}

template <class Config>
void release(void *config) {
    static_cast<Config *>(config)->~Config();
}

// The last of an env's bytes says whether its State has been built.
inline char &is_built(const PufBlock *block, int env) {
    return static_cast<char *>(block->state)[(size_t)(env + 1) * block->spec->env_bytes - 1];
}

template <class State>
State *state_of(const PufBlock *block, int env) {
    void *memory = static_cast<char *>(block->state) + (size_t)env * block->spec->env_bytes;
    return static_cast<State *>(memory);
}

template <class State>
const char *construct_states(const PufBlock *block) {
    return or_exception([&]() -> const char * {
        for (int env = 0; env < block->envs; is_built(block, env++) = true) {
            if (!is_built(block, env)) new (state_of<State>(block, env)) State();
        }
        return nullptr;
    });
}

template <class State>
void destroy_states(const PufBlock *block) {
    for (int env = 0; env < block->envs; is_built(block, env++) = false) {
        if (is_built(block, env)) state_of<State>(block, env)->~State();
    }
}

}  // namespace puffer_detail

#define PUF_DESCRIBE_(Config, State, one, config, spec) \
    puffer_detail::describe<Config, State>(one.describe, one.params, config, spec)
#define PUF_LIFETIMES_(Config, State)                                                           \
    .init = puffer_detail::is_plain<State> ? nullptr : &puffer_detail::construct_states<State>, \
    .close = puffer_detail::is_plain<State> ? nullptr : &puffer_detail::destroy_states<State>,  \
    .release = &puffer_detail::release<Config>
#define PUF_STATE_FLAGS_(State) (std::is_trivially_copyable_v<State> ? 0 : PUF_NO_SNAPSHOT)

#endif
