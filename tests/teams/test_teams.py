"""A policy for each team, in C and from PettingZoo."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec
from support import (
    DUEL,
    KEEP_ALL,
    MASKED_QUIZ,
    ROOT,
    SMALL,
    cli,
    flags,
    kill_three_times,
    plain_collector,
    rewind,
    run,
    trained,
    weights_of,
)

import puffer
from puffer.config.entries import entries_from
from puffer.envs.vector.contract import Contract
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput
from puffer.playing.match import pair_up, play_games, play_match
from puffer.store.checkpoints import read_weights, weights_file

TAG = SMALL | {"vec.total_agents": 128, "train.total_timesteps": 12_000, "env.steps": 20}
TAG |= {"env.hunter_speed": 20}  # so that some are caught, and sit out


class Relay(ParallelEnv):
    """The caller sees a card, and calls a number that is not masked. The mover hears the call, and
    is to move to the card's place. Both are paid for that."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents, render_mode = ("caller_0", "mover_0"), None

    def __init__(self, winner="nobody"):
        self.info = {} if winner == "nobody" else {"winner": winner or None}

    def observation_space(self, agent):
        seen = {"card": spaces.Discrete(3), "lamp": spaces.Box(0, 255, (3,), np.uint8)}
        return spaces.Dict(seen) if agent == "caller_0" else spaces.Box(0, 1, (4,))

    def action_space(self, agent):
        return spaces.Discrete(4) if agent == "caller_0" else spaces.Box(-1, 3, (1,))

    def seen(self):
        heard = np.arange(4) == self.call
        obs = {
            "caller_0": {"card": self.card, "lamp": np.uint8([1, 2, 3])},
            "mover_0": heard.astype("f"),
        }
        advice = {"expert_action": self.card + 1, "action_mask": np.int8([0, 1, 1, 1])}
        return obs, {
            "caller_0": advice | self.info,
            "mover_0": {"expert_action": np.float32([heard[1:].argmax()])},
        }

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.card, self.call = [*self.possible_agents], self.rng.integers(3), None
        return self.seen()

    def step(self, actions):
        assert actions["caller_0"] in (1, 2, 3) and self.action_space("mover_0").contains(
            actions["mover_0"]
        )
        ends, self.call = self.call is not None, actions["caller_0"]
        paid = -abs(float(actions["mover_0"][0]) - self.card) * ends
        self.agents, (obs, infos) = [] if ends else self.agents, self.seen()
        return obs, *(dict.fromkeys(obs, x) for x in (paid, ends, False)), infos


def relay_in_turns():
    return parallel_to_aec(Relay())


def as_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_each_team_records_its_own_parts_of_what_the_env_gave(build_trainer):
    trainer = build_trainer(
        "tag", TAG | {"train.horizon": 30, "selfplay.enabled": False, "vec.num_buffers": 3}
    )
    collector = plain_collector(trainer)
    collector.carried.teams[0].pending = collector.carried.teams[1].pending = None
    collector.collect(rollout := collector.new_rollout(), trainer.learner.version)

    def by_env(name, step):
        """The hunters' and the hiders', as [envs, agents, ...]."""
        each = (x.arrays[name][:, step, : x.used_rows[0]] for x in rollout.teams)
        return [x.reshape(32, -1, *x.shape[2:]) for x in each]

    envs = puffer.make("tag", 32, steps=20, hunter_speed=20)
    obs, _ = envs.reset()
    for step in range(30):
        parts = {name: each.reshape(32, 4, -1) for name, each in obs.items()}
        hunters, hiders = by_env("obs", step)
        assert (hunters == np.dstack([parts["self"], parts["hiders"]])[:, :1]).all()
        assert (hiders == np.dstack([parts["self"], parts["hunter"]])[:, 1:]).all()
        hunters, hiders = by_env("actions", step)
        actions = np.hstack([hunters, np.pad(hiders, [(0, 0), (0, 0), (0, 1)])]).reshape(-1, 3)
        obs, rewards, terminated, *_ = envs.step(
            dict(zip(("across", "down", "dash"), actions.T, strict=True))
        )
        assert (np.hstack(by_env("rewards", step)).ravel() == rewards).all()
        assert (np.hstack(by_env("terminated", step)).ravel() == terminated).all()
    assert rollout.teams[0].rewards.any() and not rollout.teams[1].active[:, :, :6].all()
    assert (sum(each.logs for each in rollout.teams) == rollout.logs)[:, :4].all()


