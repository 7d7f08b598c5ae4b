// Checking an env's observation and action, however it declared them. Each gives NULL or a reason.
#ifndef PUFFER_VEC_SPACES_H
#define PUFFER_VEC_SPACES_H

#include "variant.h"

const char *puf_measure_obs(PufVariant *variant);
const char *puf_measure_actions(PufVariant *variant);

#endif
