#define MASKED
#include "quiz.c"
