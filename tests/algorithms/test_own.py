"""A user's losses and algorithms, and the two programs that the docs show."""

import collections
import copy
import dataclasses
import functools
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import KEEP_ALL, MASKED_QUIZ, PROBE, ROOT, STEP, rewind, trained, weights_of
from torch import nn

import puffer
from puffer.cli.main import run as command
from puffer.errors import BadInput, RunFailed

TINY = {"vec.total_agents": 16, "vec.num_threads": 1, "train.horizon": 8, "policy.hidden_size": 16}
TINY |= {"train.total_timesteps": 6 * 128}
ONCE = TINY | {"train.total_timesteps": 128}


@pytest.fixture
def programs(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)  # before the folders of earlier tests
    page = (ROOT / "docs/own-learning.md").read_text()
    found = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL))
    for name, text in found.items():
        Path(name).write_text(text)
    assert found["dynamics.py"].count("\n") < 25 and found["dqn.py"].count("\n") < 100


def figures(summary):
    return {key: value for key, value in summary.items() if key.startswith("loss/")}


@pytest.mark.parametrize(
    ("own", "figure"),
    [
        ({"train.losses": "dynamics:Dynamics", "train.optimizer": "muon"}, "loss/Dynamics/error"),
        ({"train.algorithm": "dqn:DQN(updates=2)"}, "loss/DQN/q"),
    ],
)
def test_the_docs_programs_go_on_exactly_after_a_kill(programs, own, figure):
    settings = TINY | own | {"checkpoint_interval": 3}
    whole = puffer.train("cartpole", settings, run_dir="whole")

    def kill(log):
        if log["epoch"] == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    train = functools.partial(puffer.train, "cartpole", settings, run_dir="cut", callback=kill)
    (child := multiprocessing.get_context("fork").Process(target=train)).start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL and weights_of("cut") != weights_of("whole")
    assert figures(puffer.train(resume="cut")) == figures(whole) and whole[figure]
    assert weights_of("cut") == weights_of("whole")


