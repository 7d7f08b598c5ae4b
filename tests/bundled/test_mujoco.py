"""The MuJoCo tasks, against Gymnasium's."""

import importlib.util
import inspect
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import KEEP_ALL, SMALL, cli, python, rewind, trained

import puffer

pytest.importorskip("mujoco")

TASKS = ["Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid"]
POSITIONS = {"exclude_current_positions_from_observation": False}
CHANGES = [
    ("Hopper", {"healthy_z_range": (1.2, np.inf), "healthy_angle_range": [-1, 0.05]}),
    ("Hopper", {"healthy_state_range": (-3, 5)} | POSITIONS),
    ("HalfCheetah", POSITIONS),
    ("Walker2d", {"healthy_z_range": (1.1, 2), "healthy_angle_range": (-0.5, 0.05)} | POSITIONS),
    ("Ant", {"main_body": "aux_1", "contact_force_range": (0.5, 3), "contact_cost_weight": 0.01}),
    ("Ant", {"main_body": 4, "healthy_z_range": np.array([0.4, 0.8])} | POSITIONS),
    ("Ant", {"include_cfrc_ext_in_observation": False}),
    ("Humanoid", {"contact_cost_weight": 1e-5, "contact_cost_range": (0.1, 0.5)}),
    ("Humanoid", {"healthy_z_range": (1.2, 2)} | POSITIONS),
    *(
        ("Humanoid", {f"include_{part}_in_observation": False})
        for part in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "changes"), [*((task, {}) for task in TASKS), *CHANGES])
def test_it_matches_gymnasium_step_for_step(task, changes):
    peer = gymnasium.make(f"{task}-v5", reset_noise_scale=0, **changes)
    rng, endings = np.random.default_rng(0), 0
    with puffer.make(f"mujoco:{task}", reset_noise_scale=0, **changes) as envs:
        assert envs.single_action_space == peer.action_space
        np.testing.assert_allclose(envs.reset()[0][0], peer.reset()[0], rtol=1e-6, atol=1e-9)
        for _ in range(1001):
            action = np.float32(rng.uniform(peer.action_space.low, peer.action_space.high))
            obs, rewards, terminated, truncated, info = envs.step(action[None])
            expected, reward, *flags, _ = peer.step(action)
            assert [terminated[0], truncated[0]] == flags
            assert rewards[0] == pytest.approx(reward, abs=1e-5)
            seen = info["final_obs"] if any(flags) else obs
            np.testing.assert_allclose(seen[0], expected, rtol=1e-6, atol=1e-9)
            endings += any(flags) and bool(peer.reset())
        assert endings and len(np.unique(envs.render(0).reshape(-1, 3), axis=0)) > 4


@pytest.mark.parametrize("task", TASKS)
def test_it_takes_each_of_gymnasiums_arguments(task):
    theirs = inspect.signature(type(gymnasium.make(f"{task}-v5").unwrapped)).parameters
    given = {
        name: theirs[name].default for name in theirs.keys() - {"default_camera_config", "kwargs"}
    }
    puffer.make(f"mujoco:{task}", **given).close()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("healthy_z_range", each) for each in ("", "1", ",1", "1,", "1-2", "1,2x", "nan,1")),
        *(("contact_force_range", each) for each in (1, (2, 1), (1, 2, 3), (None, 1))),
        *(("main_body", each) for each in ("", "head", -1, 14, 1.5, 2**32 + 1)),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        puffer.make("mujoco:ant", **{name: value})


def test_ranges_come_from_flags_and_files():
    Path("mine.ini").write_text("[env]\nhealthy_angle_range = (-0.1, 0.1)")
    flags = [f"--{key}={value}" for key, value in SMALL.items()]
    flags += ["--config=mine.ini", "--env.healthy-z-range=5,inf", "--run-dir=run"]
    assert cli("train", "mujoco:hopper", *flags).returncode == 0
    assert puffer.evaluate("run", episodes=2)["episode_length"] == 1


@pytest.mark.parametrize("task", TASKS)
def test_it_starts_with_gymnasiums_noise(task):
    peer = gymnasium.make(f"{task}-v5")
    size = peer.unwrapped.model.nq + peer.unwrapped.model.nv - 2
    theirs = np.array([peer.reset(seed=seed)[0][:size] for seed in range(1000)])
    with puffer.make(f"mujoco:{task}", num_envs=1000) as envs:
        ours = envs.reset()[0][:, :size]
    spread = theirs.std(axis=0)
    assert np.all(abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.2 * spread)
    np.testing.assert_allclose(ours.std(axis=0), spread, rtol=0.12)
    np.testing.assert_allclose(np.ptp(ours, axis=0), np.ptp(theirs, axis=0), rtol=0.4)


@pytest.mark.parametrize("task", ["hopper", "ant"])
def test_a_resume_on_other_threads_is_exact(task):
    whole = trained(f"mujoco:{task}", SMALL | KEEP_ALL | {"vec.num_threads": 1}, run_dir="run")
    rewind("run", 3)
    assert trained(None, {"vec.num_threads": 3}, resume="run") == whole
    assert not Path("run/env").exists() and puffer.evaluate("run", episodes=2)["episodes"] == 2


