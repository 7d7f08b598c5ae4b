"""A warm start into an env that has gained inputs or actions. See test_trained_on.py too."""

import random
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
import torch
from exported import compiled
from gymnasium import spaces
from oracle import Case
from support import ENVS, SMALL, reference

import puffer
from puffer.errors import BadInput
from puffer.networks import SmallConv
from puffer.spaces import Angle, Pick

TINY = {"vec.total_agents": 2, "vec.num_threads": 1, "train.horizon": 4}
TINY |= {"train.total_timesteps": 16, "train.exploration": 0}
SAC = {"train.algorithm": "sac", "sac.learning_starts": 4, "sac.batch_size": 4}
ENCODERS = {"ids": "embedding", "table": "set", "picture": "conv", "planes": "grid"}
ROWS = 6


class Item(NamedTuple):
    kind: str
    size: int = 2
    count: int = 3  # of its rows or its entries

    @property
    def space(self):
        size, count = self.size, self.count
        return {
            "floats": lambda: spaces.Box(-1, 1, (size,)),
            "raw": lambda: spaces.Box(500, 900, (size,)),
            "table": lambda: spaces.Box(-9, 9, (count, size)),
            "things": lambda: spaces.Sequence(spaces.Box(-9, 9, (size,)), stack=True),
            "picture": lambda: spaces.Box(0, 255, (6, 6, size), np.uint8),
            "planes": lambda: spaces.Box(0, 1, (size, 6, 6)),
            "ids": lambda: spaces.MultiDiscrete([count] * size),
            "choices": lambda: spaces.MultiDiscrete([count] * size, start=[-1] * size),
            "box": lambda: spaces.Box(2, 10, (size,)),
            "pick": lambda: Pick(count, "b", others=size),
            "angle": lambda: Angle(0, 6, (size,)),
        }[self.kind]()

    def grown(self, rng):
        return Item(self.kind, self.size + rng.randrange(3), self.count + rng.randrange(3))

    def draw(self, rng):
        """Some of a table's rows are empty."""
        space = self.space
        space.seed(rng.randrange(1 << 30))
        if self.kind == "things":
            return space.sample(mask=(rng.randrange(1, 4), None))
        return space.sample() * (
            np.c_[[1, 0, 1, 1, 1][: self.count]] if self.kind == "table" else 1
        )

    def around(self, old, rng):
        """A value that holds an old one. All else in it is noise, but that no thing is added."""
        new = self.draw(rng)
        if self.kind in ("things", "table"):
            new = np.float32([rng.uniform(-9, 9) for _ in range(len(old) * self.size)])
            new = new.reshape(len(old), -1) * old.any(axis=1, keepdims=True)
            new = np.pad(new, [(0, (self.count - len(old)) * (self.kind == "table")), (0, 0)])
        new[tuple(map(slice, old.shape))] = old
        return new


def space_of(items):
    """One with no name is the whole space."""
    named = [(name, item.space) for name, item in items.items()]
    return named[0][1] if "" in items else spaces.Dict(named)


class Drawn(gymnasium.Env):
    def __init__(self, seen, moves, is_masked=False):
        self.seen, self.rng = seen, random.Random(0)
        self.observation_space, self.action_space = space_of(seen), space_of(moves)
        entries = sum(x.size * x.count for x in moves.values() if x.kind == "choices")
        self.info = {"action_mask": np.arange(entries) % 3 < 2} if is_masked and entries else {}

    def reset(self, *, seed=None, options=None):
        obs = {name: item.draw(self.rng) for name, item in self.seen.items()}
        return obs.get("", obs), self.info

    def step(self, action):
        obs, info = self.reset()
        return obs, self.rng.random(), False, False, info


def trained(seen, moves, settings=None, run="old", is_masked=False):
    named = {name: ENCODERS[x.kind] for name, x in seen.items() if x.kind in ENCODERS}
    own = {"policy.encoders": ", ".join(map(":".join, named.items()))} if named else {}
    own = {"policy.encoder": named[""]} if "" in named else own
    if run == "old":
        own |= {"policy.hidden_size": 16, "train.learning_rate": 0.03}
    else:
        own |= {"load_model_path": "old", "train.learning_rate": 0}
    settings = TINY | own | (settings or {})
    if settings.get("train.algorithm") == "sac":
        del settings["train.exploration"]
    puffer.train(make := lambda: Drawn(seen, moves, is_masked), settings, run_dir=run)
    (policy := puffer.load_policy(run)).make = make  # a lambda is found only while it is kept
    return policy