@pytest.mark.parametrize("collector", [{}, {"train.acting_device": "cpu:0"}])
def test_a_teams_frozen_seats_are_played_by_its_own_pool(build_trainer, collector):
    settings = {
        "policy.sharing": "team",
        "selfplay.enabled": True,
        "env.agents": 4,
        "env.paired": True,
    }
    trainer = build_trainer(DUEL, SMALL | settings | collector | {"env.steps": 2})

    def always(*numbers):
        weights = {
            k: 0 * x if "actor" in k else x for k, x in trainer.learner.version.weights.items()
        }
        return weights | {
            f"{team}/actor.bias": 50 * np.eye(5, dtype="f")[n] for team, n in enumerate(numbers)
        }

    seating = trainer.league._seating
    seating.set_opponent(1, always(1, 2))
    seating.upcoming[:] = 1
    seating.seat_first_games()
    playing = plain_collector(trainer)
    playing.collect(
        rollout := playing.new_rollout(), trainer.learner.version._replace(weights=always(3, 4))
    )
    first, second = rollout.teams
    assert (
        first.rewards[0, :, 1].tolist() == [3, 3, 1, 1] * 2
        and second.rewards[0, :, 1].tolist() == [2, 2, 4, 4] * 2
    )
    assert (first.active[:, :-1] == (first.rewards == 3)).all() and (
        second.active[:, :-1] == (second.rewards == 4)
    ).all()
    assert {tuple(each) for each in seating.take_records().tolist()} == {
        (1, 0, 0, 6, 4),
        (1, 1, 0, 2, 8),
    }


GAME = str(ROOT / "puffer/cli/template/game.c")  # of turns and masks; its expert draws at random
MASKED = {"env.agents": 3, "env.idle": 0.2, "env.dims": 2, "selfplay.teams": "0,1,0"}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("tag", {"env.hunter_speed": 20, "env.max_steps": 7, "policy.network": "lstm"}),
        ("tag", {"env.steps": 5, "tasks.a.source": "seeds:0..300", "train.imitate": "expert"}),
        (GAME, {"env.size": 3, "policy.network": "mingru", "train.imitate": "expert"}),
        (MASKED_QUIZ, MASKED),
        (DUEL, {"env.agents": 4, "env.paired": True, "env.continuous": True, "env.turns": True}),
    ],
)
def test_the_fused_collector_records_what_the_stepped_one_does(build_trainer, env, settings):
    settings = settings | {"vec.total_agents": 108, "vec.num_buffers": 3, "train.horizon": 9}
    settings |= {"policy.sharing": "team", "policy.hidden_size": 16, "selfplay.enabled": True}
    both = [build_trainer(env, settings | {"train.collector": x}) for x in ("fused", "stepped")]
    for trainer in both:
        trainer.start()
    for _ in range(4):
        fused, stepped = (trainer.feed.next_rollout() for trainer in both)
        for ours, theirs in zip(fused.teams, stepped.teams, strict=True):
            assert ours.active.any()
            for name in ours.arrays.keys() - {"final_obs"}:  # its values stand for it
                np.testing.assert_array_equal(ours.arrays[name], theirs.arrays[name], name)
    ours, theirs = (trainer.league._seating.state() for trainer in both)
    assert len(ours["records"])
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("env", ["tag", GAME])
@pytest.mark.parametrize("pair", [("expert", "random"), ("random", "expert")])
def test_an_expert_in_a_seat_plays_the_same_games_in_either_collector(env, pair):
    def games(collector):
        settings = entries_from({"base.env": env, "train.collector": collector})
        return play_games(pair_up(*pair, settings, False), 40).records

    assert np.array_equal(fused := games("fused"), games("stepped")) and len(fused) == 40


def test_an_experts_masked_move_never_reaches_the_env():
    Path("rash.c").write_text(
        Path(GAME).read_text().replace("[0] = scripted", "[0] = 0 * scripted")
    )
    settings = entries_from({"base.env": "./rash.c", "policy.sharing": "team"})
    with pytest.raises(BadInput, match="illegal action: 0 is masked"):
        play_games(pair_up("random", "expert", settings, False), 40)


@pytest.mark.parametrize("mode", ["sync", "fixed_lag"])
def test_threads_and_buffers_change_no_weight(mode):
    settings = TAG | {"collector.mode": mode}
    runs = [
        trained("tag", settings | {"vec.num_threads": n}, run_dir=f"run{n}") for n in (1, 2, 16)
    ]
    assert runs[0] == runs[1] == runs[2]


