// The build defines PUF_EACH_ISA from its table, as ISA(name, whether this CPU runs it) for each.
#include <string.h>

#include "nn/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

// AMX-TILE and AMX-BF16, which __builtin_cpu_supports knows only in recent compilers.
__attribute__((unused)) static bool has_amx(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d >> 24 & 1) && (d >> 22 & 1);
}
#endif

#define ISA(name, runs) extern const PufKernels puf_kernels_##name;
PUF_EACH_ISA
#undef ISA

const PufKernels *puf_find_kernels(const char *isa) {
#define ISA(name, runs) \
    if (strcmp(isa, #name) == 0 && (runs)) return &puf_kernels_##name;
    PUF_EACH_ISA
    return NULL;
}

// Without tiles, Intel's cores take longer over one instruction on pairs than over two on floats.
PufBfloat16 puf_bfloat16_on(const PufKernels *kernels) {
    if (kernels->start_tiles) return PUF_FASTER;
#ifdef PUF_SIMDE
    if (kernels->has_bfloat16) return PUF_SLOWER;
#elif defined(__x86_64__)
    if (kernels->has_bfloat16 && __builtin_cpu_supports("avx512bf16")) {
        return __builtin_cpu_is("amd") ? PUF_FASTER : PUF_SLOWER;
    }
#endif
    return PUF_NOT_AT_ALL;
}