def draw_growth(rng, kinds, whole, count):
    """Some items, and those grown and shuffled among new ones."""
    names = [""] if count == 0 else rng.sample("abc", count)
    old = {name: Item(next(kinds)) for name in names}
    new = [(name or whole, item.grown(rng)) for name, item in old.items()]
    new += [(name, Item(next(kinds))) for name in "xy"[: rng.randrange(1, 3)]]
    return old, dict(rng.sample(new, len(new)))


def dealt(rng, first, kinds):
    yield first
    while True:
        yield from rng.sample(kinds, len(kinds))


def through(policy, batches):
    """The outputs and the values, once a recurrent policy has seen all."""
    state = None
    for batch in batches:
        outputs, values, following = policy([each.get("", each) for each in batch], state)
        state, last = following, state
    return outputs, values, last


def chances(policy, moves, obs, state):
    """By the action's name, as [rows, dims, entries]."""
    choices = {name: x for name, x in moves.items() if x.kind == "choices"}
    sizes = [x.size * x.count for x in choices.values()]
    mask = np.ones((ROWS, sum(sizes)), bool)
    each = policy.probabilities(obs, state, mask).split(sizes, 1) if choices else ()
    return {name: own.view(ROWS, x.size, -1) for (name, x), own in zip(choices.items(), each)}  # noqa: B905


INPUTS = ("floats", "raw", "table", "things", "picture", "planes", "ids", "choices")
NETWORKS = (
    {},
    {"policy.network": "lstm", "policy.critic": "separate"},
    {"policy.network": "mingru", "policy.layer_norm": True},
    {"policy.activation": "tanh", "policy.scale_actions": False},
    SAC,
)


