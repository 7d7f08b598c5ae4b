#define TAKES_TURNS
#include "holder.c"
