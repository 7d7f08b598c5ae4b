"""The bonus for new observations."""

import collections

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import ENVS, KEEP_ALL, MEDLEY, QUIZ, SMALL, collected, rewind, trained, weights_of

import puffer
from puffer._core import bindings
from puffer.learning.novelty import Explorer, grids_of

SEA, VAULT, BOILER = (f"{ENVS}/gauntlet/{n}.c" for n in ("deep_sea", "vault", "boiler"))
LOST = SMALL | {"env.arm": 40, "env.max_steps": 20}


def cells_of(trainer, rollout):
    cells, pool = np.zeros(rollout.rewards.shape, np.uint64), trainer.batch.pool
    for grid in grids_of(trainer.batch, rollout):
        rollout.core.find_cells(pool, *grid, cells)
    return cells


def test_it_finds_what_chance_does_not():
    settings = {"env.size": 18, "train.total_timesteps": 200_000, "policy.hidden_size": 32}
    # About three seeds in four find it so soon, and which do depends on the CPU's rounding.
    scores = (puffer.train(SEA, settings | {"seed": seed})["env/score"] for seed in range(4))
    assert any(score > 0.9 for score in scores)
    assert puffer.train(SEA, settings | {"train.exploration": 0})["env/score"] < 0.01


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("squared", {"env.size": 3}),
        (SEA, {"env.size": 3}),
        (QUIZ, {"env.agents": 2, "env.idle": 0.3}),
    ],
)
def test_novelty_matches_its_definition(build_trainer, env, settings):
    trainer = build_trainer(env, SMALL | settings)
    rollout = collected(trainer)
    cells, novelty = cells_of(trainer, rollout), np.empty_like(rollout.rewards)
    recent = np.zeros((len(rollout), rollout.shape.rows, bindings.RECENT_CELLS), np.uint16)
    rollout.core.count_visits(rollout.blocks, cells, np.zeros(2**22, np.uint32), recent, novelty)
    counts, seen, expected = collections.Counter(), collections.defaultdict(set), 0 * novelty
    for segment, step, row in np.ndindex(novelty.shape):
        at, own = (segment, step, row), seen[segment, row]
        if has_ended := rollout.terminated[at] or rollout.truncated[at]:
            own.clear()
        if rollout.active[segment, step + 1, row] and cells[at] not in own:
            own.add(cells[at])
            counts[cells[at]] += 1
            expected[at] = 0 if has_ended else counts[cells[at]] ** -0.5
    assert expected.any()
    np.testing.assert_allclose(novelty, expected, rtol=1e-6)


@pytest.mark.parametrize(("env", "settings"), [("squared", {}), (SEA, {"env.size": 12})])
def test_each_state_of_a_grid_has_a_cell_of_its_own(build_trainer, env, settings):
    trainer = build_trainer(env, SMALL | settings)
    rollout = collected(trainer)
    rows = rollout.obs[:, 1:].reshape(-1, rollout.obs.shape[-1])
    pairs = set(zip(map(bytes, rows), cells_of(trainer, rollout).flat, strict=True))
    assert len(pairs) == len({row for row, _ in pairs}) == len({cell for _, cell in pairs}) > 20


class Dot(gymnasium.Env):
    """A bright square at one of four places, under a little noise."""

    observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        picture = self.np_random.integers(8, size=(32, 32, 3), dtype=np.uint8)
        picture[8 * action :][:4, :4] = 255
        return picture, 0.0, False, False, {}


def test_a_pictures_cell_ignores_noise(build_trainer):
    trainer = build_trainer(f"python:{__name__}:Dot", SMALL)
    rollout = collected(trainer)
    pairs = set(zip(rollout.actions.flat, cells_of(trainer, rollout).flat, strict=True))
    assert len(pairs) == len({cell for _, cell in pairs}) == 4


def test_the_order_of_things_changes_no_cell(build_trainer):
    trainers = [build_trainer(MEDLEY, SMALL | {"env.shuffled": each}) for each in (False, True)]
    np.testing.assert_array_equal(*(cells_of(each, collected(each)) for each in trainers))


def test_the_bonus_is_no_reason_to_stay_or_to_go(build_trainer):
    trainer = build_trainer(VAULT, LOST)
    rollout = collected(trainer)
    bonus = Explorer(trainer.batch).bonus(rollout, 0)
    assert bonus.std() > 0.1 and bonus.mean() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("env", "settings", "weight"),
    [
        (VAULT, LOST, 1),
        ("mountaincar", {}, 1),  # every step costs the same
        ("cartpole", {}, 0),  # every step pays
        (BOILER, {}, 0),  # its costs show the way
    ],
)
def test_it_is_on_only_while_reward_shows_no_way(env, settings, weight):
    logs = []
    summary = puffer.train(env, SMALL | settings | {"log_interval": 1}, callback=logs.append)
    assert {log["exploration"] for log in logs} == {weight}
    assert not weight or summary.get("env/score", 0) == 0


def test_neither_threads_nor_a_resume_change_it():
    settings = LOST | {"vec.total_agents": 64}
    whole = trained(VAULT, settings | KEEP_ALL | {"vec.num_threads": 1}, run_dir="run")
    assert whole != trained(VAULT, settings | {"train.exploration": 0})
    rewind("run", 2)
    puffer.train(None, {"vec.num_threads": 3}, resume="run")
    assert weights_of("run") == whole


COSTLY = SMALL | {"env.size": 40, "policy.num_layers": 1}


def test_it_ends_a_fifth_of_the_run_after_rewards_vary_though_none_is_a_success():
    logs = []
    puffer.train(SEA, COSTLY | {"train.total_timesteps": 25_600}, callback=logs.append)
    assert {log["exploration"] for log in logs if log["agent_steps"] <= 5120} == {1}
    assert {log["exploration"] for log in logs if log["agent_steps"] > 5120 + 512} == {0}


def test_a_larger_budget_does_not_bring_it_back():
    faded = puffer.train(SEA, COSTLY | {"train.total_timesteps": 25_000}, run_dir="run")
    more = puffer.train(
        None, {"train.total_timesteps": 10**6}, resume="run", callback=lambda _: False
    )
    assert faded["exploration"] == more["exploration"] == 0


def test_weights_that_were_still_exploring_start_at_the_full_rate():
    warm = {"load_model_path": puffer.train(VAULT, LOST)["run_dir"], "train.total_timesteps": 1}
    assert puffer.train(VAULT, LOST | warm)["learning_rate"] == 0.01


def test_a_value_that_includes_the_bonus_is_not_given():
    policy = puffer.load_policy(puffer.train("mountaincar", SMALL)["run_dir"])
    with pytest.raises(ValueError, match="still exploring"):
        policy.value([-0.5, 0])
