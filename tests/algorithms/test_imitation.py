"""Learning from an expert and from demonstrations, and playing scripts."""

import json
import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from oracle import HEADS, Case
from support import ENVS, KEEP_ALL, MASKED_QUIZ, SMALL, cli, rewind, trained, weights_of

import puffer
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.errors import BadInput
from puffer.learning.backend import Term

MAZE = str(ENVS / "labyrinth.c")
EXPERT, RECORDED = {"train.imitate": "expert"}, {"train.imitate": "shown.npz"}
SHORT = {"env.size": 13, "vec.total_agents": 64, "train.total_timesteps": 300_000}
SHORT |= {"train.minibatch_size": 1024, "train.replay_ratio": 1}


def random_demonstrations(obs_size=26, choices=4, steps=300, **changes):
    rng = np.random.default_rng(0)
    arrays = {
        "observations": rng.random((steps, obs_size)),
        "actions": rng.integers(choices, size=steps),
    }
    arrays |= {"episode_starts": np.arange(steps) % 7 == 0} | changes
    np.savez("shown.npz", **{key: each for key, each in arrays.items() if each is not None})


class Recall(gymnasium.Env):
    """Shows a sign, and pays if it is named three steps later. Choices count from 5."""

    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.Discrete(3, start=5)

    def __init__(self, advises=True, pays=1):
        self.advises, self.pays = advises, pays

    def info(self):
        return {"expert_action": 5 + self.sign} if self.advises else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = int(self.np_random.integers(3)), 0
        return self.sign, self.info()

    def step(self, action):
        self.steps += 1
        ends = self.steps == 4
        return 3, self.pays * (ends and action == 5 + self.sign), ends, False, self.info()


def recall_episodes(count):
    signs = np.random.default_rng(0).integers(3, size=count)
    return [(np.array([sign, 3, 3, 3, 3]), np.full(4, 5 + sign)) for sign in signs]


@pytest.mark.usefixtures("kernel_isa")
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("network", ["mlp", "lstm"])
@pytest.mark.parametrize("own_rows", [False, True])
def test_the_loss_matches_torch(build_trainer, network, head, own_rows):
    case = Case(build_trainer, network, head)
    (played,), source = case.terms(), case.rollout
    if own_rows:
        source = Case(build_trainer, network, head, **{"base.seed": 1}).rollout
    weights = case.rng.uniform(-1, 2, source.rewards.shape).clip(0).astype("f")
    loss = ImitationLoss(source.actions, weights, ImitationNumbers(0.7, 0.1, 0.3))
    together = [Term(source, [*played.losses, loss])]
    case.check_gradient(terms=[played, Term(source, [loss])] if own_rows else together)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_maze_that_chance_never_solves_is_learned_and_stays_so(backend):
    scores = []
    settings = (
        SHORT | EXPERT | {"train.backend": backend, "eval.interval": 30_000, "eval.greedy": True}
    )
    puffer.train(MAZE, settings, callback=lambda log: scores.append(log.get("eval/score")))
    scores = [each for each in scores if each is not None]
    assert scores == sorted(scores) and scores[-4:] == [1] * 4
    by_chance = puffer.train(MAZE, SHORT | {"train.exploration": 0})
    assert puffer.evaluate(by_chance["run_dir"], greedy=True)["score"] == 0


@pytest.mark.slow
def test_reward_never_undoes_a_clone():
    copied = EXPERT | {"env.dawdle": 0.3, "train.imitate_share": 1, "train.total_timesteps": 10**6}
    settings = {"load_model_path": puffer.train(MAZE, copied)["run_dir"], "log_interval": 1}
    logs = []
    puffer.train(MAZE, settings | {"train.total_timesteps": 3 * 10**6}, callback=logs.append)
    assert min(log.get("env/score", 1) for log in logs) > 0.9


def test_reward_leads_past_the_teacher():
    settings = {"env.size": 13, "env.dawdle": 0.4}
    teacher = puffer.evaluate("expert", settings, env=MAZE)["episode_length"]
    lengths = [
        puffer.evaluate(puffer.train(MAZE, SHORT | EXPERT | settings | more)["run_dir"])[
            "episode_length"
        ]
        for more in ({"train.total_timesteps": 10**6}, {"train.imitate_share": 1})
    ]
    assert lengths[0] < 0.8 * teacher and lengths[1] == pytest.approx(teacher, rel=0.1)


@pytest.mark.parametrize("teacher", ["expert", "shown.npz", "minari:recall/shown-v0"])
def test_memory_is_taught_without_any_reward(teacher, monkeypatch):
    episodes = recall_episodes(50)
    observations, actions = (np.concatenate([each[i][:4] for each in episodes]) for i in (0, 1))
    np.savez(
        "shown.npz", observations=observations, actions=actions, episode_starts=observations < 3
    )
    if teacher.startswith("minari"):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
        write_dataset(teacher.removeprefix("minari:"), episodes)
    settings = {"train.imitate": teacher, "policy.network": "lstm", "policy.hidden_size": 16}
    settings |= {"train.horizon": 6, "train.total_timesteps": 20_000, "train.learning_rate": 0.01}
    run = puffer.train(Recall, settings | {"env.pays": 0})["run_dir"]
    Path("shown.npz").unlink()
    assert puffer.evaluate(run, {"env.pays": 1}, greedy=True)["score"] == 1


