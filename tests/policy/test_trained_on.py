"""An env changes after training. The policy acts as it did, or is refused by name."""

import functools
import os
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support import ENVS

import puffer
from puffer.spaces import Angle

TINY = {
    **{"vec.total_agents": 4, "vec.num_threads": 1, "policy.hidden_size": 8},
    **{"train.horizon": 4, "train.total_timesteps": 64, "train.normalize_obs": False},
}
FROZEN = {"train.learning_rate": 0, "train.total_timesteps": 80}


class Item(NamedTuple):
    name: str
    type: str = "-"
    size: int = 1
    low: float = 0
    high: float = 4


def set_plan(monkeypatch, plan):
    lists = (" ".join(" ".join(map(str, item)) for item in items) for items in plan.values())
    monkeypatch.setenv("PLAN", ";".join(lists) + ";")


def read_plan():
    lists = (np.reshape(text.split(), (-1, 5)).tolist() for text in os.environ["PLAN"].split(";"))
    return [[Item(a, b, int(c), float(d), float(e)) for a, b, c, d, e in x] for x in lists][:3]


def space_of(item):
    if item.type == "choice":
        return spaces.Discrete(int(item.high - item.low) + 1, start=int(item.low))
    if item.type == "angle":
        return Angle(item.low, item.high, (item.size,))
    return spaces.Box(item.low, item.high, (item.size,), "u1" if item.type == "uint8" else "f")


class Plan(gymnasium.Env):
    """As plan.c. The score tells which actions were taken, and by whom."""

    def __init__(self, pay=1):
        self.pay, (self.seen, self.moves, self.teams) = pay, read_plan()
        self.observation_space = spaces.Dict([(x.name, space_of(x)) for x in self.seen])
        self.action_space = spaces.Dict([(x.name, space_of(x)) for x in self.moves])

    def reset(self, seed=None, options=None):
        shown = {x.name: ord(x.name[0]) * np.arange(1, x.size + 1) % 5 for x in self.seen}
        return {k: x.astype(self.observation_space[k].dtype) for k, x in shown.items()}, {}

    def step(self, action):
        worths = {x.name: ord(x.name[0]) - ord("a") + 1 + np.arange(x.size) for x in self.moves}
        pay = self.pay * sum((worths[name] * value).sum() for name, value in action.items())
        return self.reset()[0], pay, True, False, {}


class Sides(ParallelEnv):
    metadata = {}  # noqa: RUF012

    def __init__(self, pay=1):
        self.game = Plan(pay)
        self.possible_agents = [f"{team.name}_0" for team in self.game.teams]

    def observation_space(self, agent):
        return self.game.observation_space

    def action_space(self, agent):
        return self.game.action_space

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(self.game.reset()[0]), self.each({})

    def step(self, actions):
        paid = {a: self.game.step(x)[1] * (ord(a[0]) - ord("a")) for a, x in actions.items()}
        obs, self.agents = self.reset()[0], []
        return obs, paid, self.each(True), self.each(False), self.each({})


KINDS = {"c": str(ENVS / "plan.c"), "gymnasium": Plan, "pettingzoo": Sides}


def draw_plan(rng, only_boxes=False):
    seen = [Item(name, "float32", 4) for name in ("goal", "map", "speed")]
    moves = [Item("push", "box", 2, -8, 8), Item("lift", "box", 1, -3, 9)]
    if not only_boxes:
        moves += [Item("gear", "choice", high=2), Item("tool", "choice", high=2)]
        moves += [Item("aim", "angle", 1, -3, 3), Item("turn", "angle", 1, 0, 6)]
    lists = {"seen": seen, "moves": moves, "teams": [Item("red"), Item("blue")]}
    return {key: rng.sample(items, len(items)) for key, items in lists.items()}


def rotated(rng, items):
    by = rng.randrange(1, len(items))
    return items[by:] + items[:by]


def changing(of_type, change):
    def changed(rng, items):
        chosen = rng.choice([x for x in items if of_type in (x.type, "any")])
        return [x._replace(**change(x)) if x is chosen else x for x in items]

    return changed