def test_nor_do_kills():
    settings = TAG | {
        "policy.network": "mingru",
        "checkpoint_interval": 1,
        "eval.interval": 3000,
        "train.total_timesteps": 30_000,
    }
    arguments = ["train", "tag", *flags(settings), "--run-dir=run", "--resume=auto"]
    kill_three_times(arguments, 0.15)
    assert "env/hunter/score" in cli(*arguments).stdout
    assert weights_of("run") == trained("tag", settings, run_dir="whole")
    ours, theirs = (json.loads(Path(x, "summary.json").read_text()) for x in ("run", "whole"))
    assert all(
        ours[key] == theirs[key]
        for key in ("selfplay/elo", "selfplay/expert_elo", "env/hiders/score")
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"collector.mode": "window"},
        {"train.backend": "torch", "train.acting_device": "cpu:0", "policy.network": "lstm"},
        {"tasks.a.source": "seeds:0..50", "train.imitate": "expert", "policy.set_size": 8}
        | {"env.hider_speed": 0},  # or else they are taught to flee, and are hardly ever caught
        {"policy.encoders": "hiders:linear"},
    ],
)
def test_teams_work_beside(settings):
    puffer.train("tag", TAG | KEEP_ALL | settings, run_dir="run")
    rewind("run", 3)
    summary = puffer.train(resume="run")
    assert summary["env/hunter/score"] > 0 and summary["hiders/loss/value"] > 0


def test_teams_meet_the_pool_more_often_unless_told(build_trainer):
    given = {}, {"policy.sharing": "all"}, {"selfplay.pool_share": 0}
    shares = [build_trainer("tag", SMALL | each).config.selfplay.pool_share for each in given]
    assert shares == [0.75, 0.25, 0]


def test_scores_go_by_team():
    puffer.train("tag", TAG, run_dir="run")
    whole, hunter, hiders = (
        puffer.evaluate("run", episodes=n, team=team)
        for n, team in [(240, None), (60, 0), (180, "hiders")]
    )
    assert (hunter["score"], hiders["score"]) == (whole["hunter/score"], whole["hiders/score"])
    assert hunter["score"] == pytest.approx(1.5 * (1 - hiders["score"])) and hunter["score"] > 0
    assert len(hunter["scores"]) == 60 and set(hiders["scores"]) == {-1, 1}
    assert np.mean(hunter["scores"]) == pytest.approx(hunter["score"])


def test_a_shared_policy_is_scored_by_team_meets_a_lineup_and_starts_one():
    puffer.train(DUEL, SMALL | {"env.turns": True}, run_dir="shared")
    first, second = (puffer.evaluate("shared", team=team)["episode_length"] for team in (0, 1))
    assert (first, second) == (3, 2)
    settings = {"policy.sharing": "team", "load_model_path": "shared", "train.learning_rate": 0}
    puffer.train(DUEL, SMALL | settings, run_dir="teams")
    bias = puffer.load_policy("shared").weights()["actor.bias"]
    assert (
        bias.any() and (puffer.load_policy("teams", team=1).weights()["actor.bias"] == bias).all()
    )
    for pair in ("teams", "shared"), ("shared", "teams"):
        assert as_json("match", *pair)["score"] == pytest.approx(0.5, abs=0.06)


def test_each_side_keeps_its_own_best():
    settings = {"policy.sharing": "team", "selfplay.enabled": True, "eval.interval": 10**6}
    puffer.train(DUEL, SMALL | settings, run_dir="run")
    about, best = read_weights(path := Path("run/best.safetensors"))
    best["0/actor.bias"][4] = best["1/actor.bias"][0] = 50  # the best play, and the worst
    path.write_bytes(b"".join(weights_file(about, best)))
    summary = puffer.train(None, {"train.total_timesteps": 4000}, resume="run")
    now, newest = (read_weights(Path("run", x))[1] for x in (path.name, "policy.safetensors"))
    assert all((now[name] == (best if name[0] == "0" else newest)[name]).all() for name in now)
    assert summary["eval/0/score"] < 20 and summary["eval/1/score"] > 0


