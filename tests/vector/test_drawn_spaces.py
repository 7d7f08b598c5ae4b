"""Whatever spaces an env has, training, recordings and `act` take them in the env's own form.

Gymnasium's `flatten`, `contains` and masked `sample` are the references.
"""

import contextlib
import functools
import tempfile
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from exported import compiled, in_onnx
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from oracle import Case
from support import configure, new_trainer, reference

import puffer
from puffer._core.bindings import LAYER_KINDS
from puffer.algorithms.imitation.demonstrations import read_demonstrations
from puffer.config.schema import BUILT_IN_NETWORKS, PolicySettings
from puffer.envs.batch import open_envs
from puffer.envs.python.gym_spaces import spaces_of
from puffer.envs.vector.interface import ACTION_KINDS
from puffer.errors import BadInput
from puffer.policy.distribution import Distribution
from puffer.policy.layers import graph_of
from puffer.policy.module import loaded_policy
from puffer.spaces import Angle, Pick

STEPS = 6
TINY = {"vec.total_agents": 4, "train.horizon": 8, "train.total_timesteps": 32}
TINY |= {"vec.num_threads": 1, "policy.hidden_size": 16, "policy.attention": True}

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=2).map(tuple)
starts = st.integers(-3, 3)
leaves = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=starts),
    st.builds(
        lambda x, at: spaces.MultiDiscrete(np.full(x, 3), start=np.full(x, at)), shapes, starts
    ),
    st.builds(spaces.MultiBinary, shapes),
    st.builds(spaces.Box, st.just(-2), st.just(3), shapes, st.sampled_from(["f4", "f8", "i8"])),
    st.builds(spaces.Box, st.just(0), st.just(3), shapes, st.just(np.uint8)),
)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.lists(inner, min_size=1, max_size=3).map(lambda x: spaces.Dict([*zip("zab", x)]))  # noqa: B905
    ),
    max_leaves=3,
)


def parts_of(space, value=None, path=()):
    """Each leaf's path and space, and its part of a value."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(path, space, value)]
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    own = ((space[key], None if value is None else value[key], (*path, key)) for key in keys)
    return [part for each in own for part in parts_of(*each)]


def only(space, action):
    """The mask, in Gymnasium's form, that allows just this action. A box can have none."""
    if isinstance(space, spaces.Dict):
        return {key: only(each, action[key]) for key, each in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(only, space, action))
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(only(space[index], each) for index, each in enumerate(action))
    if isinstance(space, spaces.Discrete):
        return np.int8(np.arange(space.n) + space.start == action)
    return np.int8(action) if isinstance(space, spaces.MultiBinary) else None


def obeys(space, mask, action):
    pairs = zip(parts_of(space, action), parts_of(space, space.sample(mask)), strict=True)
    return all(isinstance(x, spaces.Box) or np.array_equal(a, b) for (_, x, a), (*_, b) in pairs)


