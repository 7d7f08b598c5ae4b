"""A Python env that does not keep to its spaces."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import configure

import puffer
from puffer.cli.bench import stepping_speed
from puffer.envs.python.contract import PythonContract
from puffer.errors import BadInput, RunFailed

BRIEF = {"vec.total_agents": 2, "train.total_timesteps": 256, "vec.num_threads": 1}
THING = {"size": np.zeros(1, np.float32), "kind": 1}
FAULTS = {
    "turned": {"view": np.zeros((3, 4, 4), np.uint8)},
    "late": {"day": 7},
    "large": {"things": (THING | {"size": np.zeros(2)},)},
    "nothing": {"things": None},
    "nan": {"things": (THING | {"size": np.float32([np.nan])},)},
}


class Shop(gymnasium.Env):
    observation_space = spaces.Dict(
        view=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        day=spaces.Discrete(7),
        things=spaces.Sequence(spaces.Dict(size=spaces.Box(0, 1), kind=spaces.Discrete(2))),
    )
    action_space = spaces.Dict(pick=spaces.Discrete(3), pay=spaces.Box(0, 1))

    def __init__(self, fault=""):
        self.fault = fault

    def seen(self, fault=""):
        obs = {"view": np.zeros((4, 4, 3), np.uint8), "day": 0, "things": (THING,)}
        obs |= FAULTS.get(fault, {})
        obs.pop(fault, None)
        return obs, {"action_mask": {"pik" if fault == "typo" else "pick": np.array([0, 1, 1])}}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.seen()

    def step(self, action):
        assert action["pick"], "masked"
        self.steps += 1
        assert self.fault != "nan" or self.steps < 2
        obs, info = self.seen(self.fault)
        return obs, 0.0, self.steps == 5, False, info


SHOP = f"python:{__name__}:Shop"


@pytest.mark.parametrize("vectorizer", ["sync", "workers"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("turned", "obs['view'] has the shape (3, 4, 4), and its space (4, 4, 3)"),
        ("day", "it gave no obs['day']"),
        ("late", "obs['day'] holds 7, outside its space of 0 to 6"),
        ("large", "obs['things'][i]['size'] has the shape (2,), and its space (1,)"),
        ("nothing", "obs['things'] is no sequence"),
        ("typo", "must have mask['pick']"),
    ],
)
def test_the_error_names_the_part_and_has_no_trace(fault, message, vectorizer):
    with pytest.raises(RunFailed) as refusal:
        puffer.train(Shop, BRIEF | {"env.fault": fault, "env.vectorizer": vectorizer})
    assert message in str(refusal.value) and "Traceback" not in str(refusal.value)


def test_a_nan_is_named_before_the_error_that_follows_it():
    with pytest.raises(RunFailed, match="NaN or infinite, and then raised AssertionError"):
        puffer.train(Shop, BRIEF | {"env.fault": "nan"})


def test_the_check_finds_a_choice_outside_its_space():
    checks = PythonContract(configure(SHOP, {"env.fault": "late"}), lambda: None).checks()
    assert "obs['day'] holds 7, outside its space of 0 to 6" in checks["steps"]()


class Week(gymnasium.Env):
    """Its last observation lies outside its space."""

    observation_space, action_space = spaces.Discrete(7, start=1), spaces.Discrete(2)

    def __init__(self, terminates=True):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.day = 1
        return self.day, {}

    def step(self, action):
        self.day += 1
        is_over = self.day == 8
        return self.day, 1.0, is_over and self.terminates, is_over and not self.terminates, {}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_only_an_observation_that_nothing_reads_may_lie_outside_its_space(mode):
    def make(terminates):
        if mode is None:
            return Week(terminates)
        return SyncVectorEnv([lambda: Week(terminates)] * 2, autoreset_mode=mode)

    assert puffer.train(make, BRIEF | {"env.terminates": True})["env/score"] == 7
    with pytest.raises(RunFailed, match="obs holds 8, outside its space of 1 to 7"):
        puffer.train(make, BRIEF | {"env.terminates": False})


def test_an_embeddings_id_outside_its_space_fails_the_run():
    settings = BRIEF | {"policy.encoders": "day:embedding"}
    policy, (obs, info) = (
        puffer.load_policy(puffer.train(Shop, settings)["run_dir"]),
        Shop().seen("late"),
    )
    with pytest.raises(BadInput, match="day holds 7, outside its space of 0 to 6"):
        policy.act(obs, mask=info["action_mask"])
    np.savez("shown", observations=[1, 8], actions=[0, 1])
    with pytest.raises(BadInput, match=r"in observations\[1\], obs holds 8, outside its space"):
        puffer.train(Week, BRIEF | {"policy.encoder": "embedding", "train.imitate": "shown.npz"})
    with pytest.raises(RunFailed, match="day holds 7, outside its space of 0 to 6"):
        puffer.train(Shop, settings | {"env.fault": "late"})


def test_timing_an_env_obeys_its_mask():
    assert stepping_speed(configure(SHOP, BRIEF), 16, 0.05) > 0


def test_a_batch_of_masks_may_be_a_list_of_dicts():
    policy = puffer.load_policy(puffer.train(Shop, BRIEF)["run_dir"])
    masks = [{"pick": np.array(flags)} for flags in ([0, 0, 1], [0, 1, 0])]
    assert policy.act([Shop().seen()[0]] * 2, mask=masks)[0]["pick"].tolist() == [2, 1]
