// Checking actions on their way into a block.
#ifndef PUFFER_ACTIONS_H
#define PUFFER_ACTIONS_H

#include "block.h"

typedef enum { PUF_AS_INT32, PUF_AS_INT64, PUF_AS_FLOAT32, PUF_AS_FLOAT64 } PufNumberType;

// Copies values[offset...] into `block->actions`, clipping box actions. Gives -1, or the index in
// `values` of the first that is out of range, fractional or not finite. What it leaves in the
// block is legal either way.
int64_t puf_stage_actions(PufVecBlock *block, const void *values, PufNumberType type,
                          size_t offset);

// Writes the env's expert's actions[rows][action_dims], unchecked. They are NaN in inactive rows.
void puf_ask_expert(PufVecBlock *block, float *actions);

#endif
