"""A header's value and its search, beside the core's."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from exported import STRICT
from support import NIM, ROOT, SMALL, cli, run

import puffer
from puffer.cli.export import export_command
from puffer.errors import BadInput

SETTINGS = SMALL | {"eval.interval": "none", "train.exploration": 0, "train.learning_rate": 0.03}
# Connect Four's own functions, as a game would lend them.
GAME = """
#include "%s"
#include "policy.h"

static PufTurn turn_of(void *context, void *state, int mover, int move, uint64_t seed) {
    Game *game = state;
    const bool wins = play(game, in_column(legal_moves(game->position), move));
    const bool is_over = wins || !legal_moves(game->position);
    game->last_move = 0;
    return (PufTurn){wins, is_over ? PUF_GAME_OVER : game->mover, wins};
}

static void look(void *context, const void *state, int agent, float *obs, uint8_t *allowed) {
    uint8_t planes[2][POLICY_OBS_SIZE], masks[2][COLUMNS];
    observe(&(Config){0}, state, planes), mask(&(Config){0}, state, masks[0]);
    for (int i = 0; i < POLICY_OBS_SIZE; i++) obs[i] = planes[agent][i];
    memcpy(allowed, masks[agent], COLUMNS);
}

static Game game;
static float memories[2][2][POLICY_VALUE_STATE_SIZE + 1];
static char room[POLICY_SEARCH_BYTES(sizeof(Game), 2)];

void start(void) { memset(&game, 0, sizeof game), memset(memories, 0, sizeof memories); }
void drop(int column) { turn_of(NULL, &game, game.mover, column, 0); }
float value(float *obs) { return policy_value(obs, memories[0][game.mover]); }
int think(void) {
    const PufGame rules = {sizeof(Game), .step = turn_of, .agents = 2, .observe = look};
    return policy_search(&rules, &game, game.mover, memories[1][game.mover], NULL, 1, room);
}
""" % (ROOT / "envs/connect4/connect4.c")


def built(compiler, source, *flags):
    Path("game.c").write_text(source)
    result = run([compiler, *flags, "-shared", "-fPIC", "game.c", "-o", "game.so", "-lm"])
    assert result.returncode == 0, result.stderr
    return ctypes.CDLL(str(Path("game.so").absolute()))


@pytest.mark.parametrize(
    "settings", [{}, {"policy.network": "mingru", "policy.critic": "separate"}], ids=str
)
def test_a_header_chooses_the_moves_that_the_core_does(settings):
    puffer.train("connect4", SETTINGS | settings, run_dir="run")
    export_command(["run", "--out=policy.h", "--simulations=300"])
    game = built("cc", GAME, "-O2", f"-I{ROOT / 'csrc/include'}")
    game.value.restype = ctypes.c_float
    player, rng = puffer.load_player("run", simulations=300), np.random.default_rng(0)
    envs, pairs, state = puffer.make("connect4", opening=0), [], None
    obs, info = envs.reset()
    game.start()
    while len(pairs) < 100:
        mover, mask = info["active"].argmax(), info["action_mask"]
        value = game.value(obs[mover].astype("f").ctypes)
        assert value == pytest.approx(player.value(obs, state)[mover], abs=1e-3)
        pairs.append((game.think(), player.search(envs, state, greedy=True)[mover]))
        following = player.act(obs, state, mask)[1]
        state = np.where(info["active"][:, None], following, 0 if state is None else state)
        game.drop(column := int(rng.choice(np.flatnonzero(mask[mover]))))
        obs, _, ended, _, info = envs.step([column, column])
        if ended.any():
            state, _ = None, game.start()
    # The two round differently, which may tip a near tie.
    assert sum(ours == theirs for ours, theirs in pairs) >= 97


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_two_searching_headers_share_a_strict_program_that_allocates_nothing(compiler):
    puffer.train(NIM, SETTINGS, run_dir="run")
    for name in "easy", "hard":
        export_command(["run", f"--name={name}", "--skill=0.5"])
    source = """#include "easy.h"\n#include "hard.h"
        int think(const PufGame *game, void *state, void *room) {
            return easy_search(game, state, 0, NULL, NULL, EASY_SKILL, room) +
                   hard_search(game, state, 0, NULL, NULL, 1, room);
        }
    """
    built(compiler[0], source, *compiler[1:], *STRICT)
    assert not re.search("alloc|free|_Zn", run(["nm", "-u", "game.so"]).stdout)


def test_what_cannot_search_is_refused():
    puffer.train(NIM, SETTINGS | {"policy.sharing": "team"}, run_dir="teams")
    puffer.train("cartpole", SETTINGS | {"policy.action_repeat": 2}, run_dir="held")
    puffer.train("pendulum", SETTINGS, run_dir="box")
    for arguments, cause in [
        (["teams", "--team=0"], "one team's policy cannot search"),
        (["held"], "both search and hold"),
        (["held", "--format=onnx"], "ONNX model cannot search"),
        (["box"], "not all choices"),
    ]:
        with pytest.raises(BadInput, match=cause):
            export_command([*arguments, "--simulations=10"])


@pytest.mark.slow
def test_the_manuals_bot_has_three_levels():
    page = (ROOT / "docs/search.md").read_text()
    assert cli("new", "hex", "--players=2").returncode == 0
    puffer.train("./hex", {"train.total_timesteps": 300_000})
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    export_command(["latest", "--out=bot.h", "--name=bot", "--simulations=300"])
    duel = """
        int wins(int strong, int weak) {
            int won = 0;
            for (int number = 0; number < 100; number++) {
                Game game = {0};
                play(5, &game, number / 4);
                while (!game.over)
                    play(5, &game, bot_move(&game, game.mover == number % 2 ? strong : weak));
                won += game.mover == number % 2;
            }
            return won;
        }
    """
    shown = re.findall(r"```c\n(.*?)```", page, re.S)[-1]
    game = built("cc", shown + duel, "-O2", f"-I{ROOT / 'csrc/include'}")
    assert game.wins(2, 1) > 60 and game.wins(1, 0) > 60