class Drawn(gymnasium.Env):
    def __init__(self, observations, actions, is_masked):
        self.observation_space, self.action_space, self.is_masked = observations, actions, is_masked

    def reset(self, *, seed=None, options=None):
        self.wanted = self.action_space.sample()
        self.mask = only(self.action_space, self.wanted) if self.is_masked else None
        return self.observation_space.sample(), {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.mask is None or obeys(self.action_space, self.mask, action), action
        obs, info = self.reset()
        return obs, 1.0, False, False, info


def batch_of(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def side_by_side(space, values):
    rows = ([np.ravel(part) for *_, part in parts_of(space, each)] for each in values)
    return np.array([np.hstack(row) for row in rows], float)


def by_name(stem, space, values):
    parts = parts_of(space, batch_of(space, values))
    return {".".join(map(str, (stem, *path))): part for path, _, part in parts}


def as_dataset(env, seen, taken, masks):
    import minari
    from minari.data_collector import EpisodeBuffer

    episode = EpisodeBuffer(
        observations=batch_of(env.observation_space, [*seen, seen[0]]),
        actions=batch_of(env.action_space, taken),
        rewards=[0.0] * STEPS,
        terminations=[False] * (STEPS - 1) + [True],
        truncations=[False] * STEPS,
        infos={"action_mask": np.array([*masks, masks[0]])} if masks.size else None,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of authors and links
        minari.create_dataset_from_buffers(
            "drawn-v0",
            [episode],
            observation_space=env.observation_space,
            action_space=env.action_space,
        )
    return "minari:drawn-v0"


@settings(max_examples=20, phases=[Phase.generate])
@given(observations=nested, actions=nested, is_masked=st.booleans(), is_vector=st.booleans())
@pytest.mark.usefixtures("one_torch_thread")
def test_training_recordings_and_act_agree(observations, actions, is_masked, is_vector):
    observations.seed(0), actions.seed(0)
    env = Drawn(observations, actions, is_masked)

    def make():
        new = lambda: Drawn(observations, actions, is_masked)  # noqa: E731
        return SyncVectorEnv([new] * 4) if is_vector else new()

    seen, taken, masks = zip(
        *((env.reset()[0], env.wanted, env.mask) for _ in range(STEPS)), strict=True
    )
    flat = np.array([spaces.flatten(observations, each) for each in seen], np.float32)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MINARI_DATASETS_PATH", folder)
        policy = puffer.load_policy(puffer.train(make, TINY)["run_dir"])
        check_acting(policy, env, seen, masks, flat)
        if np.ptp(flat, axis=0).any():  # or else a recording is refused as a mistake
            check_recordings(make, env, seen, taken, masks, flat)


def check_acting(policy, env, seen, masks, flat):
    space, batch = env.action_space, batch_of(env.observation_space, seen)
    expected = policy(torch.tensor(flat))[0].detach().numpy()
    sides = side_by_side(env.observation_space, seen)
    for obs in (
        batch,
        list(seen),
        *[sides] * (sides.shape != flat.shape and isinstance(batch, tuple)),
    ):
        np.testing.assert_allclose(policy(obs)[0].detach(), expected, atol=1e-5)
    chosen = policy.act(batch, mask=list(masks), greedy=True)[0]
    together = iterate(batch_space(space, STEPS), torch.utils._pytree.tree_map(np.asarray, chosen))
    for obs, mask, among in zip(seen, masks, together, strict=True):
        action = policy.act(obs, mask=mask, greedy=True)[0]
        assert space.contains(action) and (mask is None or obeys(space, mask, action))
        np.testing.assert_allclose(*side_by_side(space, [action, among]), atol=1e-5)


def check_recordings(make, env, seen, taken, masks, flat):
    observations, actions = env.observation_space, env.action_space
    config = configure(reference(make), TINY)
    with contextlib.closing(open_envs(config)) as batch:
        own, sides = batch.envs.spaces, side_by_side(actions, taken)
        flags = np.array([own.views[0].mask_flags(each) for each in masks])[:, : own.mask_size]
        more = {"action_masks": flags} if own.masked else {}
        np.savez(
            "named",
            **by_name("observations", observations, seen),
            **by_name("actions", actions, taken),
            **more,
        )
        np.savez("flat", observations=flat, actions=sides, **more)
        np.savez("plain", observations=side_by_side(observations, seen), actions=sides, **more)
        for name in "named.npz", "flat.npz", "plain.npz", as_dataset(env, seen, taken, flags):
            data = read_demonstrations(name, batch.envs, False)
            np.testing.assert_array_equal(own.as_numbers(data.obs), flat, name)
            np.testing.assert_allclose(data.actions + (own.action_starts or 0), sides, 1e-6, 1e-6)
            np.testing.assert_array_equal(data.masks, flags, name)


@st.composite
def networks(draw):
    """Spaces with a set or a grid, a choice among its rows or cells, and a policy's settings."""
    rows, fields, each, others = (draw(st.integers(*x)) for x in ((4, 9), (1, 9), (1, 3), (0, 1)))
    policy = {"network": draw(st.sampled_from(BUILT_IN_NETWORKS))}
    policy |= {"critic": draw(st.sampled_from(["shared", "separate"]))}
    policy |= {"layer_norm": draw(st.booleans())}
    kind = draw(st.sampled_from(["sequence", "table", "conv", "grid"]))
    is_declared = draw(st.booleans())
    rest = spaces.Box(-1, 1, (2,))
    if kind == "conv":
        part, rows = spaces.Box(0, 3, (rows, 2, fields), np.uint8), 2 * rows
        policy |= {"encoders": "among:conv", "conv_padding": True, "conv_layout": "channels_last"}
        policy |= {"conv_channels": [draw(st.integers(5, 20))]}
    elif kind == "grid":  # perhaps a stack of frames, and perhaps beside one that is not picked
        frames, is_first = [2] * draw(st.integers(0, 1)), not is_declared and draw(st.booleans())
        shape = (*frames, *((fields, rows, 3) if is_first else (rows, 3, fields)))
        part, rows = spaces.Box(0, 1, shape, draw(st.sampled_from(["u1", "f4"]))), 3 * rows
        rest = draw(st.sampled_from([rest, spaces.Box(0, 9, (2, 2), np.uint8)]))
        policy |= {"encoder": "grid", "conv_layout": f"channels_{'first' if is_first else 'last'}"}
        policy |= {"grid_channels": draw(st.sampled_from([8, 5, 18]))}
        policy |= {"grid_blocks": draw(st.integers(0, 2))}
    else:
        part = spaces.Box(0, 2, (rows, fields), np.uint8)  # with few fields, some rows are empty
        part = spaces.Sequence(spaces.Box(-1, 1, (fields,))) if kind == "sequence" else part
        policy |= {"encoders": "among:set", "set_size": draw(st.integers(5, 20)), "set_slots": rows}
    pick = Pick(rows, "among", each, others)
    choices = [pick if is_declared else spaces.Discrete(pick.n)] * draw(st.integers(1, 2))
    further = st.lists(leaves.filter(lambda x: spaces.flatdim(x) > 1), max_size=2)
    actions = draw(st.permutations(choices + draw(further)))
    return spaces.Dict(among=part, rest=rest), spaces.Tuple(actions), policy


class Dealt(Drawn):
    """Its masks allow about two choices in three, and its episodes are short."""

    @functools.cached_property
    def flags(self):
        own = spaces_of(self.observation_space, self.action_space, PolicySettings())
        return sum(own.choice_sizes)

    def reset(self, *, seed=None, options=None):
        mask = self.action_space.np_random.random(self.flags) < 0.7
        obs = self.observation_space.sample()
        if isinstance(obs["among"], tuple):
            obs["among"] = obs["among"][1:5]  # which may be none, and fit in its slots
        return obs, {"action_mask": mask if self.is_masked else None}

    def step(self, action):
        obs, info = self.reset()
        return obs, 1.0, self.action_space.np_random.random() < 0.2, False, info


def check_network(observations, actions, policy, is_masked, export):
    observations.seed(0), actions.seed(0)
    env = reference(lambda: Dealt(observations, actions, is_masked))
    own = TINY | {f"policy.{key}": value for key, value in policy.items()}
    with contextlib.closing(new_trainer(env, own)) as trainer:
        case = Case.of(trainer)
        case.check_outputs()
        case.check_gradient()
    net, rollout = case.architecture, case.rollout
    assert net.pointers
    obs = net.as_numbers(rollout.obs[rollout.active]).astype("f")
    masks = rollout.masks[rollout.active] if is_masked else None
    theirs = loaded_policy(net, case.weights)
    outputs = theirs(torch.tensor(obs))[0].detach()
    allowed = None if masks is None else torch.tensor(masks)
    expected = Distribution(net, outputs, theirs.log_std, allowed).choose(greedy=True)
    state = np.zeros((len(obs), theirs.state_size // len(net.towers)), "f")
    found = export(net, case.weights)(obs, masks, state)[0]
    np.testing.assert_allclose(found, expected.detach(), atol=1e-3)
    return net


def through_header(net, weights):
    library, act = compiled(net, weights, "-O0", with_value=True)
    assert library.self_test()
    return act


@settings(max_examples=10, phases=[Phase.generate])
@given(drawn=networks(), is_masked=st.booleans())
@pytest.mark.usefixtures("one_torch_thread")
def test_networks_agree_with_the_oracle_and_the_header(drawn, is_masked):
    check_network(*drawn, is_masked, through_header)


EVERY_LAYER = (
    spaces.Dict(
        among=spaces.Box(0, 1, (4, 2), np.uint8),
        crowd=spaces.Box(0, 1, (3, 2), np.uint8),
        board=spaces.Box(0, 1, (3, 3, 2)),
        floor=spaces.Box(0, 1, (3, 3, 2), np.uint8),
        map=spaces.Box(0, 1, (5, 5), np.uint8),
        word=spaces.Discrete(5),
        rest=spaces.Box(-1, 1, (2,)),
    ),
    spaces.Tuple([spaces.Discrete(19), Pick(4, "among", 2, 1), spaces.Box(-1, 1, (1,)), Angle()]),
    {"encoders": "crowd:set, board:conv, floor:grid, map:grid, word:embedding", "set_size": 6}
    | {"conv_padding": True, "conv_channels": [5], "conv_blocks": 1, "grid_blocks": 1}
    | {"network": "mingru", "layer_norm": True},
)


@pytest.mark.usefixtures("one_torch_thread")
def test_one_network_has_every_kind_of_layer_and_head():
    """But for the LSTM, since it has the other recurrent kind. A new kind must be added to it."""
    net = check_network(*EVERY_LAYER, True, through_header)
    assert {layer.kind for layer in graph_of(net)} == set(LAYER_KINDS) - {"lstm"}
    assert set(net.action_kinds) == set(ACTION_KINDS)
    picked = {(net.encoders[x.part].kind, x.is_declared, x.by_query) for x in net.pointers}
    assert picked >= {("set", True, False), ("conv", False, True), ("grid", False, False)}
    assert any(x.name.endswith(".flat") for x in graph_of(net)), "a grid that is not picked"


@pytest.mark.usefixtures("one_torch_thread")
@pytest.mark.slow
def test_that_network_agrees_with_onnx():
    """An export takes seconds, so no others are drawn."""
    check_network(*EVERY_LAYER, True, lambda *given: in_onnx(*given)[2])


class Cards(Drawn):
    def __init__(self):
        mask = spaces.Dict(bet=spaces.MultiBinary(3))
        seen = spaces.Dict(hand=spaces.Tuple([spaces.Discrete(9)] * 2), action_mask=mask)
        super().__init__(seen, spaces.Dict(bet=spaces.Discrete(3, start=1)), False)


CARDS = {
    "observations.hand.0": [1, 2],
    "observations/hand/1": [3, 4],
    "observations.action_mask.bet": [[1, 1, 0], [0, 1, 1]],
    "actions.bet": [1, 3],
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions.bet": [3, 3]}, r"in actions\[0\], 3 is masked"),
        ({"action_masks.bet": [[1, 1, 1], [1, 1, 0]]}, r"in actions\[1\], 3 is masked"),
        ({"actions.bet": None, "actions.call": [1, 1]}, r"no action\['bet'\]"),
        ({"observations.hand.0": None}, r"no obs\['hand'\]\[0\]"),
        ({"observations.hand.0": [1, 9]}, "holds 9, outside its space of 0 to 8"),
        ({"observations.hand.0": [1]}, "not in a batch like the rest"),
        ({"observations": np.zeros((2, 5))}, "has both observations and observations.hand.0"),
        ({"actions.bet": None, "actions": [{"bet": 1}] * 2}, "Python objects.*named actions.NAME"),
    ],
)
def test_a_recording_in_parts_is_refused_by_its_cause(changes, message):
    np.savez("shown", **{key: x for key, x in (CARDS | changes).items() if x is not None})
    with pytest.raises(BadInput, match=message):
        puffer.train(Cards, TINY | {"train.imitate": "shown.npz"})