@pytest.mark.parametrize("seed", range(3 * len(INPUTS)))
@pytest.mark.usefixtures("one_torch_thread")
def test_a_grown_policy_gives_the_old_outputs_and_can_learn_the_rest(seed):
    """Each kind of input is the whole observation, its only part, and one of three."""
    rng, settings = random.Random(seed), NETWORKS[seed % len(NETWORKS)]
    inputs = dealt(rng, INPUTS[seed % len(INPUTS)], INPUTS)
    kinds = ["choices", "box"] if settings is SAC else ["choices", "choices", "box", "angle"]
    seen, more_seen = draw_growth(rng, inputs, "obs", (0, 1, 3)[seed // len(INPUTS) % 3])
    moves, more_moves = draw_growth(rng, dealt(rng, kinds[0], kinds), "action", seed % 4)
    old = trained(seen, moves, settings, is_masked=seed % 3 == 0)
    if "" in seen and seen[""].kind in ENCODERS:  # which would now be that of every part it fits
        kinds = ENCODERS | {"things": "set"}
        named = (f"{k}:{kinds.get(x.kind, 'linear')}" for k, x in more_seen.items())
        settings = settings | {"policy.encoders": ", ".join(named)}
    new = trained(more_seen, more_moves, settings, "new", is_masked=seed % 2 == 0)

    def around(obs):
        own = {name or "obs": value for name, value in obs.items()}
        return {k: x.around(own[k], rng) if k in own else x.draw(rng) for k, x in more_seen.items()}

    before = [[{k: x.draw(rng) for k, x in seen.items()} for _ in range(ROWS)] for _ in range(2)]
    after, redrawn = ([[*map(around, batch)] for batch in before] for _ in range(2))
    (_, old_values, old_state), (_, values, state) = through(old, before), through(new, after)
    torch.testing.assert_close(values, old_values)
    last = [each.get("", each) for each in before[-1]]
    assert_same_actions((old, moves, last, old_state), (new, more_moves, after[-1], state))
    assert_can_learn(new, after, redrawn)


def assert_same_actions(before, after):
    taken = []
    for policy, moves, obs, state in before, after:
        entries = sum(policy.architecture.choice_sizes)
        actions = policy.act(obs, state, np.ones((ROWS, entries)) if entries else None, True)[0]
        taken.append({"action": actions} if "" in moves else actions)
    odds = [{k or "action": x for k, x in chances(*side).items()} for side in (before, after)]
    for name, item in after[1].items():
        old, new = taken[0].get(name, torch.empty(ROWS, 0)), taken[1][name]
        dims = old.shape[1]
        torch.testing.assert_close(new[:, :dims], old, check_dtype=False)
        assert (new[:, dims:] == {"choices": 0, "box": 6, "angle": 3}[item.kind]).all()
        if name in odds[0]:
            kept = odds[1][name][:, :dims, : odds[0][name].shape[2]]
            torch.testing.assert_close(kept / kept.sum(2, keepdim=True), odds[0][name])
            assert (kept.sum(2) > (0.5 if after[0].architecture.pointers else 0.9)).all()
        if name in odds[1]:
            assert (odds[1][name][:, dims:] > 0.01).all()


def assert_can_learn(policy, batches, redrawn):
    """One step of descent gives the new inputs an effect, and every tensor a gradient."""
    optimizer = torch.optim.SGD(policy.parameters(), 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        outputs, values, _ = through(policy, batches)
        ((outputs - 1).square().mean() + (values - 1).square().mean()).backward()
        optimizer.step()
    assert all(x.grad.any() for name, x in policy.named_parameters() if name != "log_std")
    assert not torch.equal(through(policy, batches)[0], through(policy, redrawn)[0])


FLAT, BOX, PICTURE = Item("floats"), {"push": Item("box")}, Item("picture")


class Shaped(NamedTuple):
    shape: tuple
    kind: str = "floats"

    @property
    def space(self):
        return spaces.Box(0, 1, self.shape)

    def draw(self, rng):
        return np.full(self.shape, rng.random(), np.float32)


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        (
            {"a": FLAT, "b": FLAT},
            {"a": FLAT, "c": FLAT},
            {},
            r"parts of obs = .*'b'.*put that back",
        ),
        ({"a": Item("raw", 3)}, {"a": Item("raw"), "b": FLAT}, {}, r"shape of obs\['a'\] = \(3,\)"),
        ({"a": Item("ids", 2, 4)}, {"a": Item("ids")}, {}, "ids of a = 0 to 3, not 0 to 2"),
        ({"": FLAT}, {"a": FLAT, "b": Item("floats", 3)}, {}, "Call the part .* obs"),
        ({"": FLAT}, dict.fromkeys("ab", Item("floats", 1)) | {"c": FLAT}, {}, "Call the part"),
        ({"": Shaped((3, 3))}, {"": Shaped((4, 4))}, {}, "along several axes"),
        (
            {"a": Shaped((6, 6, 2), "picture")},
            {"a": Shaped((6, 7, 2), "picture")},
            {},
            "only channels",
        ),
        ({"a": Shaped((3, 2))}, {"a": Item("table")}, {}, "give --policy.encoders=a:linear"),
        (
            {"a": FLAT, "b": FLAT},
            dict.fromkeys("abc", FLAT),
            {"policy.critic_only_inputs": 2},
            "critic alone",
        ),
        (
            {"": Shaped((2, 6, 6))},
            {"": Shaped((3, 6, 6))},
            {"policy.network": SmallConv},
            "only actions",
        ),
    ],
)
def test_what_has_shrunk_or_is_ambiguous_is_refused_by_name(old, new, settings, message):
    trained(old, BOX, settings)
    with pytest.raises(BadInput, match=message):
        trained(new, BOX, run="new")


def test_a_picture_that_was_alone_keeps_its_layers_beside_new_parts_and_a_critic(build_trainer):
    rng, seen = random.Random(0), {"a": FLAT, "b": PICTURE, "c": FLAT}
    old = trained({"b": PICTURE}, BOX, {"policy.critic": "shared"})
    own = {"policy.critic": "separate", "policy.critic_only_inputs": 2}
    new, obs = trained(seen, BOX, own, "new"), {name: x.draw(rng) for name, x in seen.items()}
    torch.testing.assert_close(new([obs]), old([{"b": obs["b"]}]))
    assert compiled(new.architecture, new.weights(), "-O0")[0].self_test() == 1
    own |= {"load_model_path": "new", "policy.encoders": "b:conv", "policy.hidden_size": 16}
    Case.of(build_trainer(reference(new.make), TINY | own)).check_gradient()
    assert puffer.train(None, {"train.total_timesteps": 32}, resume="new")


def test_a_network_of_ones_own_gains_actions():
    picture, obs = {"": Shaped((2, 6, 6))}, torch.rand(1, 2, 6, 6)
    old = trained(picture, BOX, {"policy.network": SmallConv})
    new = trained(picture, {"lift": Item("box")} | BOX, run="new")
    torch.testing.assert_close(new(obs)[0][:, 2:], old(obs)[0])


def test_new_inputs_get_statistics_through_a_resume_and_the_old_keep_theirs(caplog):
    old = trained({"a": PICTURE, "b": Item("raw")}, BOX).weights()
    seen = {"z": Item("raw", 1), "a": PICTURE, "b": Item("raw", 3)}
    caplog.clear()
    first = trained(seen, BOX, run="new")
    puffer.train(None, {"train.total_timesteps": 400}, resume="new")
    new = puffer.load_policy("new").weights()
    assert (new["obs_offset"] != first.weights()["obs_offset"]).sum() == 2
    (notice,) = (x for x in caplog.messages if "grown" in x)
    assert notice.endswith("obs['z'] is new; the shape of obs['b']: (2,) before, (3,) now")
    for name in "obs_offset", "obs_scale":
        np.testing.assert_array_equal(new[name][1:-1], old[name])
    np.testing.assert_allclose(new["obs_offset"][[0, -1]], 700, atol=50)
    np.testing.assert_allclose(1 / new["obs_scale"][[0, -1]], 133, atol=30)


AUCTION, FOUND = str(ENVS / "auction.c"), {"env.declared": False}
EACH = FOUND | {"env.each": 2, "env.others": 1}


def auction(run, settings):
    rate = {"train.learning_rate": 0.03} if run == "old" else {"train.learning_rate": 0}
    own = (
        {"policy.hidden_size": 8, "policy.set_size": 8}
        if run == "old"
        else {"load_model_path": "old"}
    )
    puffer.train(AUCTION, TINY | rate | own | settings, run_dir=run)
    return puffer.load_policy(run)


@pytest.mark.parametrize(
    ("old", "new", "entries"),
    [
        (
            {"env.others": 1},
            {"env.slots": 8, "env.each": 2, "env.others": 2},
            [0, 2, 4, 6, 8, 10, 16],
        ),
        (FOUND, {"env.slots": 9}, range(6)),
        (FOUND, {"env.declared": True}, range(6)),
        ({}, FOUND, range(6)),
        (EACH, {"env.others": 5}, range(13)),
        (EACH, {"env.slots": 11, "env.each": 1, "env.others": 2}, range(13)),
        (EACH | {"policy.picks": "none"}, {"policy.picks": "auto"}, range(13)),
    ],
    ids=str,
)
def test_picks_grow_and_those_that_were_found_stay_as_they_were(old, new, entries, build_trainer):
    before, after = auction("old", old), auction("new", new)
    obs = torch.rand(ROWS, before.architecture.obs_size)
    wide = torch.nn.functional.pad(obs, (0, after.architecture.obs_size - obs.shape[1]))
    (expected, *_), (outputs, *_) = before(obs), after(wide)
    torch.testing.assert_close(outputs[:, [0, 1, *np.add(entries, 2), -1]], expected)
    assert (outputs[:, 2:-1].softmax(1)[:, entries].sum(1) > 0.6).all()
    assert puffer.train(None, {"train.total_timesteps": 32}, resume="new")
    if after.architecture.found and "env.slots" in new:
        own = old | new | {"load_model_path": "new", "policy.hidden_size": 8, "policy.set_size": 8}
        own |= {"policy.attention": after.architecture.settings.attention}
        Case.of(build_trainer(AUCTION, SMALL | own)).check_gradient()
        assert compiled(after.architecture, after.weights(), "-O0")[0].self_test() == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ({}, {"env.others": 1}, "among lots had no other entries.*a choice of their own"),
        (
            {"env.each": 2},
            {"env.each": 1, "env.slots": 20},
            r"pick of action\['lot'\] = 2 for each",
        ),
        (EACH, {"env.slots": 7}, "rows of lots, and its entries may have moved"),
    ],
)
def test_a_pick_whose_old_outputs_cannot_be_kept_is_refused(old, new, message):
    auction("old", old)
    with pytest.raises(BadInput, match=message):
        auction("new", new)