def write_dataset(name, episodes):
    import minari
    from minari.data_collector import EpisodeBuffer

    ends = {"rewards": [0.0] * 4, "terminations": [False] * 3 + [True], "truncations": [False] * 4}
    buffers = [EpisodeBuffer(observations=seen, actions=done, **ends) for seen, done in episodes]
    with pytest.warns(UserWarning):  # of the author and the like, which it is not told
        minari.create_dataset_from_buffers(
            name,
            buffers,
            observation_space=Recall.observation_space,
            action_space=Recall.action_space,
        )


@pytest.mark.parametrize("network", ["mlp", "lstm"])
@pytest.mark.parametrize("teacher", [EXPERT, RECORDED])
def test_threads_and_a_resume_change_nothing(teacher, network):
    random_demonstrations()
    settings = (
        SMALL | KEEP_ALL | teacher | {"env.size": 13, "env.dawdle": 0.3, "policy.network": network}
    )
    settings |= {"vec.total_agents": 70, "train.total_timesteps": 6000}
    expected = trained(MAZE, settings | {"vec.num_threads": 1}, run_dir="run")
    assert trained(MAZE, settings | {"vec.num_threads": 3}) == expected
    assert trained(MAZE, settings | {"train.collector": "stepped"}) == expected
    rewind("run", 7)
    puffer.train(resume="run")
    assert weights_of("run") == expected


