"""Records gymnax's MinAtar games into tests/data/minatar, for test_minatar.py.

    pip install gymnax==1.1.0
    python tests/bundled/record_minatar.py [GAME ...]

A file holds whole episodes end to end, with a row for each reset and each step. Beside them are
gymnax's random draws, as the (value, bound) pairs that our envs would take from puf_rng_below.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

DATA = Path(__file__).resolve().parents[1] / "data" / "minatar"
PLANS, PLAN_STEPS = 96, 16


class Player(NamedTuple):
    """Tries random plans on the game itself, and follows the best."""

    greed: float = 1  # the worth of a point; below 0, it only tries to survive
    blunders: float = 0  # the share of random actions
    max_steps: int = 0  # 0: gymnax's limit
    opening: tuple = ()  # its first actions


STAY, UP, DOWN, LEFT, FIRE = 0, 1, 2, 1, 3
# It leaves the cannon room to live until the wave lands.
SHOOT_A_CORNER = (LEFT, LEFT, FIRE, LEFT, LEFT, STAY, STAY, STAY) + (FIRE, *[STAY] * 4) * 3
RANDOM = Player(blunders=1)
PLAYERS = {
    "asterix": [Player(), Player(max_steps=1300), *[Player(blunders=0.3)] * 6, *[RANDOM] * 20],
    "breakout": [*[Player()] * 4, *[Player(blunders=0.1)] * 12, *[RANDOM] * 20],
    "freeway": [
        Player(opening=(UP,) * 2500),
        Player(opening=((UP,) * 20 + (STAY, STAY, DOWN, DOWN, DOWN)) * 40, max_steps=1000),
        *[Player(blunders=1, max_steps=150)] * 4,
    ],
    "space_invaders": [
        Player(),
        Player(max_steps=1800),
        Player(greed=-1),
        Player(greed=-1000, opening=SHOOT_A_CORNER),
        *[Player(greed=-0.01, blunders=0.15)] * 16,
        *[RANDOM] * 10,
    ],
}


def swaps_giving(order):
    """The draws with which a Fisher-Yates shuffle ends in this order."""
    items = list(range(len(order)))
    for place, item in enumerate(order[:-1]):
        other = items.index(item)
        items[place], items[other] = items[other], items[place]
        yield other - place, len(order) - place


def spawn_draws(key):
    side_key, gold_key, lane_key = jax.random.split(key, 3)
    sides = jnp.array([1, 0])
    rightward = jax.random.choice(side_key, sides)
    gold = jax.random.choice(gold_key, sides, p=jnp.array([1 / 3, 2 / 3]))
    order = jax.random.permutation(lane_key, 8).tolist()
    return [*swaps_giving(order), (int(rightward), 2), (0 if gold else 1, 3)]


def traffic_draws(state):
    speeds = np.asarray(state.cars)[:, 3]
    return [draw for speed in speeds for draw in [(abs(speed) - 1, 5), (speed > 0, 2)]]


def reset_draws(game, state):
    if game == "breakout":
        return [(int(state.ball_x) == 9, 2)]
    return traffic_draws(state) if game == "freeway" else []


def step_draws(game, key, before, after, reward):
    if game == "asterix" and int(before.spawn_timer) == 0:
        return spawn_draws(key)
    return traffic_draws(after) if game == "freeway" and reward else []


def planner(env, params):
    def worth(plan, episode_key, state, greed):
        def advance(carry, action):
            state, weight = carry
            key = jax.random.fold_in(episode_key, time + action[1])
            _, state, reward, *_ = env.step_env(key, state, action[0], params)
            lost = env.is_terminated(state, params)
            return (state, 0.95 * weight * ~lost), weight * (greed * reward - 100 * lost)

        time = state.time
        return jax.lax.scan(advance, (state, 1.0), (plan, jnp.arange(PLAN_STEPS)))[1].sum()

    return jax.jit(jax.vmap(worth, in_axes=(0, None, None, None)))


def new_plans(rng, best, actions):
    """Half hold an action for a while, as crossing the board takes. One goes on with the best."""
    plans = rng.integers(actions, size=(PLANS, PLAN_STEPS))
    for step in range(1, PLAN_STEPS):
        held = rng.random(PLANS) < np.linspace(0, 1, PLANS) ** 0.3
        plans[held, step] = plans[held, step - 1]
    plans[-1, :-1] = best[1:]
    return plans


class Recorder:
    def __init__(self, game):
        self.game = game
        self.env, params = gymnax.make(f"{game.title().replace('_', '')}-MinAtar")
        self.limit = params.max_steps_in_episode
        self.params = params.replace(max_steps_in_episode=10**6)  # the recorder keeps the time
        self.step = jax.jit(lambda *given: self.env.step_env(*given, self.params))
        self.worth = planner(self.env, self.params)

    def episode(self, seed, player):
        """Gives its rows of (obs, action, reward, terminated), and its draws."""
        rng, actions = np.random.default_rng(seed), self.env.num_actions
        reset_key, episode_key = jax.random.split(jax.random.key(seed))
        obs, state = self.env.reset_env(reset_key, self.params)
        rows, draws = [(obs, 0, 0, False)], reset_draws(self.game, state)
        best = np.zeros(PLAN_STEPS, int)
        for time in range(player.max_steps or self.limit):
            action = int(rng.integers(actions))
            if time < len(player.opening):
                action = player.opening[time]
            elif rng.random() >= player.blunders:
                plans = new_plans(rng, best, actions)
                worths = np.asarray(self.worth(plans, episode_key, state, float(player.greed)))
                best = plans[worths.argmax()]
                action = int(best[0])
            key, before = jax.random.fold_in(episode_key, time), state
            obs, state, reward, *_ = self.step(key, before, action)
            terminated = bool(self.env.is_terminated(state, self.params))
            rows.append((obs, action, float(reward), terminated))
            draws += step_draws(self.game, key, before, state, reward)
            if terminated:
                break
        return rows, draws


def record(game):
    recorder = Recorder(game)
    episodes = [recorder.episode(*each) for each in enumerate(PLAYERS[game])]
    obs, actions, rewards, terminated = zip(*(r for rows, _ in episodes for r in rows), strict=True)
    np.savez_compressed(
        DATA / f"{game}.npz",
        obs=np.packbits(np.array(obs, bool).reshape(len(obs), -1), axis=1),
        actions=np.uint8(actions),
        rewards=np.uint8(rewards),
        terminated=np.array(terminated),
        draws=np.uint8([draw for _, draws in episodes for draw in draws]).reshape(-1, 2),
        row_counts=[len(rows) for rows, _ in episodes],
        draw_counts=[len(draws) for _, draws in episodes],
    )
    print(game, [(len(rows) - 1, int(sum(row[2] for row in rows))) for rows, _ in episodes])


if __name__ == "__main__":
    for name in sys.argv[1:] or PLAYERS:
        record(name)