RENAMED = changing("any", lambda x: {"name": x.name + "x"})
WIDER = lambda x: {"low": x.low - 20, "high": x.high + 40}  # noqa: E731
# The list that changes, how, and whether evaluation and a warm start go on. No resume does.
CHANGES = {
    "order of parts": ("seen", rotated, True, True),
    "order of actions": ("moves", rotated, True, True),
    "order of teams": ("teams", rotated, True, True),
    "name of a part": ("seen", RENAMED, False, False),
    "name of an action": ("moves", RENAMED, False, False),
    "name of a team": ("teams", RENAMED, False, False),
    "bounds of a part": ("seen", changing("any", WIDER), True, True),
    "bounds of a box": ("moves", changing("box", WIDER), False, True),
    "bounds of an angle": ("moves", changing("angle", WIDER), False, False),
    "first choice": ("moves", changing("choice", lambda x: {"low": 1, "high": 1}), False, False),
    "size of a part": ("seen", changing("any", lambda x: {"size": 8}), False, True),
    "size of an action": ("moves", changing("choice", lambda x: {"high": 5}), False, True),
    "a new part": ("seen", lambda _, x: [Item("wind", "uint8", 4), *x], False, True),
    "a new action": ("moves", lambda _, x: [Item("duck", "box", 2, -5, 5), *x], False, True),
    "type of a part": ("seen", changing("any", lambda x: {"type": "uint8"}), False, False),
    "type of an action": ("moves", changing("box", lambda x: {"type": "angle"}), False, False),
}


def signature(run, env=None, settings=None):
    """Both teams' own scores, where there are teams."""
    result = puffer.evaluate(run, settings, episodes=2, greedy=True, env=env)
    teams = [result[key] for key in ("red/score", "blue/score") if key in result]
    return teams or [result["score"]]


def trained(kind, rng, more=None):
    """So little that no box clips its actions."""
    settings = TINY | {"seed": rng.randrange(100), "train.learning_rate": 0.005}
    settings |= {"policy.sharing": "all" if kind == "gymnasium" else "team"}
    settings |= {"selfplay.enabled": False, "policy.network": rng.choice(["mlp", "lstm"])}
    settings |= {"policy.activation": "tanh"}  # which a warm start must keep, though TINY is given
    puffer.train(KINDS[kind], settings | (more or {}), run_dir="run")
    return pytest.approx(signature("run"), rel=1e-4, abs=1e-3)


def uses(env, settings):
    def resumed():
        shutil.rmtree("resumed", ignore_errors=True)
        puffer.train(None, FROZEN | settings, resume=shutil.copytree("run", "resumed"))
        return signature("resumed")

    def warm():
        start = {"load_model_path": "run", "selfplay.enabled": False}
        return signature(puffer.train(env, TINY | FROZEN | start | settings)["run_dir"])

    return functools.partial(signature, "run", None, settings), warm, resumed


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_a_changed_env_gets_the_same_actions_or_a_refusal_by_name(kind, seed, monkeypatch):
    rng = random.Random(f"{kind}{seed}")
    set_plan(monkeypatch, plan := draw_plan(rng))
    before = trained(kind, rng)
    assert all(use() == before for use in uses(KINDS[kind], {}))
    for what, (key, change, *goes_on) in CHANGES.items():
        if key == "teams" and kind == "gymnasium":
            continue
        set_plan(monkeypatch, plan | {key: (changed := change(rng, plan[key]))})
        names = "|".join(x.name for x in set(plan[key]) - set(changed) or changed)
        for use, is_played in zip(uses(KINDS[kind], {}), (*goes_on, False), strict=True):
            if is_played:
                assert use() == before, (what, use)
            else:
                with pytest.raises(ValueError, match=f"(with|teams) .*({names})"):
                    use()


def test_a_new_team_learns_as_a_new_policy_does_beside_the_old_ones(monkeypatch, caplog):
    set_plan(monkeypatch, plan := draw_plan(rng := random.Random(0)))
    before = trained("pettingzoo", rng)
    set_plan(monkeypatch, plan | {"teams": [Item("green"), *plan["teams"]]})
    evaluated, warm, resumed = uses(Sides, {})
    assert warm() == before and "team green is new" in caplog.text
    for use in evaluated, resumed:
        with pytest.raises(ValueError, match=r"green|total_agents"):
            use()
    first = puffer.train(Sides, TINY | {"load_model_path": "run", "selfplay.enabled": False})
    later = puffer.train(None, {"train.total_timesteps": 128}, resume=first["run_dir"])
    assert all(x["green/learning_rate"] > 10 * x["red/learning_rate"] for x in (first, later))


@pytest.mark.parametrize("kind", KINDS)
def test_another_argument_applies_but_on_a_resume(kind, monkeypatch, caplog):
    set_plan(monkeypatch, draw_plan(rng := random.Random(0)))
    before = trained(kind, rng, {"env.pay": 2})
    evaluated, warm, resumed = uses(KINDS[kind], {"env.pay": 6})
    assert np.divide(evaluated(), 3) == before and "trained with" not in caplog.text
    assert np.divide(warm(), 3) == before and "trained with env.pay = 2" in caplog.text
    with pytest.raises(ValueError, match=r"env\.pay cannot change"):
        resumed()


