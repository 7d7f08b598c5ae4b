// Every loss, under the name that its Python class gives.
#ifndef PUFFER_LOSSES_KINDS_H
#define PUFFER_LOSSES_KINDS_H

#include "imitation.h"
#include "ppo.h"
#include "sac.h"
#include "search.h"

static const struct {
    const char *name;
    void (*differentiate)(const PufLoss *loss, const LossGroup *group);
} LOSSES[] = {
    {"imitation", differentiate_imitation},   {"ppo", differentiate_ppo},
    {"search", differentiate_search},         {"soft_policy", differentiate_soft_policy},
    {"twin_error", differentiate_twin_error},
};

static int find_loss(const char *name) {
    for (int kind = 0; kind < (int)(sizeof LOSSES / sizeof *LOSSES); kind++) {
        if (strcmp(name, LOSSES[kind].name) == 0) return kind;
    }
    return -1;
}

#endif