def test_picks_follow_their_actions_and_parts_to_other_places():
    seen, rng = {"b": Item("table", 2, 4), "c": Item("things")}, random.Random(0)
    moves = {"found": Item("choices", 1, 4), "aim": Item("pick", 1, 4), **BOX}
    old = trained(seen, moves, {"policy.set_slots": 4})
    obs = [{name: x.draw(rng) for name, x in seen.items()} for _ in range(ROWS)]
    more = {"drop": Item("pick", 2, 4)} | dict(reversed(moves.items()))
    seen = {"a": FLAT} | dict(reversed(seen.items()))
    for slots in 3, 6:
        new = trained(seen, more, {"policy.set_slots": slots}, f"new{slots}")
        outputs = new([each | {"a": FLAT.draw(rng)} for each in obs])[0]
        torch.testing.assert_close(outputs[:, [*range(11, 15), *range(6, 11), 15, 16]], old(obs)[0])
        assert (outputs[:, :6].softmax(1)[:, 4] > 0.8).all()
        assert slots > 4 or compiled(new.architecture, new.weights(), "-O0")[0].self_test() == 1


@pytest.mark.parametrize(
    ("shapes", "entries", "settings"),
    [
        ([(6, 6, 5), (6, 6, 6)], [36, 50], {}),
        ([(6, 6, 2), (6, 6, 3)], [5, 36], {}),
        ([(6, 6, 2), (6, 6, 3)], [5, 36], {"policy.encoder": "grid"}),
        ([(6, 6), (3, 6, 6)], [37, 37], {}),
    ],
    ids=str,
)
def test_a_grid_is_read_as_it_was_where_auto_would_now_choose_otherwise(shapes, entries, settings):
    old, new = (
        trained({"": Shaped(shape)}, {"": Item("choices", 1, count)}, own, run)
        for shape, count, own, run in zip(
            shapes, entries, (settings, {}), ("old", "new"), strict=True
        )
    )
    obs = torch.rand(ROWS, *shapes[1])
    inner = obs[..., : shapes[0][2]] if len(shapes[0]) == 3 else obs[:, 0]
    torch.testing.assert_close(new(obs)[0][:, : entries[0]], old(inner)[0])
    assert puffer.train(None, {"train.total_timesteps": 32}, resume="new")


