puffer new maze
puffer check ./maze
puffer eval random --env=./maze
puffer eval expert --env=./maze
puffer train ./maze
puffer eval latest --episodes=2000
cp "$ENVS"/../tutorial.c maze/maze.c
puffer check ./maze && puffer train ./maze && puffer eval latest --episodes=2000
puffer export latest --out=bot.h --name=bot
cat > game.c <<'END'
#include <stdio.h>

#include "bot.h"

int main(void) {
    const char *moves[] = {"up", "down", "left", "right"};
    // The goal is three cells to the right. All four ways are free. The ghost is far off, to the left.
    const float obs[BOT_OBS_SIZE] = {3 / 4.f, 0, 1, 1, 1, 1, -5 / 4.f, 0};
    float action[BOT_ACTION_DIMS];
    bot_act(obs, NULL, NULL, NULL, action);
    puts(moves[(int)action[0]]);
}
END
cc game.c -lm && ./a.out