def test_a_team_is_exported_by_itself():
    puffer.train("tag", TAG, run_dir="run")
    for team in "hunter", "hiders":
        assert cli("export", "run", f"--team={team}", f"--name={team}").returncode == 0
    Path("main.c").write_text(
        '#include "hunter.h"\n#include "hiders.h"\nint main(void) { return !(hunter_self_test() && '
        "hiders_self_test() && HUNTER_OBS_SIZE == 32 && HIDERS_ACTION_DIMS == 2); }"
    )
    assert run(["cc", "main.c", "-lm"]).returncode == run(["./a.out"]).returncode == 0
    obs, _ = puffer.make("tag").reset()
    assert set(puffer.load_policy("run", team="hiders").act(obs)[0]) == {"across", "down"}
    assert "--team (the teams are 0 (hunter), 1 (hiders))" in cli("export", "run").stderr
    with pytest.raises(BadInput, match="there is no team seeker"):
        puffer.load_policy("run", team="seeker")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Relay, {"env.vectorizer": "workers"}),
        (relay_in_turns, {}),
        (Relay, {"train.imitate": "expert", "train.imitate_share": 1}),
    ],
)
def test_unlike_agents_from_pettingzoo_learn_to_cooperate(env, settings):
    """Without the call, the mover can do no better than -0.67."""
    puffer.train(env, settings | {"train.total_timesteps": 24_000}, run_dir="run")
    assert puffer.evaluate("run", greedy=True)["caller/score"] > -0.25
    caller, mover = (puffer.load_policy("run", team=team) for team in ("caller", "mover"))
    obs, infos = (relay := Relay()).reset(seed=0)
    call, _ = caller.act(obs["caller_0"], mask=infos["caller_0"]["action_mask"], greedy=True)
    obs, *_ = relay.step({"caller_0": call, "mover_0": np.zeros(1, "f")})
    assert mover.act(obs["mover_0"], greedy=True)[0] == pytest.approx([relay.card], abs=0.4)


@pytest.mark.parametrize(
    ("winner", "results"), [("mover", [0, 0, 8]), ("caller_0", [8, 0, 0]), ("", [0, 8, 0])]
)
def test_a_python_env_names_its_winner(winner, results):
    settings = entries_from({"base.env": f"python:{__name__}:Relay", "env.winner": winner or False})
    found = play_match(pair_up("random", "random", settings, False), 16)
    assert [found[f"seat/caller/{key}"] for key in ("wins", "draws", "losses")] == results


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpole", {}, "cartpole has one agent"),
        ("tag", {"selfplay.teams": "0,0,1,1"}, "unlike spaces in team 0"),
        ("tag", {"train.imitate": "shown.npz"}, "a recording cannot teach"),
        ("tag", {"policy.encoders": "ghosts:set"}, "has no part 'ghosts'"),
        ("connect4", {"env.opponent": 1}, "connect4 has one agent"),
        (
            DUEL,
            {"env.continuous": True, "train.algorithm": "sac"},
            "sac cannot train a policy for each",
        ),
    ],
)
def test_what_teams_cannot_do_is_refused_before_any_work(env, settings, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(env, settings | {"policy.sharing": "team"}, run_dir="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"self hiders"', '"self hider"', "team hunter lists 'hider', which is not in obs_parts"),
        ("team_specs[HIDERS]", "team_specs[2]", "must describe every team, and lacks 1"),
        ('puf_team("hiders"', 'puf_team("hunter"', "two teams named hunter"),
    ],
)
def test_the_template_is_checked(old, new, message):
    assert cli("new", "chase", "--kind=teams").returncode == 0
    Path("chase/chase.c").write_text(Path("chase/chase.c").read_text().replace(old, new))
    with pytest.raises(BadInput, match=message):
        puffer.make("./chase")


def test_a_winner_that_is_no_team_is_an_error_and_a_part_that_a_team_lacks_is_not_checked():
    assert cli("new", "chase", "--kind=teams").returncode == 0
    source = Path("chase/chase.c").read_text().replace("? HIDERS : HUNTER", "? 2 : 1")
    masks = "static void mask(const Config *c, const Field *f, uint8_t *allowed) {"
    masks += "for (int i = 0; i < 8 * (1 + c->hiders); i++) allowed[i] = i < 8 || i % 8 != 6; }"
    Path("chase/chase.c").write_text(
        source.replace("PUF_ENV(", masks + "PUF_ENV(").replace(".locate", ".mask = mask, .locate")
    )
    contract = Contract(EnvLibrary("./chase"), {"steps": 9})
    assert "a team that the env does not have" in contract.names_sound_winners()
    assert contract.has_sound_expert() is None
    with pytest.raises(BadInput, match="winner named a team that it does not have"):
        puffer.train("./chase", TAG)


def test_a_team_that_is_paid_only_while_it_waits_gets_no_notice_of_no_reward(caplog):
    source = (
        Path(DUEL).read_text().replace("agents.rewards[agent] =", "agents.rewards[1 - agent] =")
    )
    Path("crossed.c").write_text(source)
    settings = {
        "env.turns": True,
        "env.steps": 4,
        "policy.sharing": "team",
        "train.total_timesteps": 30_000,
    }
    summary = puffer.train("./crossed.c", SMALL | settings)
    assert "no reward" not in caplog.text
    assert summary["env/score"] == pytest.approx(
        (summary["env/0/score"] + summary["env/1/score"]) / 2
    )