@pytest.mark.parametrize("attends", [False, True])
def test_sets_gain_attention_and_others_to_attend_to(attends):
    rng, table = random.Random(0), Item("table")
    old = trained(dict.fromkeys("ab", table), BOX, {"policy.attention": attends})
    new = trained(dict.fromkeys("bca", table), BOX, {"policy.attention": True}, "new")
    obs = [{name: table.draw(rng) for name in "abc"} for _ in range(ROWS)]
    torch.testing.assert_close(new(obs), old(obs))


def test_a_grown_run_starts_at_the_old_score_and_learns_to_use_what_is_new():
    def score(run, steps, settings):
        settings |= {"train.total_timesteps": steps, "vec.num_threads": 1}
        settings |= {"vec.total_agents": 64, "train.horizon": 8}
        puffer.train(str(ENVS / "doors.c"), settings, run_dir=run)
        return puffer.evaluate(run, episodes=1000)["score"]

    grown = {"load_model_path": "old", "env.grown": True}
    assert score("old", 10_000, {"policy.hidden_size": 32}) > 0.97
    assert score("first", 1, {**grown}) > 0.95
    with pytest.raises(BadInput, match=r"shape of obs = \(1,\), not \(2,\).*load-model-path"):
        puffer.evaluate("old", {"env.grown": True})
    assert score("honest", 200_000, {**grown}) > 1.85
    assert score("noise", 200_000, grown | {"env.honest": False}) < 1.1
