"""SAC in goal envs, whose steps are stored again with other goals."""

import copy
import random
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from pettingzoo import ParallelEnv
from safetensors.numpy import load_file
from support import checkpoints_of, trained

import puffer
from puffer.store.state import read_state

SAC = {"train.algorithm": "sac"}
TINY = SAC | {"policy.hidden_size": 16, "sac.batch_size": 16, "sac.updates_per_step": 0.01}
TINY |= {"train.total_timesteps": 800, "vec.total_agents": 4, "vec.num_threads": 1}
QUICK = SAC | {
    "policy.hidden_size": 32,
    "sac.batch_size": 64,
    "vec.num_threads": 1,
    "train.total_timesteps": 2000,
}


class Needle(gymnasium.Env):
    """It pays only within a small ball around its goal."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-1, 1, (3,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (3,))

    def seen(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.12)

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.goal), self.steps = self.np_random.uniform(-1, 1, (2, 3)).astype("f"), 0
        return self.seen(), {}

    def step(self, action):
        self.at, self.steps = (self.at + 0.2 * action).clip(-1, 1), self.steps + 1
        goals = self.at, self.goal, {}
        return (
            self.seen(),
            self.compute_reward(*goals),
            self.compute_terminated(*goals),
            self.steps >= 20,
            {},
        )


@pytest.mark.slow
def test_hindsight_reaches_goals_that_chance_does_not():
    settings = QUICK | {"train.total_timesteps": 5000, "train.learning_rate": 0.003}
    scores = [
        puffer.evaluate(puffer.train(Needle, settings | own)["run_dir"], episodes=32)["score"]
        for own in ({}, {"sac.hindsight": 0})
    ]
    assert scores[0] > -15 and scores[1] < -18


class Flips(gymnasium.Env):
    """Match some bits, one flip at a time. The last flip may not be undone at once."""

    observation_space = spaces.Dict(
        {key: spaces.MultiBinary(11) for key in ("achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(11)

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all() - 1.0

    def seen(self, last=-1):
        obs = {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
        return obs, {"action_mask": np.arange(11) != last}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.steps = self.np_random.integers(2, size=(2, 11), dtype="i1"), 0
        return self.seen()

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())

    def step(self, action):
        self.bits[action] ^= 1
        self.steps, (obs, info) = self.steps + 1, self.seen(action)
        reward = self.compute_reward(self.bits, self.goal, {})
        return obs, reward, bool(reward == 0), self.steps == 11, info


@pytest.mark.slow
def test_so_it_does_with_masked_choices_and_drops_none_of_them():
    """Perfect play scores -4.5. Never making one of the 22 flips would score under -6."""
    settings = SAC | {"train.total_timesteps": 10_000, "vec.num_threads": 1}
    runs = (puffer.train(Flips, settings | x)["run_dir"] for x in ({}, {"sac.hindsight": 0}))
    scores = [puffer.evaluate(each, episodes=256, greedy=True)["score"] for each in runs]
    assert scores[0] > -5 and scores[1] < -10


CHOICES = {
    "form": ["float32", "float64", "dict", "tuple"],
    "pay": ["cost", "prize", "distance"],
    "at_goal": ["stays", "ends", "says it ends", "replaces"],
    "bonus": [0, 0, 3],  # which `step` adds
    "effort": [None, "info", "attribute", "step"],  # where its cost is taken from
    "crashes": [False, True],
    "shows_offset": [False, False, True],
    "wrapper": [None, "scales", "squashes", "scales in step", "scales goals"],
    "host": ["single", "workers", "async", "agents", "batched", *AutoresetMode],
    "encoder": ["auto", "linear"],
    "is_scheduled": [False, True],
}
PLAIN = {key: each[0] for key, each in CHOICES.items()}
PLANE = spaces.Box(-9, 9, (2,))


class Drawn(gymnasium.Env):
    """A point has 8 steps to near its goal. It writes into the arrays that it has given."""

    action_space = spaces.Box(0, 4, (2,))
    radius = 0.4

    def __init__(self, kind):
        self.kind, dtype = kind, "float64" if kind["form"] == "float64" else "float32"
        self.at, self.goal = np.zeros((2, 2), dtype)
        goal = self.formed(spaces.Box(-9, 9, (2,), dtype), spaces.Dict, spaces.Tuple)
        self.observation_space = spaces.Dict(
            {"achieved_goal": goal, "desired_goal": goal, "rest": spaces.Box(-9, 9, (3,))}
        )

    def formed(self, place, as_dict=dict, as_tuple=tuple):
        form = self.kind["form"]
        return (
            as_dict({"at": place})
            if form == "dict"
            else as_tuple([place])
            if form == "tuple"
            else place
        )

    def distance(self, *goals):
        key = {"dict": "at", "tuple": 0}.get(self.kind["form"], ...)
        achieved, desired = (each[key] for each in goals)
        assert achieved.dtype == desired.dtype == self.at.dtype
        return np.linalg.norm(achieved - desired)

    def seen(self):
        rest = np.append(self.kind["shows_offset"] * self.goal - self.at, self.radius).astype("f")
        goals = {"achieved_goal": self.formed(self.at), "desired_goal": self.formed(self.goal)}
        is_kept = self.kind["host"] == AutoresetMode.SAME_STEP  # by Gymnasium, over a reset
        return (copy.deepcopy(goals) if is_kept else goals) | {"rest": rest}

    def compute_reward(self, achieved, desired, info):
        distance = self.distance(achieved, desired)
        pay = {"cost": -1.0 * (distance > self.radius), "prize": 1.0 * (distance <= self.radius)}
        effort = {"info": info["effort"], "attribute": getattr(self, "effort", None)}
        return pay.get(self.kind["pay"], -distance) - effort.get(self.kind["effort"], 0)

    def compute_terminated(self, achieved, desired, info):
        if self.kind["at_goal"] != "says it ends":
            raise NotImplementedError
        return self.distance(achieved, desired) <= self.radius

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at[:], self.goal[:]), self.steps = self.np_random.uniform(-1, 1, (2, 2)), 0
        return self.seen(), {}

    def step(self, action):
        kind, self.steps = self.kind, self.steps + 1
        self.at += 0.2 * (action - 2)
        self.effort = 0.02 * float(action[0])
        info, goals = {"effort": self.effort}, (self.formed(self.at), self.formed(self.goal))
        is_there, crashes = (
            self.distance(*goals) <= self.radius,
            kind["crashes"] and action[1] > 3.8,
        )
        reward = self.compute_reward(*goals, info) + kind["bonus"] * is_there - 2 * crashes
        reward -= self.effort * (kind["effort"] == "step")
        if is_there and kind["at_goal"] == "replaces":
            self.goal[:] = self.np_random.uniform(-1, 1, 2)
        ends = crashes or (is_there and "ends" in kind["at_goal"])
        return self.seen(), reward, bool(ends), self.steps >= 8, info


class InStep(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, 0.1 * reward, *rest


def wrapped(kind):
    env, name = Drawn(kind), kind["wrapper"]
    if name == "scales goals":
        space = spaces.Dict(
            achieved_goal=PLANE, desired_goal=PLANE, rest=env.observation_space["rest"]
        )

        def shown(obs):
            flat = {k: spaces.flatten(env.observation_space[k], x) for k, x in obs.items()}
            return {k: (x if k == "rest" else 2 * x).astype("f") for k, x in flat.items()}

        return gymnasium.wrappers.TransformObservation(env, shown, space)
    change = {"scales": lambda reward: 0.01 * reward - 1, "squashes": np.tanh}.get(name)
    if change:
        return gymnasium.wrappers.TransformReward(env, change)
    return InStep(env) if name else env


class Pair(ParallelEnv):
    """Two agents, each in an env of its own."""

    possible_agents = ("a_0", "a_1")

    def __init__(self, kind):
        self.own = {agent: Drawn(kind) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return Drawn.action_space

    def compute_reward(self, *given):
        return self.own["a_0"].compute_reward(*given)

    def reset(self, seed=None, options=None):
        self.agents = list(self.own)
        seeds = [None, None] if seed is None else [seed, seed + 1]
        return {a: self.own[a].reset(seed=x)[0] for a, x in zip(self.own, seeds, strict=True)}, {}

    def step(self, actions):
        steps = {agent: self.own[agent].step(each) for agent, each in actions.items()}
        self.agents = [agent for agent, step in steps.items() if not any(step[2:4])]
        return [{agent: step[i] for agent, step in steps.items()} for i in range(5)]


class Batched(SyncVectorEnv):
    def compute_reward(self, achieved, desired, info):
        pairs = (
            gymnasium.vector.utils.iterate(self.observation_space["desired_goal"], x)
            for x in (achieved, desired)
        )
        each = zip(self.envs, *pairs, info["effort"], strict=True)
        return np.array([env.compute_reward(*goals, {"effort": x}) for env, *goals, x in each])


def hosted(kind):
    host, one = kind["host"], partial(wrapped, kind)
    if host in ("single", "workers", "agents"):
        return partial(Pair, kind) if host == "agents" else one
    vector = {"async": AsyncVectorEnv, "batched": Batched}.get(host)
    vector = vector or partial(SyncVectorEnv, autoreset_mode=host)
    wrap = (lambda envs: envs) if kind["is_scheduled"] else gymnasium.vector.VectorWrapper
    return lambda num_envs: wrap(vector([one] * num_envs))


def draw(seed):
    """Leaves out what no real step can show exactly, and what a host has no way to do."""
    rng = random.Random(seed)
    kind = {key: rng.choice(each) for key, each in CHOICES.items()}
    kind["host"] = CHOICES["host"][seed % len(CHOICES["host"])]
    is_hidden, is_learned = (
        kind["host"] in ("async", "agents", "batched"),
        kind["pay"] == "distance",
    )
    if kind["bonus"]:
        kind |= {"effort": None, "crashes": False}
    if is_hidden:
        kind["effort"] = kind["effort"] and "info"
    if (is_hidden and kind["host"] != "async") or (is_hidden and kind["wrapper"] != "scales"):
        kind["wrapper"] = None
    if kind["bonus"] and kind["wrapper"] == "squashes":
        kind["wrapper"] = "scales"
    kind["is_scheduled"] &= not is_hidden and not is_learned
    return kind


def records_of(run):
    with checkpoints_of(run)[-1].open("rb") as file:
        replay = read_state(file)["learner"]["replay"]
    pieces = [load_file(each)["records"] for each in sorted(Path(run, "replay").iterdir())]
    first, end = map(int, max(Path(run, "replay").iterdir()).stem.split("-"))
    rows = np.concatenate(pieces).reshape(-1, len(pieces[-1]) // (end - first))
    return rows[replay["needed"][-1] - replay["end"] :].view("f")


def buffer_of(run):
    """The achieved and desired goals and the rest, before and after; actions, rewards, goes_on."""
    rows = records_of(run)
    return rows[:, :7], rows[:, 9:16], 2 + 2 * rows[:, 7:9], *rows.T[18:]


def check_buffer(run, kind):
    """Puts an env in each stored state, and has it take the stored action. Gives their number."""
    outer = wrapped(kind)
    outer.reset(seed=0)
    env, zoom = outer.unwrapped, 2 if kind["wrapper"] == "scales goals" else 1
    stored, reached = list(zip(*buffer_of(run), strict=True)), 0
    for seen, following, action, reward, goes_on in stored:
        env.at[:], env.goal[:], env.radius = seen[:2] / zoom, seen[2:4] / zoom, following[6]
        assert abs(env.seen()["rest"][:2] - seen[4:6]).max() < 1e-4
        _, paid, has_ended, *_ = outer.step(action)
        assert (reward, goes_on) == (pytest.approx(paid, abs=1e-4), not has_ended)
        is_there = np.linalg.norm(env.at - seen[2:4] / zoom) <= env.radius
        reached += is_there
        if goes_on:
            assert (following[2:4] != seen[2:4]).any() == (
                is_there and kind["at_goal"] == "replaces"
            )
            env.goal[:] = following[2:4] / zoom
            assert (
                abs(np.r_[zoom * env.at, env.seen()["rest"][:2]] - following[[0, 1, 4, 5]]).max()
                < 1e-4
            )
    return len(stored), reached


def settings_for(kind):
    settings = TINY | {"policy.encoder": kind["encoder"]}
    settings |= {"schedule.env.radius": "0.5..0.3"} if kind["is_scheduled"] else {}
    workers = {"env.vectorizer": "workers", "vec.num_threads": 2}
    return settings | (workers if kind["host"] == "workers" else {})


SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 32))]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_copy_is_what_the_env_gives_for_that_goal(seed, caplog):
    kind = draw(seed)
    print(kind)  # shown if it fails
    stored, reached = check_buffer(puffer.train(hosted(kind), settings_for(kind))["run_dir"], kind)
    assert "without hindsight" not in caplog.text
    assert stored > 2400 and reached > 800


class Odd(Drawn):
    """Each fault leaves no way to know what another goal would have given."""

    def __init__(self, fault):
        super().__init__(PLAIN)
        self.fault, self.held, self.best = fault, 0, 0

    def seen(self):
        obs, offset = super().seen(), self.goal - self.at
        if self.fault == "shows a bearing":
            obs["rest"][:2] = offset / np.linalg.norm(offset)
        return obs

    def compute_reward(self, achieved, desired, info):
        if self.fault == "takes no other goal":
            assert desired is self.goal
        if self.fault == "remembers":
            before, self.best = self.best, self.distance(achieved, desired)
            return before - self.best
        goals = {
            "reads its own goal": (achieved, self.goal),
            "reads its own place": (self.at, desired),
        }
        return super().compute_reward(*goals.get(self.fault, (achieved, desired)), info)

    def step(self, action):
        if self.held and self.steps and self.fault == "replaces late":
            self.goal[:] = self.np_random.uniform(-1, 1, 2)
        was = self.distance(self.at, self.goal)
        obs, reward, ends, is_cut, info = super().step(action)
        distance, self.held = self.distance(self.at, self.goal), (self.held + 1) * (reward == 0)
        self.goal += 0.01 * (self.fault == "drifts")
        reward += (was - distance) * (self.fault == "pays for progress")
        ends = {"must be held": self.held >= 2, "ends far away": distance > 2}.get(self.fault, ends)
        return obs, reward, ends, is_cut, info


class Mute(gymnasium.Env):
    observation_space, action_space = Needle.observation_space, Needle.action_space
    seen, step = Needle.seen, lambda self, action: (self.seen(), action[0], True, False, {})

    def reset(self, *, seed=None, options=None):
        self.at = self.goal = np.zeros(3, "f")
        return self.seen(), {}


class Twice(gymnasium.Wrapper):
    def step(self, action):
        return [self.env.step(action) for _ in range(2)][-1]


UNFIT = {
    "shows a bearing": "rest of its observation depends",
    "takes no other goal": "raised AssertionError",
    "remembers": "compute_reward",
    "reads its own goal": "compute_reward ignores it",
    "reads its own place": "compute_reward",
    "replaces late": "not in the step that reaches it",
    "drifts": "changes at each step",
    "pays for progress": "is not in compute_reward",
    "must be held": "needs compute_terminated",
    "ends far away": "needs compute_terminated",
}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        *(pytest.param(partial(Odd, fault), why, id=fault) for fault, why in UNFIT.items()),
        (Mute, "no compute_reward"),
        (lambda: Twice(Drawn(PLAIN)), "one by one"),
        (lambda: gymnasium.wrappers.FrameStackObservation(Needle(), 2), "changes the goals"),
        (lambda: gymnasium.wrappers.NormalizeReward(Drawn(PLAIN)), "do not follow"),
    ],
)
def test_where_copies_cannot_be_right_it_says_why_and_keeps_none(make, reason, caplog):
    run = puffer.train(make, TINY | {"train.total_timesteps": 1600})
    (notice,) = (x for x in caplog.messages if "without hindsight" in x)
    assert reason in notice and len(records_of(run["run_dir"])) == run["agent_steps"]


def test_asking_leaves_the_env_as_it_was():
    """Nothing is learned before the last rollout, so both runs play alike."""
    settings = TINY | {"train.total_timesteps": 128, "sac.learning_starts": 127}
    runs = (
        puffer.train(partial(Odd, "remembers"), settings | {"sac.hindsight": n}) for n in (4, 0)
    )
    asked, left = ({x.tobytes() for x in records_of(run["run_dir"])} for run in runs)
    assert len(left) == 128 and left <= asked


def test_an_env_that_a_schedule_makes_again_is_asked_as_it_now_is():
    def make(width=1.0):
        env = Drawn(PLAIN)
        env.radius = width / 2
        return env

    settings = TINY | {"schedule.env.width": "1.0..0.4", "collector.mode": "window"}
    run = puffer.train(make, settings)["run_dir"]
    assert check_buffer(run, PLAIN)[0] > 2400 and np.ptp(buffer_of(run)[1][:, 6]) > 0.2


def test_copies_that_a_late_success_shows_to_be_wrong_are_dropped_also_after_a_resume():
    """Until the goal grows, no real step shows that reaching it ends the episode."""
    kind = PLAIN | {"pay": "prize", "at_goal": "ends", "wrapper": "scales in step"}
    settings = TINY | {"schedule.env.radius": "1e-3..1e-3"}
    run = puffer.train(partial(wrapped, kind), settings)["run_dir"]
    assert buffer_of(run)[3].max() == 1
    more = {"schedule.env.radius": "0.4..0.4", "train.total_timesteps": 1600}
    puffer.train(partial(wrapped, kind), more, resume=run)
    assert check_buffer(run, kind)[1] > 800


def test_a_large_vector_env_gives_copies_to_the_end():
    kind = PLAIN | {"host": AutoresetMode.NEXT_STEP}
    settings = TINY | {"vec.total_agents": 16, "train.horizon": 2, "vec.num_buffers": 1}
    assert check_buffer(puffer.train(hosted(kind), settings)["run_dir"], kind)[0] > 3000


def test_workers_make_the_same_copies():
    make, workers = partial(Drawn, PLAIN), {"env.vectorizer": "workers", "vec.num_threads": 2}
    assert trained(make, TINY | {"env.vectorizer": "sync"}) == trained(make, TINY | workers)


class Throw(Needle):
    """The action is where the point lands."""

    def step(self, action):
        self.at = action
        return self.seen(), self.compute_reward(action, self.goal, {}), True, False, {}


@pytest.mark.slow
def test_a_goal_that_is_narrower_than_the_entropy_target_stays_solved():
    run = puffer.train(Throw, SAC | {"train.total_timesteps": 3000, "sac.batch_size": 128})
    assert puffer.evaluate(run["run_dir"], episodes=100, greedy=True)["score"] > -0.2
