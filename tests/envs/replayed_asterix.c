#include "recorded_draws.h"
// Second, so that it takes those draws.
#include "../../envs/minatar_asterix/minatar_asterix.c"