def test_an_env_that_was_edited_says_what_is_inherited_and_what_is_new(monkeypatch, caplog):
    def notices(settings=None):
        caplog.clear()
        signature("run", "plan.c", settings)
        played = [x for x in caplog.messages if "weights" in x]
        caplog.clear()
        puffer.train("plan.c", TINY | {"load_model_path": "run"} | (settings or {}))
        assert played == [x for x in caplog.messages if "weights" in x]
        return " ".join(played)

    set_plan(monkeypatch, draw_plan(random.Random(0)))
    source = Path(shutil.copy(ENVS / "plan.c", "plan.c"))
    puffer.train("plan.c", TINY | {"env.pay": 2, "selfplay.enabled": False}, run_dir="run")
    assert not notices()
    Path("plan.ini").write_text("[env]\npay = 3")
    puffer.train(None, FROZEN, resume="run")  # which must not forget what plan had at first
    assert "pay = 2.0 is used, where plan now has 3.0; give --env.pay=3.0" in notices()
    assert not notices({"env.pay": 2})
    Path("plan.ini").unlink()
    text = source.read_text().replace("float pay;", "float pay, leak;")
    source.write_text(text.replace("(pay, 1,", '(leak, 7, 0, 9, ""), PUF_FLOAT(pay, 4,'))
    said = notices()
    assert all(x in said for x in ("source differs", "new parameter, leak = 7", "now has 4.0"))


@pytest.mark.parametrize(("first", "then"), [(2, 2.0), (1, True), (None, 2), ((2,), [2])], ids=repr)
def test_an_argument_that_is_new_or_of_another_type_stops_a_resume(first, then, monkeypatch):
    set_plan(monkeypatch, draw_plan(random.Random(0)))
    make = lambda pay=0: Plan()  # noqa: E731
    puffer.train(make, TINY | ({"env.pay": first} if first else {}), run_dir="run")
    with pytest.raises(ValueError, match=r"env\.pay cannot change"):
        puffer.train(make, {"env.pay": then}, resume="run")


def test_a_wider_box_plays_in_the_old_units_where_the_env_is_named(monkeypatch, caplog):
    set_plan(monkeypatch, plan := draw_plan(rng := random.Random(0)))
    before = trained("gymnasium", rng)
    set_plan(monkeypatch, plan | {"moves": changing("box", WIDER)(rng, plan["moves"])})
    assert signature("run", Plan) == before and "the bounds of action" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"policy.encoder": "linear"},
        {"policy.critic": "shared", "train.normalize_obs": True},
        {"train.algorithm": "sac", "sac.learning_starts": 16, "sac.batch_size": 8},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_networks_follow_a_new_order_too(settings, monkeypatch):
    set_plan(monkeypatch, plan := draw_plan(rng := random.Random(0), only_boxes=True))
    before = trained("gymnasium", rng, settings | {"policy.network": "mlp"})
    set_plan(monkeypatch, plan := {key: rotated(rng, items) for key, items in plan.items()})
    assert signature("run") == before
    if "sac.batch_size" in settings:
        set_plan(monkeypatch, plan | {"moves": changing("box", WIDER)(rng, plan["moves"])})
        with pytest.raises(ValueError, match=r"bounds of action.*other units"):
            puffer.train(Plan, {"load_model_path": "run"})


class Unlike(Sides):
    """The policy that they share is told each one's kind, by its place among the kinds."""

    def observation_space(self, agent):
        high = 4 if agent == "red_0" else 5
        return spaces.Dict([(x.name, space_of(x._replace(high=high))) for x in self.game.seen])


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Unlike, {"policy.sharing": "all"}), (Sides, {"policy.sharing": "team"})],
    ids=["kinds", "numbered teams"],
)
def test_agents_keep_their_order_where_that_is_all_that_tells_them_apart(
    env, settings, monkeypatch
):
    plan = draw_plan(random.Random(0))
    if env is Sides:  # a team of more than four has only its number
        plan["teams"] = [Item(name) for name in "abcdefghij"]
        settings = settings | {"selfplay.teams": [0] * 5 + [1] * 5}
    set_plan(monkeypatch, plan)
    puffer.train(env, TINY | settings | {"selfplay.enabled": False}, run_dir="run")
    set_plan(monkeypatch, plan | {"teams": plan["teams"][::-1]})
    with pytest.raises(ValueError, match="the agents"):
        puffer.evaluate("run")