def model_with(old, new):
    text = Path(gymnasium.make("Hopper-v5").unwrapped.fullpath).read_text()
    Path("mine.xml").write_text(text.replace(old, new))
    return "mine.xml"


@pytest.mark.parametrize("task", TASKS)
def test_it_loads_each_of_gymnasiums_models_by_name(task):
    for model in Path(gymnasium.__file__).parent.glob("envs/mujoco/assets/*.xml"):
        peer = gymnasium.make(f"{task}-v5", xml_file=model.name, reset_noise_scale=0).unwrapped
        with puffer.make(f"mujoco:{task}", xml_file=model.name, reset_noise_scale=0) as envs:
            np.testing.assert_allclose(envs.reset()[0][0], peer.reset()[0], rtol=1e-6, atol=1e-9)


def test_it_finds_a_model_at_home_or_in_the_working_directory(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path(model_with("", "")).rename("swimmer.xml")
    for name in ("swimmer.xml", "./swimmer.xml", "~/swimmer.xml"):
        with puffer.make("mujoco:hopper", xml_file=name) as envs:
            assert envs.single_action_space.shape == (3,)
    with pytest.raises(ValueError, match=r"'\./point\.xml'"):
        puffer.make("mujoco:hopper", xml_file="./point.xml")


def test_a_model_may_use_mujocos_plugins():
    """In a new process, since importing mujoco loads them too."""
    plugin = '<extension><plugin plugin="mujoco.sensor.touch_grid"/></extension><worldbody>'
    model = model_with("<worldbody>", plugin)
    python(f"import puffer; puffer.make('mujoco:hopper', xml_file={model!r}).reset()")


def test_its_warnings_and_errors_are_ours(caplog):
    unstable = model_with('timestep="0.002"', 'timestep="5"')
    puffer.train("mujoco:hopper", SMALL | {"env.xml_file": unstable})
    assert "The simulation is unstable" in caplog.text
    cramped = model_with("<worldbody>", '<size memory="3K"/><worldbody>')
    result = cli("train", "mujoco:hopper", f"--env.xml-file={cramped}")
    assert result.returncode in (1, 2) and "memory" in result.stderr
    assert not list(Path().glob("*.TXT"))


@pytest.mark.parametrize(
    "env", ["mujoco:hopper", "gym:Hopper-v5", "python:mine:make"], ids=["c", "gym", "function"]
)
def test_a_warning_is_said_once_and_leaves_no_file(env):
    model = model_with("<compiler ", '<compiler settotalmass="14" ')
    Path("mine.py").write_text(
        "import gymnasium\ndef make(**given): return gymnasium.make('Hopper-v5', **given)"
    )
    said = python(f"import mujoco; mujoco.MjModel.from_xml_path({model!r})").count("settotalmass")
    Path("MUJOCO_LOG.TXT").unlink(missing_ok=True)
    flags = [f"--{key}={value}" for key, value in SMALL.items()]
    flags += [] if env == "mujoco:hopper" else ["--env.vectorizer=workers", "--vec.num-threads=2"]
    result = cli("train", env, f"--env.xml-file=./{model}", *flags)
    assert result.returncode == 0 and result.stderr.count("settotalmass") == said
    assert not list(Path().glob("*.TXT"))


def test_workers_say_each_distinct_warning_once():
    model = model_with('timestep="0.002"', 'timestep="0.5"')
    settings = SMALL | {"env.xml_file": f"./{model}", "env.vectorizer": "workers"}
    result = cli("train", "gym:Hopper-v5", *(f"--{k}={v}" for k, v in settings.items()))
    said = [line for line in result.stderr.splitlines() if "simulation is unstable" in line]
    assert 1 < len(said) == len(set(said)) and not list(Path().glob("*.TXT"))


def test_other_envs_do_not_import_it():
    train = f"puffer.train('gym:CartPole-v1', {SMALL})"
    python(f"import puffer, sys; {train}; assert 'mujoco' not in sys.modules")


def test_a_missing_extra_says_so(monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "mujoco" and real(name))
    with pytest.raises(ImportError, match=r"pip install 'puffer-runtime\[mujoco\]'"):
        puffer.make("mujoco:hopper")


def test_a_run_knows_its_model_by_path_and_content(monkeypatch):
    puffer.train("mujoco:hopper", SMALL | {"env.xml_file": model_with("", "")}, run_dir="run")
    monkeypatch.chdir("run")
    assert puffer.evaluate(".", episodes=2)["episodes"] == 2
    moved = Path("../mine.xml").rename("../moved.xml")
    puffer.train(None, {"env.xml_file": str(moved)}, resume=".")
    moved.write_text(moved.read_text().replace("0.002", "0.003"))
    with pytest.raises(ValueError, match="checksum cannot change"):
        puffer.train(resume=".")