def test_a_resume_needs_the_same_teacher_wherever_it_lies():
    random_demonstrations()
    puffer.train(MAZE, SMALL | RECORDED | {"env.size": 13}, run_dir="run")
    Path("shown.npz").rename("moved.npz")
    puffer.train(
        resume="run", settings={"train.imitate": "moved.npz", "train.total_timesteps": 4096}
    )
    random_demonstrations(steps=301)
    for other in "shown.npz", "expert", "none":
        with pytest.raises(BadInput, match="the same teacher"):
            puffer.train(resume="run", settings={"train.imitate": other})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": None}, "has no array named actions"),
        ({"obs_size": 25}, r"observations must have shape \(300, 26\), not \(300, 25\)"),
        ({"observations": np.zeros((301, 26))}, r"observations must have shape \(300, 26\)"),
        ({"observations": np.full((300, 26), math.nan)}, r"observations\[0\] is not finite"),
        ({"actions": np.arange(300)}, r"actions\[4\], 4 is no choice of the env's \(0 to 3\)"),
        ({"actions": np.full(300, 0.5)}, "0.5 is no choice"),
        ({"actions": np.full(300, "up")}, "actions must be numbers"),
        ({"actions": np.full(300, None)}, "actions is no array of numbers"),
        ({"actions": np.zeros((10, 30))}, "join episodes end to end"),
        ({"episode_starts": np.arange(300) % 7 == 6}, "must be true at each episode's first"),
        ({"action_mask": np.ones((300, 4))}, "named action_mask: name it action_masks"),
        ({"observations": np.ones((300, 26))}, "all its observations are the same"),
        ({"episode_starts": np.array([0, 7])}, r"episode_starts must have shape \(300,\)"),
        ({"steps": 0}, "it has no steps"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused_by_name(changes, message):
    random_demonstrations(**changes)
    with pytest.raises(BadInput, match=f"shown.npz.*{message}"):
        puffer.train(MAZE, SMALL | RECORDED | {"env.size": 13})
    assert not Path("runs").exists()


def test_a_recurrent_network_needs_the_episodes_starts():
    random_demonstrations(episode_starts=None)
    puffer.train(MAZE, SMALL | RECORDED | {"env.size": 13})
    with pytest.raises(BadInput, match="needs episode_starts"):
        puffer.train(MAZE, SMALL | RECORDED | {"env.size": 13, "policy.network": "lstm"})


def test_other_units_and_masked_actions_are_refused():
    random_demonstrations(3, 1, observations=np.arange(900).reshape(300, 3))
    with pytest.raises(BadInput, match=r"observations\[2\], 6 is far outside -1 to 1"):
        puffer.train("pendulum", SMALL | RECORDED)
    random_demonstrations(3, actions=np.full(300, 90.0))
    with pytest.raises(BadInput, match="90 is far outside -2 to 2"):
        puffer.train("pendulum", SMALL | RECORDED)
    with puffer.make(MASKED_QUIZ) as envs:
        size, choices = envs.single_observation_space.shape[0], envs.single_action_space.n
    random_demonstrations(size, 1, action_masks=np.tile(np.arange(choices) > 0, (300, 1)))
    with pytest.raises(BadInput, match="0 is masked"):
        puffer.train(MASKED_QUIZ, SMALL | RECORDED)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpole", {}, "cartpole has no expert"),
        (MAZE, {"env.answer": 4}, "illegal action: 4 is no choice"),
        (Recall, {"env.advises": False}, "gave no action"),
    ],
)
def test_a_missing_or_faulty_expert_is_named(env, settings, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(env, SMALL | EXPERT | settings)
    with pytest.raises(BadInput, match=message):
        puffer.evaluate("expert", settings, env=env)


class Steer(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def __init__(self, advice=1.0):
        self.info = {"expert_action": [float(advice)]}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, "f"), self.info

    def step(self, action):
        self.steps += 1
        return np.zeros(1, "f"), float(action[0]), self.steps == 200, False, self.info


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.advice": "nan"}, "is NaN"),
        ({"env.wrappers": "gymnasium.wrappers:RescaleAction(0.0, 1.0)"}, "changes the actions"),
        ({"train.imitate": "none", "train.imitate_share": 1}, "needs a teacher"),
    ],
)
def test_a_refused_expert_leaves_the_folder_free(settings, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(Steer, SMALL | EXPERT | settings, run_dir="run")
    clipped = {"env.wrappers": "gymnasium.wrappers:ClipAction"}
    assert puffer.train(Steer, SMALL | EXPERT | clipped, run_dir="run")["agent_steps"]


@pytest.mark.parametrize("episodes", [64, 256])
def test_the_teacher_stays_while_few_episodes_have_ended(episodes):
    summary = puffer.train(Steer, SMALL | EXPERT | {"train.total_timesteps": 200 * episodes})
    assert summary["imitation_weight"] == pytest.approx(0.01 ** (episodes / 700), rel=0.25)


@pytest.mark.parametrize(("share", "std"), [(0.99, 0.4), (1, 0.1)])
def test_a_pupil_keeps_more_noise_than_a_copy(share, std):
    settings = {"train.imitate_share": share, "train.total_timesteps": 40_000}
    summary = puffer.train(Steer, EXPERT | settings | {"train.judge": False})
    assert puffer.load_policy(summary["run_dir"]).log_std.exp().item() == pytest.approx(std, 0.2)


class Told(gymnasium.Env):
    """Pays for action 1 at each of 10 steps, and its expert always says the same."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, advice=0):
        self.info = {"expert_action": advice}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, self.info

    def step(self, action):
        self.steps += 1
        return 0, float(action), self.steps == 10, False, self.info


def test_a_wrong_teacher_leaves_unless_it_is_told_to_stay():
    settings = EXPERT | {"train.total_timesteps": 30_000}
    left, stayed = (puffer.train(Told, settings | x) for x in ({}, {"train.imitate_coef": 0.9}))
    assert (left["imitation_weight"], stayed["imitation_weight"]) == (0, 0.9)
    assert left["env/score"] > 9.5 and stayed["env/score"] < 7


@pytest.mark.parametrize("mode", ["sync", "fixed_lag"])
def test_an_expert_that_has_left_draws_no_more_numbers_on_any_path(mode):
    """It dawdles by the env's own stream, so asking it would change the episodes."""
    settings = SMALL | KEEP_ALL | EXPERT | {"env.size": 5, "env.dawdle": 0.3}
    settings |= {"vec.total_agents": 256, "train.total_timesteps": 60_000, "log_interval": 1}
    settings |= {"collector.mode": mode, "train.minibatch_size": 1024}
    weights = []
    puffer.train(
        MAZE, settings, run_dir="run", callback=lambda log: weights.append(log["imitation_weight"])
    )
    expected, left = weights_of("run"), weights.index(0)
    assert left + 4 < len(weights)
    assert trained(MAZE, settings | {"train.collector": "stepped"}) == expected
    for epoch in range(left + 3, left - 1, -1):
        rewind("run", epoch)
        puffer.train(resume="run")
        assert weights_of("run") == expected


def test_a_script_needs_an_env():
    with pytest.raises(BadInput, match="random needs an env"):
        puffer.evaluate("random")


def test_scripts_are_scored_without_training():
    assert puffer.evaluate("expert", env=Recall)["score"] == 1
    chance = puffer.evaluate("random", env=Recall, episodes=900, greedy=True)["score"]
    assert chance == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("option", [[], ["--cpp"]])
def test_a_new_envs_expert_solves_it_and_teaches(option):
    cli("new", "mine", *option)
    assert json.loads(cli("eval", "expert", "--env=./mine", "--json").stdout)["perf"] > 0.95
    settings = EXPERT | {"train.imitate_share": 1, "train.total_timesteps": 400_000}
    assert puffer.evaluate(puffer.train("./mine", settings)["run_dir"])["perf"] > 0.9


def test_a_new_games_expert_takes_either_side_of_a_match():
    def score(*players):
        return json.loads(cli("match", *players, "--env=./mine", "--json").stdout)["score"]

    cli("new", "mine", "--players=2")
    assert score("expert", "random") > 0.8 and score("random", "expert") < 0.2
    settings = EXPERT | {"train.total_timesteps": 300_000, "eval.interval": "none"}
    run = puffer.train("./mine", settings)["run_dir"]
    assert score(run, "random") > 0.7 and score(run, "expert") > score("random", "expert")
