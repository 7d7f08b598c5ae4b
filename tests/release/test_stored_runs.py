"""What releases stored must open for good. freeze.py wrote it; never write it again."""

import hashlib
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from safetensors.numpy import load_file
from support import ROOT, checkpoints_of, cli, contents, rows_of, weights_of

import puffer
from puffer.playing.episodes import play_quota
from puffer.playing.loading import saved_player
from puffer.selfplay.ratings import fitted_ratings
from puffer.store.migrations import FORMAT
from puffer.store.run_folder import find_weights
from puffer.store.state import decode_state

DATA = ROOT / "tests/data"
# Their envs have no saved state.
RESTARTING = ("gym", "pettingzoo", "recipe", "hindsight", "parts", "taught")


def unpack(release):
    shutil.copytree(DATA / release, ".", dirs_exist_ok=True)


@pytest.fixture(params=sorted(DATA.glob("format-*/*.expected")), ids=lambda path: path.stem)
def run(request):
    unpack(request.param.parent)
    return request.param.stem


def facts_of(run):
    with safetensors.safe_open(f"{run}.expected", "np") as file:
        return json.loads(file.metadata()["facts"])


def resumed(run, steps):
    moved = {"train.imitate": "swings.npz"} if run.endswith("recording") else {}
    moved |= {"train.precision": "auto"} if run == "bfloat16" else {}  # any CPU may take it up
    return puffer.train(None, {"train.total_timesteps": steps} | moved, resume=run)


def test_the_policy_gives_its_recorded_outputs(run):
    expected = load_file(f"{run}.expected")
    for team in {key.rpartition("/")[0] for key in expected}:
        own = {key.removeprefix(f"{team}/"): array for key, array in expected.items()}
        policy, state = puffer.load_policy(run, team=team or None), None
        for obs in own["obs"]:
            outputs, values, state = policy(torch.tensor(obs), state)
        np.testing.assert_allclose(outputs.detach(), own["outputs"], atol=1e-5)
        np.testing.assert_allclose(values.detach(), own["values"], atol=1e-5)


def test_evaluation_gives_its_recorded_result(run):
    settings = {}
    if run == "tasks":  # it was recorded on the seeds of training, with every set scored
        sets = {"file": "file:levels/*.txt", "filtered": "seeds:0..39"}
        settings = {f"tasks.{name}.source": source for name, source in sets.items()}
        settings |= {"tasks.filtered.env.even": 1, "tasks.filtered.scored": True}
    expected, result = facts_of(run)["evaluation"], puffer.evaluate(run, settings, episodes=64)
    if not settings:  # it was recorded without a seed for each episode, and against itself
        noise = result["score_std"] * math.sqrt(2 / 64)
        assert "opponent" in result or abs(result["score"] - expected["score"]) <= 4 * noise + 1e-3
        played = play_quota(saved_player(find_weights(run)), 64, None, in_rounds=False)
        result = played.result | {"scores": sorted(each.score for _, each in played.episodes)}
    if run == "recipe":  # its env has no `report`, for which a perf of 0 was recorded
        assert expected.pop("perf") == 0 and "perf" not in result
    for key, value in expected.items():
        assert result[key] == pytest.approx(value, rel=1e-3), key


def test_a_checkpoint_plays_as_its_run_does(run):
    assert puffer.evaluate(checkpoints_of(run)[-1], episodes=8) == puffer.evaluate(run, episodes=8)


def leaves(tree, path=""):
    if not isinstance(tree, dict | list):
        return {path: tree}
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for key, part in parts for k, v in leaves(part, f"{path}/{key}").items()}


