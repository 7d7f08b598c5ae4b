"""A weights file by itself is data: nothing in it chooses what is imported, called or compiled."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
from support import PROBE, SMALL, checkpoints_of, cli

import puffer
from puffer.networks import SmallConv
from puffer.store.checkpoints import read_weights
from puffer.store.state import decode_state, encode_state

CART = {"name": "gym-CartPole-v1", "reference": "gym:CartPole-v1", "parameters": {}}
CLAIMS = {
    "a function": ("env", {"name": "make", "reference": "python:marker:make"}),
    "a module that registers": ("env", {"name": "gym-marker-A-v0", "reference": "gym:marker:A-v0"}),
    "a source": ("env", {"name": "probe", "reference": PROBE, "parameters": {}}),
    "a bundled source": ("env", {"name": "mujoco-ant", "reference": "mujoco:ant"}),
    "wrappers": ("env", CART | {"parameters": {"wrappers": ["marker:make"]}}),
    "a network": ("settings", {"network": "marker:make"}),
    "C as an activation": ("settings", {"activation": "relu(0), system"}),
    "C as a number": ("architecture", {"action_starts": ['system("true")']}),
}
USES = [
    "eval FILE",
    "eval FILE --env=gym:CartPole-v1",
    "match FILE random",
    "export FILE --force",
    "export FILE --format=onnx --force",
    "train gym:CartPole-v1 --load-model-path=FILE --train.total-timesteps=1",
]


@pytest.fixture(autouse=True)
def marker(in_empty_folder, monkeypatch):
    """Importing it leaves a trace, and so does any compile."""
    Path("marker.py").write_text("open('trace', 'w')\n")
    monkeypatch.setenv("PUFFER_CACHE", "trace")
    puffer.train("cartpole", SMALL, run_dir="run")


def claiming(path, part, claims):
    about, weights = read_weights(Path("run/policy.safetensors"))
    (about["architecture"] if part == "settings" else about)[part] |= claims
    safetensors.numpy.save_file(weights, path, {"puffer": json.dumps(about)})


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("place", ["alone", pytest.param("run/guest", marks=pytest.mark.slow)])
def test_what_a_file_claims_is_never_run(claim, place):
    claiming(f"{place}.safetensors", *CLAIMS[claim])
    uses = [use for use in USES if claim == "a network" or "onnx" not in use]
    if CLAIMS[claim][0] == "env":
        uses = uses[:3] + uses[-1:] if claim == "wrappers" else uses[:1]
    for use in uses:
        result = cli(*use.replace("FILE", f"{place}.safetensors").split())
        assert result.returncode == 2 and not Path("trace").exists(), (use, result.stderr)


@pytest.mark.parametrize(
    "claims",
    [
        {"parameters": {"a = 1\n[base]\nenv_name = python:marker:make\n[env]\nb": 1}},
        {"attributes": {"a = 1..1\n[base]\nenv_name = python:marker:make\n[schedule]\nenv.b": 1}},
        {"parameters": {"Wrappers": ["marker:make"]}},
        {"parameters": {"wrappers ": "marker:make"}},
        {"parameters": {"wrappers": {"$literal": "['(marker) :make']"}}},
        {"parameters": {"id": "marker:A-v0"}},
        {"reference": "python:mine:make(id='marker:A-v0')"},
        {"algorithm": "marker:make"},
    ],
    ids=str,
)
def test_no_key_or_value_imports_by_way_of_a_new_run(claims, monkeypatch):
    make = "def make(id='CartPole-v1', **others): return gymnasium.make(id)"
    Path("mine.py").write_text(f"import gymnasium\n{make}")
    monkeypatch.syspath_prepend(Path.cwd())
    claiming("alone.safetensors", "env", {"name": "make", "parameters": {}} | claims)
    settings = SMALL | {"load_model_path": "alone.safetensors"}
    if "reference" in claims:  # a function that is named inherits no bound argument
        puffer.train("python:mine:make", settings, run_dir="new")
        assert "marker" not in Path("new/config.ini").read_text()
    else:
        with pytest.raises(ValueError, match=r"cannot choose what code runs|does not describe"):
            puffer.train("python:mine:make", settings)
    assert not Path("trace").exists()


@pytest.mark.parametrize("folder", ["run", "downloads"])
def test_a_folder_does_not_vouch_for_what_only_its_weights_name(folder):
    Path(folder).mkdir(exist_ok=True)
    claiming(f"{folder}/policy.safetensors", *CLAIMS["a network"])
    with pytest.raises(ValueError, match="cannot choose what code runs"):
        puffer.evaluate(folder)


def test_a_killed_runs_own_weights_are_as_its_folder(caplog):
    puffer.train("gym:CartPole-v1", SMALL, run_dir="killed")
    for name in "summary.json", "config.ini":
        Path("killed", name).unlink()
    results = [puffer.evaluate(x, episodes=8) for x in ("killed", "killed/policy.safetensors")]
    assert results[0] == results[1] and caplog.text.count("killed has not finished") == 2


def test_a_checkpoints_settings_count_only_where_its_folder_is_named():
    state = decode_state(checkpoints_of("run")[-1].read_bytes())
    state["config"] = state["config"].replace("env = cartpole", "env = python:marker:cartpole")
    Path("checkpoints").mkdir()
    Path("checkpoints/8.safetensors").write_bytes(encode_state(state))
    assert cli("eval", "checkpoints/8.safetensors").returncode == 0 and not Path("trace").exists()


def test_a_network_is_imported_when_the_user_or_its_run_names_it():
    puffer.train("squared", SMALL | {"policy.network": SmallConv, "env.size": 5}, run_dir="own")
    shutil.copy("own/policy.safetensors", "alone.safetensors")
    with pytest.raises(ValueError, match=r"puffer\.networks:SmallConv.*network="):
        puffer.load_policy("alone.safetensors")
    for policy in (
        puffer.load_policy("alone.safetensors", network=SmallConv),
        puffer.load_policy("own/policy.safetensors"),
    ):
        assert isinstance(policy.trunk, SmallConv)
    named = {"policy.network": SmallConv}
    assert puffer.evaluate("alone.safetensors", named) == puffer.evaluate("own")
    assert puffer.train("squared", SMALL | named | {"load_model_path": "alone.safetensors"})


def test_wrappers_apply_when_the_user_or_its_run_names_them():
    wrappers = {"env.wrappers": "gymnasium.wrappers:ClipReward(0, 0.5)"}
    puffer.train("gym:CartPole-v1", SMALL | wrappers, run_dir="own")
    shutil.copy("own/policy.safetensors", "alone.safetensors")
    result = puffer.evaluate("own/policy.safetensors", episodes=8)
    assert result["score"] == result["episode_length"] / 2
    assert (
        puffer.evaluate("alone.safetensors", wrappers, episodes=8, env="gym:CartPole-v1") == result
    )
