// A loss, as the descent is given it. Each kind has a file here, and an entry in kinds.h.
#ifndef PUFFER_LOSSES_LOSS_H
#define PUFFER_LOSSES_LOSS_H

#include "nn/nn.h"

enum { PUF_MOST_SUMS = 16, PUF_MOST_ARGUMENTS = 8, PUF_MOST_LOSS_HEADS = 2 };

typedef struct {
    int kind;       // from PufKernels.find_loss
    int first_sum;  // where its figures go, among the sums that follow the gradient
    PufHead heads[PUF_MOST_LOSS_HEADS];  // those that its class names
    // The kind's file names these. Each array is borrowed, and has the source's rows; or is NULL.
    const void *arrays[PUF_MOST_ARGUMENTS];
    float numbers[PUF_MOST_ARGUMENTS];
    // For prefetching the arrays:
    int array_count;
    size_t row_bytes[PUF_MOST_ARGUMENTS];
    bool by_observation[PUF_MOST_ARGUMENTS];  // it has a row for each, and not for each step
} PufLoss;

#endif
