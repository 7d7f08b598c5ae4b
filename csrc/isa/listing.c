// The build defines PUF_EACH_ISA from its table, as ISA(name, whether this CPU runs it) for each.
#include <string.h>

#include "nn/kernels.h"

#define ISA(name, runs) extern const PufKernels puf_kernels_##name;
PUF_EACH_ISA
#undef ISA

const PufKernels *puf_find_kernels(const char *isa) {
#define ISA(name, runs) \
    if (strcmp(isa, #name) == 0 && (runs)) return &puf_kernels_##name;
    PUF_EACH_ISA
    return NULL;
}
