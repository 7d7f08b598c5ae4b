"""Envs written in Python: every interface, in this process and in workers."""

import gc
import json
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from PIL import Image
from support import (
    SMALL,
    cli,
    collected,
    flags,
    in_shell,
    python,
    reference,
    run,
    trained,
    weights_of,
)

import puffer


class Counter(gymnasium.Env):
    """Shows its step and a draw. Five steps pay 2 each, and end in a truncation."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(4)
    alive = most = 0

    def __init__(self, masks=False, draws="own", seconds=0):
        self.masks, self.draws, self.seconds = masks, draws, seconds
        Counter.alive += 1
        Counter.most = max(Counter.most, Counter.alive)

    def close(self):
        Counter.alive -= 1

    def seen(self):
        draw = (np.random if self.draws == "global" else self.np_random).random()
        info = {"action_mask": np.int8(np.arange(4) == self.steps % 4)} if self.masks else {}
        return np.float32([self.steps, draw]), info

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.seen()

    def step(self, action):
        assert not self.masks or action == self.steps % 4
        time.sleep(self.seconds) if self.seconds else None
        self.steps += 1
        obs, info = self.seen()
        return obs, 2.0, False, self.steps == 5, info


gymnasium.register("Counter-v0", Counter)
THE_ONLY_ONE = Counter()


def vector_of(mode, make=Counter, size=20):
    def make_envs():
        envs = SyncVectorEnv([make] * size, autoreset_mode=mode or AutoresetMode.SAME_STEP)
        if not mode:
            envs.metadata = {}
        return envs

    return make_envs


MODES = [*AutoresetMode, None]


@pytest.mark.parametrize("make", [Counter, *map(vector_of, MODES)])
def test_a_truncation_keeps_its_final_observation_in_any_autoreset_mode(build_trainer, make):
    rollout = collected(build_trainer(reference(make), SMALL))
    active, steps = rollout.active[0, :, 0], rollout.obs[0, :, 0, 0]
    assert steps[active][:7].tolist() == [0, 1, 2, 3, 4, 0, 1]
    assert rollout.truncated[0, :, 0].nonzero()[0].tolist() == [4]
    assert rollout.final_obs[0, 4, 0, 0] == 5
    assert (rollout.logs[0, 1:4] / rollout.logs[0, 0]).tolist() == [10, 5, 10]


def scored():
    return wrappers.ClipReward(wrappers.RecordEpisodeStatistics(Counter(masks=True)), 0, 1)


@pytest.mark.parametrize("make", [scored, *(vector_of(mode, scored) for mode in MODES)])
def test_masks_and_scores_come_from_info(make):
    summary = puffer.train(make, SMALL)
    assert (summary["env/score"], summary["env/episode_return"]) == (10, 5)
    assert puffer.evaluate(episodes=20)["score"] == 10


class Lives(gymnasium.Wrapper):
    """Ends an episode at every step, and resets only when the game is over."""

    over = True

    def step(self, action):
        self.obs, reward, _, self.over, info = self.env.step(action)
        return self.obs, reward, True, False, info

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed) if self.over or seed is not None else (self.obs, {})


def test_a_score_is_a_whole_games():
    summary = puffer.train(lambda: Lives(wrappers.RecordEpisodeStatistics(Counter())), SMALL)
    assert (summary["env/score"], summary["env/episode_length"]) == (10, 5)


class Arcade(Counter):
    """A game is three lives of five steps, which only its info says."""

    def reset(self, seed=None, options=None):
        self.lives = 3 if seed is not None or not self.lives else self.lives
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, _, is_lost, _ = super().step(action)
        self.lives -= is_lost
        return obs, reward, is_lost, False, {} if self.lives else {"episode": {"r": 99.0}}


def listed_arcades():
    return wrappers.vector.DictInfoToList(vector_of(AutoresetMode.SAME_STEP, Arcade)())


@pytest.mark.parametrize(
    ("make", "vectorizer"),
    [
        (Arcade, "sync"),
        (Arcade, "workers"),
        (vector_of(AutoresetMode.NEXT_STEP, Arcade), "auto"),
        (listed_arcades, "auto"),
    ],
)
def test_an_evaluation_scores_whole_games_that_only_the_info_marks(make, vectorizer):
    settings = {"env.vectorizer": vectorizer, "vec.num_threads": 2}
    run = puffer.train(make, SMALL | settings | {"train.total_timesteps": 1})["run_dir"]
    for player, episodes in (run, 20), (run, 60), ("random", 20):
        found = puffer.evaluate(player, settings, env=make, episodes=episodes)
        assert found["scores"] == [99] * episodes
        assert (found["episode_return"], found["episode_length"]) == (30, 15)


def test_a_run_forgets_the_lives_that_it_took_for_games():
    summary = puffer.train(Arcade, SMALL | {"env.vectorizer": "sync", "train.total_timesteps": 512})
    assert (summary["env/score"], summary["episodes"]) == (99, 32)


class Cat(Arcade):
    """It has more lives than an evaluation would wait for unless told."""

    def reset(self, seed=None, options=None):
        self.lives = 12 if seed is not None or not self.lives else self.lives
        return Counter.reset(self, seed=seed)


def test_a_run_tells_its_evaluation_whether_to_wait_for_a_score():
    class Mortal(Counter):
        def step(self, action):
            steps.append(action)
            return self.seen()[0], 1.0, True, False, {}

    steps, settings = [], SMALL | {"env.vectorizer": "sync"}
    assert puffer.evaluate(puffer.train(Cat, settings)["run_dir"], episodes=2)["score"] == 99
    run = puffer.train(Mortal, settings)["run_dir"]
    steps.clear()
    assert puffer.evaluate(run, episodes=2)["score"] == 1 and len(steps) == 2


def test_a_vector_env_is_made_once_and_sets_the_number_of_agents():
    made = []

    def make():
        made.append(vector_of(AutoresetMode.SAME_STEP, size=3)())
        return made[-1]

    assert puffer.train(make, SMALL | {"train.total_timesteps": 1})["agent_steps"] == 3 * 8
    assert len(made) == 1 and made[0].closed
    sized = lambda num_envs: vector_of(None, size=num_envs)()  # noqa: E731
    settings = SMALL | {"train.total_timesteps": 1, "vec.num_buffers": 2}
    assert puffer.train(sized, settings)["agent_steps"] == 32 * 8


class Sparse(Counter):
    """Most of what it shows is 0, and some rows are dense enough to tip a tile of a few."""

    observation_space = spaces.Box(0, 1, (64,))

    def seen(self):
        density = 0.9 if self.np_random.random() < 0.1 else 0.1
        obs = np.float32(self.np_random.random(64) * (self.np_random.random(64) < density))
        return obs, {"expert_action": int(obs[:4].argmax())}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("gym:CartPole-v1", {"policy.network": "lstm", "env.max_steps": 12}),
        ("gym:Pendulum-v1", {"collector.mode": "fixed_lag", "env.max_steps": 12}),
        (lambda: Sparse(), {"policy.critic": "separate", "train.imitate": "expert"}),
        (lambda: Lives(wrappers.RecordEpisodeStatistics(Counter(masks=False))), {}),
        ("pettingzoo:pettingzoo.classic.tictactoe_v3", {"policy.network": "mingru"}),
    ],
)
def test_where_the_envs_and_the_policy_run_changes_nothing(env, settings):
    def outcome(*way):
        keys = ("env.vectorizer", "vec.num_threads", "vec.num_buffers", "train.collector")
        summary = puffer.train(env, SMALL | settings | dict(zip(keys, way, strict=True)))
        return weights_of(summary["run_dir"]), summary["episodes"], round(summary["env/score"], 6)

    expected = outcome("sync", 1, 1, "auto")
    for way in ("workers", 3, 1, "auto"), ("workers", 2, 2, "stepped"), ("workers", 5, 2, "auto"):
        assert outcome(*way) == expected


def test_a_worker_whose_horizon_outlasts_the_timeout_has_not_stalled():
    settings = {"env.vectorizer": "async", "env.seconds": 0.05, "stall_timeout": 1}
    settings |= {"vec.total_agents": 2, "train.horizon": 30, "train.total_timesteps": 1}
    assert puffer.train("gym:Counter-v0", settings)["agent_steps"] == 60


def test_only_slow_envs_get_workers(build_trainer):
    settings = SMALL | {"vec.num_threads": 2}

    def busy():
        return wrappers.TransformReward(Counter(), lambda reward: reward + 0 * sum(range(50_000)))

    assert build_trainer(reference(busy), settings).envs.workers == 2
    assert build_trainer("gym:CartPole-v1", settings).envs.workers == 0


@pytest.mark.parametrize("vectorizer", ["sync", "workers"])
def test_draws_from_numpys_global_stream_are_distinct_and_seeded(build_trainer, vectorizer):
    def draws(seed):
        settings = {"env.draws": "global", "env.vectorizer": vectorizer, "seed": seed}
        trainer = build_trainer("gym:Counter-v0", SMALL | settings | {"vec.num_threads": 4})
        return collected(trainer).obs[:, 1, :, 1].ravel().tolist()

    assert draws(0) == draws(0) != draws(1) and len(set(draws(0))) == 32


def test_evaluation_makes_no_more_envs_than_the_run_had():
    puffer.train("gym:Counter-v0", SMALL | {"vec.total_agents": 2, "env.vectorizer": "sync"})
    Counter.alive = Counter.most = 0
    assert puffer.evaluate()["episodes"] == 256 and (Counter.most, Counter.alive) == (2, 0)


def test_an_error_while_building_the_trainer_closes_the_envs():
    Counter.alive = 0
    with pytest.raises(ValueError, match="needs a picture"):
        puffer.train("gym:Counter-v0", {"policy.encoder": "conv", "env.vectorizer": "sync"})
    assert Counter.alive == 0


def test_wrappers_take_arguments_and_survive_being_saved(build_trainer):
    text = (
        "gymnasium.wrappers:FrameStackObservation(3), gymnasium.wrappers:ClipReward(max_reward=1)"
    )
    assert build_trainer("gym:Counter-v0", {"env.wrappers": text}).envs.spaces.obs_shape == (3, 2)
    for given in (text, [lambda env: wrappers.ClipReward(env, 0, 1)]):
        puffer.train("gym:Counter-v0", SMALL | {"env.wrappers": given})
        assert (
            puffer.evaluate(episodes=4)["score"] == puffer.train(resume="latest")["env/score"] == 5
        )


@pytest.mark.parametrize(
    "text", ["ClipAction", "a:b(", "gymnasium.wrappers:ClipReward(open('made', 'w'))", "a:b}|{c:d"]
)
def test_a_list_of_wrappers_is_never_run_as_code(text):
    with pytest.raises(ValueError, match=r"env\.wrappers must read like"):
        puffer.train("gym:Counter-v0", {"env.wrappers": text})
    assert not Path("made").exists()


def test_text_and_a_normalizing_wrapper_each_get_one_notice(caplog):
    def make():
        env = wrappers.NormalizeObservation(Counter())
        space = spaces.Dict(seen=env.observation_space, mission=spaces.Text(9))
        return wrappers.TransformObservation(env, lambda obs: {"seen": obs, "mission": "go"}, space)

    assert puffer.train(make, SMALL)["env/score"] == 10
    text, normalizing = caplog.messages
    assert "does not see mission" in text and "train.normalize_obs" in normalizing


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Counter(), "give one that makes it"),
        (lambda: 3, "is no env"),
        (lambda: THE_ONLY_ONE, "new env"),
    ],
)
def test_a_function_that_makes_no_env_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        puffer.train(make, SMALL | {"env.vectorizer": "sync"})


class Relay(pettingzoo.ParallelEnv):
    """`first` plays three steps. `second` joins after one, sees more, and plays to the end."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1 + (agent == "second"),))

    def action_space(self, agent):
        return spaces.Discrete(3 + (agent == "second"))

    def seen(self, agents):
        obs = {a: np.full(self.observation_space(a).shape, self.steps, np.float32) for a in agents}
        return obs, {a: {"action_mask": np.arange(self.action_space(a).n) > 1} for a in agents}

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["first"]
        return self.seen(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(1 < action < self.action_space(a).n for a, action in actions.items())
        self.steps += 1
        present = [*actions, *["second"] * (self.steps == 1)]
        terminated = {a: a == "first" and self.steps == 3 for a in present}
        truncated = dict.fromkeys(present, self.steps == 6)
        self.agents = [a for a in present if not (terminated[a] or truncated[a])]
        obs, infos = self.seen(present)
        return obs, dict.fromkeys(actions, 1), terminated, truncated, infos


def test_agents_come_and_go_with_spaces_and_masks_of_their_own(build_trainer):
    first, second = collected(build_trainer(reference(Relay), SMALL)).teams
    assert [x.active[0, :7, 0].sum() for x in (first, second)] == [4, 5] and second.obs[
        0, 2, 0
    ].tolist() == [2, 2]
    rollout = collected(build_trainer(reference(Relay), SMALL | {"policy.sharing": "all"}))
    assert rollout.active[0, :7, :2].T.tolist() == [[1, 1, 1, 0, 0, 0, 1], [0, 1, 1, 1, 1, 1, 0]]
    assert rollout.obs[0, 2, :2].tolist() == [[2, 0, 1, 0], [2, 2, 0, 1]]
    assert rollout.terminated[0, 2, 0] and rollout.truncated[0, 5, 1]
    assert rollout.final_obs[0, 5, 1].tolist() == [6, 6, 0, 1]
    puffer.train(Relay, SMALL | {"env.vectorizer": "workers"})
    means = dict.fromkeys(("episode_return", "episode_length", "score"), 4)
    spread = {"score_std": 1, "scores": [3] * 4 + [5] * 4}
    teams = {f"{team}/{key}": x for team, x in (("first", 3), ("second", 5)) for key in means}
    result = puffer.evaluate(episodes=8)
    assert len(result.pop("records")) == 8 and result == {"episodes": 8} | means | spread | teams


def test_pettingzoo_takes_a_module():
    Path("flock.py").write_text(
        "from puffer.adapters.pettingzoo import parallel_env as ours\n"
        "def parallel_env(snakes): return ours('snake', num_snakes=snakes, max_steps=8)"
    )
    result = cli("train", "pettingzoo:flock", "--env.snakes=2", *flags(SMALL), "--run-dir=run")
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(cli("eval", "run", "--json").stdout)["episode_length"] == 8
    assert "cannot import json:env" in cli("train", "pettingzoo:json").stderr
    assert "cannot import nowhere: ModuleNotFound" in cli("train", "pettingzoo:nowhere").stderr


@pytest.mark.slow
def test_envpool_is_seeded_and_learns():
    pytest.importorskip("envpool")
    first, again, other = (
        trained("envpool:CartPole-v1", SMALL | {"seed": seed}) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert (
        puffer.train("envpool:CartPole-v1", {"train.stop_score": 150})["stop_reason"]
        == "stop_score"
    )


def test_a_run_never_imports_torch():
    python("""
        import sys, puffer
        puffer.train("gym:CartPole-v1", {"train.total_timesteps": 1, "policy.network": "lstm"})
        puffer.evaluate(episodes=2)
        assert "torch" not in sys.modules
    """)


FAULTY = """
import ctypes, gymnasium, os, time, numpy as np
class Faulty(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    def __init__(self, fault="", render_mode=None): self.fault, self.steps = fault, 0
    def reset(self, seed=None, options=None): return 0, {}
    def render(self): return np.full((6, 8, 3), self.steps * 40, np.uint8)
    def step(self, action):
        self.steps += 1
        if self.steps == 20: misbehave(self.fault)
        return 0, 0, self.steps % 3 == 0, False, {}
def misbehave(fault):
    if fault == "raise": raise KeyError("lost")
    if fault == "hang": time.sleep(600)
    if fault == "crash": ctypes.string_at(1)
    if fault == "exit": os._exit(7)
gymnasium.register("Faulty-v0", Faulty, disable_env_checker=True)
"""
SCRIPT = Path(sys.executable).with_name("puffer")  # unlike python -m, it has no cwd on its path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vectorizer", "fault", "said"),
    [
        *((each, "raise", "raised KeyError('lost') (env 0)") for each in ("sync", "workers")),
        *((each, "hang", "stalled") for each in ("sync", "workers")),
        ("sync", "crash", "SIGSEGV"),
        ("workers", "crash", "ended its worker with SIGSEGV"),
        ("workers", "exit", "ended its worker with status 7"),
    ],
)
def test_an_env_that_fails_is_named_with_its_traceback(vectorizer, fault, said):
    Path("faulty.py").write_text(FAULTY)
    settings = {"env.fault": fault, "env.vectorizer": vectorizer, "stall_timeout": 3}
    result = run([SCRIPT, "train", "gym:faulty:Faulty-v0", *flags(SMALL | settings)])
    assert result.returncode == 1 and said in result.stderr
    assert "env gym" in result.stderr and ("in misbehave" in result.stderr or fault == "exit")


def test_a_gif_has_the_envs_own_pictures():
    Path("faulty.py").write_text(FAULTY)
    assert cli("train", "gym:faulty:Faulty-v0", *flags(SMALL)).returncode == 0
    assert cli("eval", "--gif=play.gif", "--frames=4").returncode == 0
    with Image.open("play.gif") as gif:
        gif.seek(3)
        assert (gif.size, gif.info["duration"]) == ((8, 6), 200)
        assert gif.convert("RGB").getpixel((0, 0)) == (120, 120, 120)


def test_a_worker_that_is_killed_is_named(build_trainer):
    trainer = build_trainer("gym:Counter-v0", SMALL | {"env.vectorizer": "workers"})
    os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
    with pytest.raises(RuntimeError, match="ended its worker with SIGKILL"):
        collected(trainer)


class Late(Counter):
    """Its reset gives no mask. Each later step allows two choices, and the episode pays for any."""

    def step(self, action):
        assert not self.steps or action % 2 == self.steps % 2, "forbidden"
        mask = np.int8(np.arange(4) % 2 == (self.steps + 1) % 2)
        return *super().step(action)[:4], {"action_mask": mask}


@pytest.mark.parametrize("make", [Late, vector_of(AutoresetMode.NEXT_STEP, Late)])
def test_a_mask_that_no_reset_gives_is_obeyed(make):
    assert puffer.train(make, SMALL | {"env.vectorizer": "sync"})["env/score"] == 10
    with pytest.raises(RuntimeError, match="forbidden"):
        puffer.train(make, SMALL | {"train.obey_masks": False})


def test_envs_that_are_dropped_end_their_workers():
    def held():
        return len(multiprocessing.active_children()), len([*Path("/proc/self/fd").iterdir()])

    gc.collect()
    before = held()
    envs = puffer.make("gym:Counter-v0", 4, num_threads=2, vectorizer="workers")
    envs.reset()
    assert held()[0] == before[0] + 2
    del envs
    assert held() == before


HEAVY = """
import gymnasium, numpy as np
class Heavy(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    def __init__(self, made=0, reset=0):
        self.kept, self.more = np.ones(made), reset
        with open("made", "a") as file: file.write(".")
    def reset(self, seed=None, options=None):
        self.later = np.ones(self.more)
        return 0, {}
    def step(self, action): return 0, 0, True, False, {}
"""


@pytest.mark.parametrize(
    ("settings", "most_made"),
    [
        ({"vec.total_agents": 500_000, "train.horizon": 64}, 2),
        ({"vec.total_agents": 100_000, "env.made": 10_000}, 200),
        ({"vec.total_agents": 100_000, "env.made": 10_000, "env.vectorizer": "workers"}, 400),
        ({"vec.total_agents": 500, "env.reset": 1_000_000}, 502),
    ],
)
def test_envs_that_cannot_fit_in_memory_are_refused_from_the_first_few(settings, most_made):
    Path("heavy.py").write_text(HEAVY)
    settings = {"env.vectorizer": "sync", "vec.num_threads": 2, "train.horizon": 8} | settings
    result = in_shell('ulimit -v 2000000; "$@"', "train", "python:heavy:Heavy", *flags(settings))
    assert "envs of python:heavy:Heavy would need" in result.stderr
    assert len(Path("made").read_text()) <= most_made


def test_workers_train_under_a_limit_on_files_that_their_rollout_exceeds():
    settings = {"env.vectorizer": "workers", "train.horizon": 1024, "train.total_timesteps": 1}
    result = in_shell('ulimit -f 300; "$@"', "train", "gym:CartPole-v1", *flags(settings))
    assert result.returncode == 0, result.stderr