def test_a_resume_takes_up_all_that_was_stored(run):
    """With nothing left to do, it writes what it has read, in today's format."""
    old = leaves(decode_state(checkpoints_of(run)[-1].read_bytes()))
    resumed(run, old["/progress/counts/1"])
    new = leaves(decode_state(checkpoints_of(run)[-1].read_bytes()))
    kinds = r"learner/(teams/\d/)?(weights|moments|version|gradient_steps|return_sums|critics"
    kinds += "|target|counts|log_temperature|replay/end)|progress/(counts|recent)"
    kinds += "|league/|symptoms/" + ("" if run in RESTARTING else r"|ranks/0/(?!layout|.*hands)")
    kept = [key for key in old if re.match(f"/({kinds})", key)]
    assert new["/format"] == FORMAT and len(kept) > 20
    league = decode_state(checkpoints_of(run)[-1].read_bytes())["league"]
    ratings = fitted_ratings(league["pairings"], 0) if league else {}
    for key in kept:
        if re.match("/learner/(critics|target)/", key):  # their heads were a policy's
            moved = key.replace("/actor.", "/q1.").replace("/critic.", "/q2.")
            assert key.endswith("/log_std") or np.array_equal(new[moved], old[key]), key
        elif key.endswith("/log_temperature"):
            assert new[f"{key}s/0"] == old[key]
        elif key.endswith("/has_varied"):
            assert new[key.replace("has_varied", "varied_at")] == (0 if old[key] else None)
        elif old["/format"] > 1:
            np.testing.assert_equal(new[key], old[key], key)
        elif member := re.fullmatch(r"/league/members/(\d+)/rating", key):
            assert ratings[int(member[1])] == pytest.approx(old[key], abs=0.1)
        elif key.endswith("seating/results"):
            verdicts = new["/ranks/0/seating/records"][:, 2]
            assert [sum(verdicts == x) for x in (2, 1, 3)] == old[key].sum(axis=(0, 1))[:3].tolist()
        else:
            moved = key.replace("symptoms/", "symptoms/0/").replace(
                "seating/state", "seating/memories/0"
            )
            now = new[moved][:, 0] if key == "/progress/recent" and len(old[key]) else new[moved]
            np.testing.assert_equal(now, old[key], key)


def test_a_resume_goes_on_from_there(run, caplog):
    history, expected = rows_of(f"{run}/metrics.jsonl"), facts_of(run)["resumed"]
    before, last = load_file(f"{run}/policy.safetensors"), history[-1]
    summary = resumed(run, last["agent_steps"] + 200)
    assert rows_of(f"{run}/metrics.jsonl")[: len(history)] == history
    assert ("restart" in caplog.text) == (run in RESTARTING)
    assert "dropped" not in caplog.text and "lacks" not in caplog.text
    assert summary["agent_steps"] >= last["agent_steps"] + 200 and summary["epoch"] > last["epoch"]
    assert summary["episodes"] >= last["episodes"] and expected.keys() <= summary.keys()
    after = load_file(f"{run}/policy.safetensors")
    for team in ("0/", "1/") if run == "teams" else ("",):
        assert (after[f"{team}actor.weight"] != before[f"{team}actor.weight"]).any()
        np.testing.assert_allclose(after[f"{team}obs_scale"], before[f"{team}obs_scale"], rtol=0.5)


def test_a_stopped_run_goes_on_to_its_end():
    unpack("format-2")
    summary = puffer.train(resume="stopped")
    assert summary["stop_reason"] == "total_timesteps" and summary["agent_steps"] >= 1536
    assert sum("eval/score" in row for row in rows_of("stopped/metrics.jsonl")) == 3


@pytest.mark.parametrize("run", ["sac", "hindsight"])
def test_a_resume_learns_from_the_stored_buffer(run):
    unpack("format-2")
    shutil.copytree(run, "emptied")
    shutil.rmtree("emptied/replay")
    for each in (run, "emptied"):
        resumed(each, 384)
    assert weights_of(run) != weights_of("emptied")


