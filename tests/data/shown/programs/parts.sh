puffer new ghosts --kind=arena    # a small real-time game in C, with all of these
STEPS=256
puffer train ./ghosts
cat > game.py <<'END'
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from puffer.spaces import Angle


class Game(gym.Env):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (64, 64, 3), np.uint8),
        enemies=spaces.Sequence(spaces.Box(-100, 100, (4,))),
        health=spaces.Box(0, 5, (1,)),
    )
    action_space = spaces.Dict(move=spaces.Box(-1, 1, (2,)), aim=Angle(), button=spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action["button"]), True, False, {}
END
puffer train python:game:Game
cat > seen.c <<'END'
#include <puffer/env.h>

typedef struct { int32_t unused; } Config;
typedef struct { float health; } Game;

typedef struct {
    uint8_t camera[64][64][3];
    float enemies[24][4];
    float health;
} Seen;  // what `observe` writes

enum { MOVE_X, MOVE_Y, AIM, BUTTON };

static const char *describe(Config *config, PufSpec *spec) {
    spec->obs_parts[0] = puf_picture("camera", 64, 64, 3);
    spec->obs_parts[1] = puf_set("enemies", 24, 4);
    spec->obs_parts[2] = puf_floats("health", 1);
    spec->action_parts[0] = puf_box("move", 2, -1, 1);
    spec->action_parts[1] = puf_angle("aim");
    spec->action_parts[2] = puf_choice("button", 3);
    return NULL;
}

static void reset(const Config *config, Game *game, PufRng *rng, const PufTask *task) { game->health = 1; }

static PufOutcome step(const Config *config, Game *game, PufRng *rng, PufAction action) {
    return (PufOutcome){.reward = action.box[AIM] + action.discrete[BUTTON], .terminated = true};
}

static void observe(const Config *config, const Game *game, void *row) {
    *(Seen *)row = (Seen){.health = game->health};
}

PUF_ENV(Config, Game, .name = "seen", .describe = describe, .reset = reset, .step = step, .observe = observe)
END
puffer train ./seen.c
cat > pilot.py <<'END'
from torch import nn


class Pilot(
    nn.Module
):  # puffer train arena --policy.network=pilot:Pilot --policy.arguments="heads=4"
    takes_parts = True

    def __init__(self, shapes, hidden_size, num_layers, heads=1):
        super().__init__()
        self.embed = nn.Linear(shapes["things"][1], hidden_size)
        self.query = nn.Linear(shapes["self"][0], hidden_size)
        self.attend = nn.MultiheadAttention(hidden_size, heads, batch_first=True)

    def forward(self, obs):
        things, query = self.embed(obs["things"]).relu(), self.query(obs["self"])[:, None]
        return (query + self.attend(query, things, things)[0])[:, 0].relu()
END
puffer train arena --policy.network=pilot:Pilot --policy.arguments="heads=4" --vec.total-agents=16
