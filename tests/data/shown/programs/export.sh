puffer train cartpole
puffer play latest                       # needs pip install '.[web]'
puffer export latest --out=policy.h
puffer export latest --out=policy.onnx   # needs pip install '.[onnx]'
puffer export latest --out=game.html
cat > main.c <<'END'
#include "policy.h"
#include <stddef.h>
int main(void) {
float obs[POLICY_OBS_SIZE], actions[POLICY_ACTION_DIMS];
policy_act(obs, NULL, NULL, NULL, actions);  // mask, state and rng; its first lines explain them
return !policy_self_test();
}
END
cc main.c -lm && ./a.out