def test_a_network_of_ones_own_goes_on_reading_whole_numbers_unscaled():
    """A new run would scale them, since this network has no embedding."""
    unpack("format-1-added-keys")
    summary = puffer.train(None, {"train.total_timesteps": 960}, resume="own_network")
    assert summary["agent_steps"] == 960
    assert load_file("own_network/policy.safetensors")["obs_scale"].tolist() == [1, 1]


def test_the_best_weights_are_judged_again_and_kept():
    unpack("format-1-added-keys")
    best = Path("best/best.safetensors").read_bytes()
    ruin = {"train.learning_rate": 3, "train.total_timesteps": 2560}
    assert puffer.train(None, ruin, resume="best")["eval/score"] < 15
    assert Path("best/best.safetensors").read_bytes() == best


def test_a_namesake_does_not_stand_in_for_its_levels():
    unpack("format-1-added-keys")
    Path("one.xsb").write_text("#####\n#@$.#\n#####\n")
    for use in (puffer.evaluate, lambda run: puffer.train(resume=run)):
        with pytest.raises(ValueError, match="no file of levels matches"):
            use("level_file")


def test_a_run_without_its_settings_is_refused():
    unpack("format-1")
    Path("box/config.ini").write_text("")
    with pytest.raises(ValueError, match=r"config\.ini has lost"):
        puffer.train(resume="box")


def test_weights_that_do_not_know_their_env_ask_for_it():
    shutil.copy(DATA / "format-1/cartpole/policy.safetensors", "alone.safetensors")
    with pytest.raises(ValueError, match="name the env with --env"):
        puffer.evaluate("alone.safetensors")
    assert puffer.evaluate("alone.safetensors", env="cartpole")["score"] > 100


def test_a_snapshot_goes_on_though_its_env_has_gained_a_parameter():
    digest = hashlib.sha256()
    with puffer.make("pong", 3) as envs:
        envs.restore((DATA / "pong/one_player.snapshot").read_bytes())
        for step in range(1000):
            for array in envs.step(step // np.array([2, 3, 7]) % 3)[:4]:
                digest.update(array.tobytes())
    assert digest.hexdigest()[:16] == "3454280766704845"


def test_a_trained_run_keeps_its_skill(caplog):
    unpack("format-1")
    assert puffer.evaluate("cartpole")["score"] > 100
    summary = puffer.train(None, {"train.total_timesteps": 102_400}, resume="cartpole")
    assert summary["agent_steps"] >= 102_400 and summary["env/score"] > 100 and not caplog.text


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("format-*/*.snapshot")), ids=lambda path: path.stem
)
def test_a_snapshot_goes_on_as_it_did(path):
    with puffer.make(path.stem, 3) as envs:
        envs.restore(path.read_bytes())
        obs = envs.step(np.resize([1, 0, 1], envs.num_agents))[0]
    np.testing.assert_allclose(obs, np.load(path.with_suffix(".next.npy")), atol=1e-6)


def test_a_sweep_goes_on():
    unpack("format-1-added-keys")
    result = cli("sweep", "--config=sweep/best.ini", "--sweep-dir=sweep", "--sweep.max-runs=3")
    assert result.returncode == 0 and result.stdout.startswith("trial 2 "), result.stderr
    summary = json.loads(Path("sweep/trials/0002/run/summary.json").read_text())
    assert float(result.stdout.split()[3]) == pytest.approx(summary["env/score"], rel=0.005)
    assert puffer.evaluate("sweep/trials/0001/run")["score"] > 10


def test_a_sweep_keeps_its_trials():
    unpack("format-2")
    trials, study = contents("sweep/trials"), Path("sweep/study.log").read_bytes()
    result = cli("sweep", "--config=sweep/best.ini", "--sweep-dir=sweep", "--sweep.max-runs=3")
    assert result.returncode == 0 and result.stdout.startswith("trial 2 "), result.stderr
    assert trials.items() < contents("sweep/trials").items()
    assert Path("sweep/study.log").read_bytes().startswith(study)
    assert puffer.evaluate("sweep/trials/0001/run")["score"] > 10
