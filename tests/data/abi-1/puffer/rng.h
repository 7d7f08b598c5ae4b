// Random streams: xoshiro128++ (Blackman and Vigna), seeded through SplitMix64's mixer.
#ifndef PUFFER_RNG_H
#define PUFFER_RNG_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint32_t words[4];
} PufRng;

// A bijection, so different inputs never give the same output.
static inline uint64_t puf_mix64(uint64_t x) {
    x += 0x9e3779b97f4a7c15u;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

// Three Feistel rounds: every (seed, stream) pair starts from a state of its own.
static inline PufRng puf_rng_seeded(uint64_t seed, uint64_t stream) {
    stream ^= puf_mix64(seed);
    seed ^= puf_mix64(stream);
    stream ^= puf_mix64(seed);
    return (PufRng){
        {(uint32_t)seed, (uint32_t)(seed >> 32), (uint32_t)stream, (uint32_t)(stream >> 32)}};
}

static inline uint32_t puf_rotate32(uint32_t x, int bits) { return x << bits | x >> (32 - bits); }

static inline uint32_t puf_rng_next(PufRng *rng) {
    uint32_t *s = rng->words;
    const uint32_t result = puf_rotate32(s[0] + s[3], 7) + s[0];
    const uint32_t shifted = s[1] << 9;
    s[2] ^= s[0];
    s[3] ^= s[1];
    s[1] ^= s[2];
    s[0] ^= s[3];
    s[2] ^= shifted;
    s[3] = puf_rotate32(s[3], 11);
    return result;
}

// In [0, 1).
static inline float puf_rng_float(PufRng *rng) {
    return (float)(int32_t)(puf_rng_next(rng) >> 8) * 0x1p-24f;
}

static inline float puf_rng_uniform(PufRng *rng, float low, float high) {
    return low + (high - low) * puf_rng_float(rng);
}

// In [0, bound), for bound > 0. The bias is below bound / 2^32.
static inline int puf_rng_below(PufRng *rng, int bound) {
    return (int)((uint64_t)puf_rng_next(rng) * (uint32_t)bound >> 32);
}

static inline bool puf_rng_chance(PufRng *rng, float probability) {
    return puf_rng_float(rng) < probability;
}

#endif
