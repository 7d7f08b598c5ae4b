#include "recorded_draws.h"
// Second, so that it takes those draws.
#include "../../envs/minatar_breakout/minatar_breakout.c"
