// Compiled once for each instruction set, with the flags that puffer/envs/building/isa_table.py
// gives.
#include "collect/advantages.h"
#include "descent/evaluation.h"
#include "descent/gradient.h"
#include "nn/muon.h"
#include "nn/optimizers.h"
#include "nn/policy.h"

#ifdef PUF_KERNELS_AMX
#include "nn/amx.h"
#endif

const PufKernels PUF_KERNELS = {
    .has_bfloat16 = HAS_PAIRS,
#ifdef PUF_KERNELS_AMX
    .start_tiles = start_tiles,
#endif
    .lay_out = lay_out,
    .workspace_bytes = workspace_bytes,
    .decide = decide,
    .assess = assess,
    .sample = sample,
    .evaluate = evaluate,
    .input_gradient = input_gradient,
    .draw_softly = draw_softly,
    .advantages = estimate_advantages,
    .update_copies = update_copies,
    .find_loss = find_loss,
    .gradient = add_gradient,
    .add_floats = add_floats,
    .add_table = add_table,
    .blend_floats = blend_floats,
    .squared_norm = squared_norm,
    .adam = adam,
    .muon_workspace_bytes = muon_workspace_bytes,
    .muon = muon,
};