class Corridor(gymnasium.Env):
    """Leaving pays 0.1 at once, and the far end 1."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.cell = 0
        return np.eye(4, dtype="f")[0], {}

    def step(self, action):
        goes_on = action == self.cell % 2
        self.cell += goes_on
        reward = float(self.cell == 3) if goes_on else 0.1
        return np.eye(4, dtype="f")[self.cell], reward, reward > 0, False, {}


def test_the_docs_dqn_learns_by_looking_ahead(programs):
    settings = TINY | {"train.algorithm": "dqn:DQN(batch_size=64, updates=6, tau=0.5)"}
    settings |= {"train.total_timesteps": 12 * 128, "train.reward_scale": 1}
    for gamma, score in (0.9, 1), (0, 0.1):
        run = puffer.train(Corridor, settings | {"train.gamma": gamma})["run_dir"]
        assert puffer.evaluate(run, episodes=4, greedy=True)["score"] == pytest.approx(score)


def test_the_docs_loss_learns_and_moves_the_policy(programs):
    settings = TINY | {"train.losses": "dynamics:Dynamics", "train.replay_ratio": 4}
    settings |= {"train.learning_rate": 0.03, "train.backend": "torch"}
    taught = puffer.train("cartpole", settings, run_dir="taught")["loss/Dynamics/error"]
    weightless = puffer.train("cartpole", settings | {"train.losses": "dynamics:Dynamics(0)"})
    assert taught < weightless["loss/Dynamics/error"] / 3
    plain = trained("cartpole", settings | {"train.losses": None})
    assert weights_of(weightless["run_dir"]) == plain != weights_of("taught")


class Wider(Corridor):
    observation_space = spaces.Box(0, 1, (5,))

    def reset(self, seed=None, options=None):
        return np.append(super().reset()[0], np.float32(1)), {}

    def step(self, action):
        obs, *rest = super().step(action)
        return np.append(obs, np.float32(1)), *rest


def test_the_docs_teacher_carries_play_over_to_more_inputs(programs):
    """Without a discount, the rewards alone teach it to leave."""
    own = TINY | {"policy.network": TwoWays, "train.learning_rate": 0.03, "train.replay_ratio": 4}
    puffer.train(Corridor, own | {"train.gamma": 0.9, "train.total_timesteps": 2048}, run_dir="old")
    own |= {"train.gamma": 0, "train.total_timesteps": 4096}
    for losses, score in ("teacher:Teacher('old', 20)", 1), (None, 0.1):
        settings = own | {"train.losses": losses}
        run = puffer.train(Wider, settings, callback=lambda log: log["epoch"] < 12)["run_dir"]
        assert puffer.evaluate(run, episodes=4, greedy=True)["score"] == pytest.approx(score)


def test_a_warm_start_names_the_losses_that_it_leaves(programs, caplog):
    puffer.train("cartpole", ONCE | {"train.losses": "dynamics:Dynamics(0.5)"}, run_dir="run")
    for given in {}, {"train.losses": None}, {"train.losses": Spy}:
        puffer.train("cartpole", ONCE | given | {"load_model_path": "run"})
    assert caplog.text.count("give '--train.losses=dynamics:Dynamics(0.5)'") == 1


def test_another_folder_is_told_where_the_module_is(monkeypatch):
    (home := Path("home").absolute()).mkdir()
    (home / "homely.py").write_text(f"from {__name__} import Spy, TwoWays")
    with monkeypatch.context() as there:
        there.chdir(home)
        there.setattr(sys, "path", [*sys.path])
        own = {"policy.network": "homely:TwoWays", "train.losses": "homely:Spy"}
        puffer.train("cartpole", ONCE | own, run_dir="run")
    del sys.modules["homely"]
    advice = re.escape(f"neither in {Path.cwd()} nor on Python's path: work in {home}, where")
    for use in puffer.evaluate, lambda run: puffer.train(resume=run):
        with pytest.raises(BadInput, match=advice):
            use("home/run")


def test_a_resume_refuses_other_parameters(programs):
    run = puffer.train("cartpole", ONCE | {"train.losses": "dynamics:Dynamics"})["run_dir"]
    Path("dynamics.py").write_text(Path("dynamics.py").read_text().replace("_size)", "_size, 0)"))
    del sys.modules["dynamics"]
    with pytest.raises(BadInput, match=r"Dynamics/head.bias was \[4\], and is now absent"):
        puffer.train(resume=run)


def test_its_policy_plays_and_exports_without_its_code(programs):
    run = puffer.train("connect4", ONCE | {"train.algorithm": "dqn:DQN(updates=1)"})["run_dir"]
    Path("dqn.py").write_text("raise SystemExit('imported')")
    del sys.modules["dqn"]
    shutil.copy(f"{run}/policy.safetensors", "alone.safetensors")
    assert puffer.evaluate("alone.safetensors", episodes=2, greedy=True)["episodes"] == 2
    assert not command(["match", run, "random", "--games=2", "--greedy"])
    assert not command(["export", run, "--out=policy.h"])
    warm = ONCE | {"load_model_path": "alone.safetensors"}
    with pytest.raises(BadInput, match="cannot choose what code runs"):
        puffer.train("connect4", warm)
    puffer.train("connect4", warm | {"train.algorithm": "ppo"})


class Spy(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run = run

    def forward(self, steps, outputs):
        SEEN.append((self.run, steps, outputs))
        return outputs["critic"] * 0

    def update(self, steps):
        SEEN.append((self.run, steps, self.run.unroll()))

    recurrent = True


SEEN = []


@pytest.mark.parametrize("key", ["train.losses", "train.algorithm"])
@pytest.mark.parametrize("network", ["mlp", "lstm"])
@pytest.mark.parametrize(
    ("env", "own"),
    [(PROBE, {"env.max_steps": 3}), (MASKED_QUIZ, {"env.agents": 2, "env.idle": 0.3})],
)
def test_steps_and_outputs_are_of_the_same_rows(key, network, env, own):
    SEEN.clear()
    settings = ONCE | own | {key: Spy, "policy.network": network, "train.learning_rate": 0}
    puffer.train(env, settings | {"train.normalize_obs": True, "train.normalize_rewards": False})
    run, steps, outputs = SEEN[0]
    assert outputs["critic"].std() > 0.01
    torch.testing.assert_close(outputs["critic"], steps.values, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(run.assess(outputs, steps)[0], steps.log_probs)
    assert outputs["features"].shape == (len(steps), run.sizes["features"])
    if env == PROBE:
        assert torch.equal(steps.next_obs[:, STEP], steps.obs[:, STEP] + 1)
        assert torch.equal(steps.truncated, steps.obs[:, STEP] == 2)
    else:
        assert steps.masks.gather(1, steps.actions).all() and not steps.masks[:, 2].any()


class TwoWays(nn.Module):
    def __init__(self, shape, width, depth, name="guess"):
        super().__init__()
        self.name, self.layer, self.aside = name, nn.Linear(*shape, width), nn.Linear(width, 1)

    def forward(self, obs):
        features = self.layer(obs).tanh()
        return {"features": features, self.name: self.aside(features)}


class Guess(nn.Module):
    def __init__(self, run, target=0):
        super().__init__()
        self.target = target

    def forward(self, steps, outputs):
        return (outputs["guess"] - self.target).square().mean()


def test_a_network_of_your_own_gives_it_further_outputs():
    settings = TINY | {"policy.network": TwoWays, "train.learning_rate": 0.05}
    settings["train.losses"] = [functools.partial(Guess, target=2), Spy]
    run = puffer.train("cartpole", settings | {"train.replay_ratio": 8})["run_dir"]
    guess = puffer.load_policy(run).outputs(np.zeros(4))["guess"]
    assert guess.item() == pytest.approx(2, abs=0.3)
    with pytest.raises(BadInput, match="its output 'critic' must"):
        puffer.train("cartpole", settings | {"policy.arguments": "name=critic"})


Memory = collections.namedtuple("Memory", "steps noise")


@dataclasses.dataclass(frozen=True)
class Tally:
    count: np.integer


class Hoarder(nn.Module):
    """Every kind of state, each of which shows in its figure or its weights."""

    unsaved = ("ticks",)

    def __init__(self, run):
        super().__init__()
        self.run, self.policy, self._calls, self.ticks = run, run.policy, 0, itertools.count()
        nn.init.ones_(run.policy.actor.bias)
        self.own, self.target = nn.Linear(run.obs_size, 1), copy.deepcopy(run.policy)
        self.optimizer = torch.optim.Adam(self.own.parameters())
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda n: 1 / (1 + n))
        self.streams = np.random.default_rng(0), random.Random(0), torch.Generator()
        self.table = torch.zeros(2, 2, dtype=torch.bfloat16)
        self.view, self.array, self.latest = self.table[:, 1], np.zeros(3), None
        self.memories, self.counts = collections.deque(maxlen=3), collections.defaultdict(int)
        self.replay, self.activation = run.replay(300), lambda x: x.tanh()

    def update(self, steps):
        self._calls += 1
        self.replay.add(steps)
        numpys, pythons, torchs = self.streams
        noise = numpys.random() + pythons.random() + torch.rand((), generator=torchs)
        noise += np.random.rand() + random.random()
        self.memories.append(Memory(self.replay.sample(8), noise))
        self.counts[self._calls % 2, "key"] += 1
        self.view += 1
        self.array += self.latest.count if self.latest else 0
        self.latest = Tally(np.int8(self._calls))
        batch, noise = self.memories[0]
        self.optimizer.zero_grad()
        (self.activation(self.own(batch.obs)) - noise).square().mean().backward()
        self.optimizer.step()
        self.schedule.step()
        goal = (self.target(batch.obs)[1] + self.own(batch.obs)[:, 0]).detach()
        if self._calls % 2:
            self.target = copy.deepcopy(self.policy)
        self.run.step((self.policy(batch.obs)[1] - goal).square())
        return {"sum": self.table.sum() + self.array.sum() + self.counts[0, "key"]}


@pytest.mark.parametrize("env", ["cartpole", "tag"], ids=["one policy", "teams"])
def test_every_kind_of_state_is_saved(env):
    settings, stream = TINY | KEEP_ALL | {"train.algorithm": Hoarder}, random.getstate()
    whole = figures(puffer.train(env, settings, run_dir="run"))
    assert random.getstate() == stream
    weights = weights_of("run")
    rewind("run", 3)
    assert figures(puffer.train(resume="run")) == whole and weights_of("run") == weights
    with pytest.raises(BadInput, match=r"train\.algorithm cannot change"):
        puffer.train(None, {"train.algorithm": Spy}, resume="run")


class Fickle(nn.Module):
    """Changes what modules and tensors hold beside their numbers."""

    def __init__(self, run, keeps_graph=False):
        super().__init__()
        self.run, self.keeps_graph, self.last = run, keeps_graph, torch.zeros(())
        self.own = nn.Sequential(nn.Linear(1, 4), nn.Dropout(), nn.Dropout(), nn.GRU(4, 1))
        self.own[0]._calls, run.policy.actor.counts = 0, []
        self.optimizer = torch.optim.SGD([*self.own.parameters(), *run.policy.parameters()], 0.01)

    def update(self, steps):
        policy, own = self.run.policy, self.own
        own[0]._calls += 1
        policy.actor.counts.append(1)
        if own[0]._calls == 2:
            own[1].eval()
            own[2].p, self.late = 0.1, torch.ones((), requires_grad=True)
            own[0].weight.requires_grad_(False)
            policy.critic.train().bias.requires_grad_(False)
            self.optimizer.zero_grad()
        goal = own(steps.obs[:, :1])[0][:, 0] + len(policy.actor.counts) + policy.critic.training
        loss = (policy(steps.obs)[1] - goal * getattr(self, "late", 1)).square().mean()
        (loss + self.last if self.keeps_graph else loss).backward(retain_graph=True)
        self.last = loss
        if own[0]._calls == 5 and not self.keeps_graph:
            self.optimizer.step()
        return {"late": self.late.grad} if own[0]._calls > 1 else {}


def test_modes_gradients_and_attributes_of_any_module_are_saved():
    settings = TINY | KEEP_ALL | {"train.algorithm": Fickle, "train.normalize_obs": False}
    whole, weights = figures(puffer.train("cartpole", settings, run_dir="run")), weights_of("run")
    rewind("run", 3)
    assert figures(puffer.train(resume="run")) == whole and weights_of("run") == weights
    settings["train.algorithm"] = f"{__name__}:Fickle(True)"
    puffer.train("cartpole", settings, run_dir="graph", callback=lambda log: log["epoch"] < 2)
    with pytest.raises(BadInput, match=r"holds the graph behind self\.last"):
        puffer.train(resume="graph")


class Forgetful(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.first, self.aside, self.notes = True, nn.Linear(1, 1), SimpleNamespace(first=True)
        self.register_buffer("table", torch.zeros(1))

    def forward(self, steps, outputs):
        left = sum(hasattr(self, x) for x in ("first", "aside", "table")) + len(vars(self.notes))
        if left:
            del self.first, self.aside, self.table, self.notes.first
        return outputs["critic"] * left, {"left": left}


def test_a_deleted_attribute_stays_so_and_one_that_the_class_has_gained_stays(monkeypatch):
    puffer.train("cartpole", TINY | KEEP_ALL | {"train.losses": Forgetful}, run_dir="run")
    weights, build = weights_of("run"), Forgetful.__init__

    def edited(self, run):
        build(self, run)
        self.gained = SEEN.append(self)

    monkeypatch.setattr(Forgetful, "__init__", edited)
    for epoch in 2, 4:  # the second checkpoint is one that a resumed run wrote
        rewind("run", epoch)
        assert puffer.train(resume="run")["loss/Forgetful/left"] == 0
        assert weights_of("run") == weights and hasattr(SEEN[-1], "gained")


class Vandal(nn.Module):
    def __init__(self, run):
        super().__init__()

    def forward(self, steps, outputs):
        for each in (*vars(steps).values(), *outputs.values()):
            each.detach().zero_()
        return torch.zeros(())


class Witness(Vandal):
    def forward(self, steps, outputs):
        return torch.zeros(()), {"sum": steps.obs.sum() + outputs["features"].sum()}


@pytest.mark.parametrize("network", ["mlp", "lstm"])
def test_a_loss_changes_only_its_own_copy_of_the_steps_and_outputs(network):
    settings = TINY | {"policy.network": network, "train.replay_ratio": 2, "env.dims": 2}
    alone, after = (
        puffer.train(MASKED_QUIZ, settings | {"train.losses": each})
        for each in ([Witness], [Vandal, Witness])
    )
    assert alone["loss/Witness/sum"] == after["loss/Witness/sum"] != 0
    assert weights_of(alone["run_dir"]) == weights_of(after["run_dir"])


def test_a_step_leaves_what_has_been_frozen_since():
    def update(self, steps):
        critic = self.run.policy.critic
        self.run.step(self.run.policy(steps.obs)[1])
        self.run.step(torch.zeros(()))
        SEEN.append((critic.bias.requires_grad_(False).item(), critic.weight.sum().item()))

    SEEN.clear()
    puffer.train("cartpole", TINY | algorithm(update))
    assert [len({*each}) for each in zip(*SEEN, strict=True)] == [1, 6]


def test_a_replay_keeps_the_newest_steps():
    SEEN.clear()
    puffer.train(PROBE, ONCE | {"train.algorithm": Spy})
    run, steps, _ = SEEN[0]
    replay, steps.rewards = run.replay(10), torch.arange(len(steps))
    for first, end in (0, 3), (3, 7), (7, 14), (14, 40):
        replay.add(steps[first:end])
        assert {*replay.sample(300).rewards.tolist()} == {*range(max(end - 10, 0), end)}


def faulty(**methods):
    def build(self, run):
        nn.Module.__init__(self)
        self.run = run

    return type("Faulty", (nn.Module,), {"__init__": build} | methods)


def loss(function):
    return {"train.losses": faulty(forward=lambda self, steps, x: function(x["critic"]))}


def algorithm(update=lambda self, steps: None, **more):
    return {"train.algorithm": faulty(update=update, **more)}


def drawing(draw):
    return algorithm(explore=lambda self, logits, masks: logits + draw())


def hook(self, steps):
    self.run.policy.actor.register_forward_hook(lambda *_: None)


def ruin(self, steps):
    self.run.policy.actor.bias.data.fill_(np.nan)


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        (loss(lambda x: x[:, None]), BadInput, r"Faulty: a loss must be .* not shape \[\d+, 1\]"),
        (loss(lambda x: None), BadInput, "not a NoneType"),
        (loss(lambda x: (x, {"a": "b"})), BadInput, "its figure 'a' is not a number"),
        (loss(lambda x: x * np.nan), RunFailed, "Faulty put NaN or infinity in its loss"),
        (
            {"train.losses": [Spy, loss(lambda x: (x * 0).sqrt())["train.losses"]]},
            RunFailed,
            r"^train.losses \S*Faulty put NaN .* in the gradient at epoch 1: look in it",
        ),
        (loss(lambda x: x.detach() + 1), BadInput, "Faulty: its loss has no gradient"),
        (loss(lambda x: torch.ones((), requires_grad=True)), BadInput, "has no gradient"),
        (algorithm(lambda self, x: self.run.step(x.obs[:, 0])), BadInput, "has no gradient"),
        ({"train.losses": Guess}, RunFailed, "'guess' is not among actor, critic, features"),
        (algorithm(explore=lambda s, x, m: x.softmax(1)), BadInput, "gave probabilities"),
        (drawing(lambda: torch.rand(2)), BadInput, "the global stream of torch"),
        (drawing(np.random.rand), BadInput, "the global stream of numpy"),
        (drawing(random.random), BadInput, "the global stream of random"),
        (algorithm(hook), RunFailed, "run.policy.actor has gained or lost a hook"),
        (loss(lambda x: 1 / 0), RunFailed, r"ZeroDivisionError.* in forward \(.*test_own.py:\d+"),
        ({"train.losses": faulty()}, BadInput, "needs a method `forward`"),
        ({"train.losses": Tally}, BadInput, "must be a subclass of torch.nn.Module"),
        ({"train.losses": nn.Linear}, BadInput, "as it was built, with the run as its first"),
        ({"train.losses": [Spy, Spy]}, BadInput, "names two classes alike"),
        ({"train.losses": "absent:Loss"}, BadInput, "train.losses: cannot import absent:Loss"),
        ({"train.losses": "a:B(print(1))"}, BadInput, "train.losses must read like"),
        ({"train.losses": Spy, "train.backend": "native"}, BadInput, "cannot run train.losses"),
        ({"train.losses": Spy, "train.algorithm": "sac"}, BadInput, "needs train.algorithm = ppo"),
        ({"train.algorithm": faulty()}, BadInput, "needs a method `update`"),
        ({"train.algorithm": "sca"}, BadInput, "must be ppo, sac or module:Class.* mean sac"),
        (algorithm() | {"train.backend": "native"}, BadInput, "cannot run a train.algorithm"),
        (algorithm() | {"policy.network": "lstm"}, BadInput, "cannot train a recurrent network"),
        (algorithm() | {"train.clip_coef": 1}, BadInput, "needs train.algorithm = ppo"),
        (algorithm(defaults={"train.gama": 1}), BadInput, "Faulty.defaults: unknown key"),
        (algorithm(ruin), RunFailed, "Faulty put NaN or infinity in the policy's weights"),
        (algorithm(explore=lambda s, x, m: x[:, 0]), BadInput, "explore must give a tensor of"),
        (algorithm(explore=lambda s, x, m: x * np.nan), RunFailed, "explore gave NaN"),
        (
            algorithm(lambda self, steps: setattr(self, "late", nn.Linear(1, 1))),
            RunFailed,
            "self.late, a Linear, cannot be saved: make it in __init__",
        ),
    ],
)
def test_mistakes_are_named(settings, kind, message):
    with pytest.raises(kind, match=message):
        puffer.train("cartpole", ONCE | settings)


def test_training_samples_from_what_explore_gives():
    SEEN.clear()
    always = torch.tensor([0.0, 1]).log()
    settings = algorithm(lambda _, x: SEEN.append(x), explore=lambda _, x, m: always.expand_as(x))
    run = puffer.train("cartpole", ONCE | settings)["run_dir"]
    assert SEEN[0].actions.all() and not SEEN[0].log_probs.any()
    assert puffer.load_policy(run).probabilities(np.zeros(4))[1] < 0.6
