"""Checkpoints, and going on from them."""

import contextlib
import errno
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    KEEP_ALL,
    PROBE,
    SMALL,
    checkpoints_of,
    contents,
    rewind,
    rows_of,
    trained,
    weights_of,
)

import puffer
from puffer.store.checkpoints import read_run
from puffer.store.run_folder import RunFolder
from puffer.store.state import decode_state, encode_state

RUN = SMALL | KEEP_ALL
VARIANTS = {
    "native": {"train.normalize_obs": True, "train.normalize_rewards": True},
    "native recurrent": {"policy.network": "mingru", "train.optimizer": "muon"},
    "torch": {"train.backend": "torch"},
    "torch recurrent": {
        "train.backend": "torch",
        "policy.network": "lstm",
        "train.optimizer": "muon",
    },
}
TIMELESS = ("agent_steps", "epoch", "episodes", "env/score", "loss/policy", "loss/value")


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("epoch", [0, 3])
def test_a_resumed_run_ends_as_an_undisturbed_one(settings, epoch):
    whole = puffer.train("cartpole", RUN | settings, run_dir="run")
    expected = weights_of("run")
    rewind("run", epoch)
    Path("run/policy.safetensors").unlink()
    with Path("run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"torn')
    resumed = puffer.train(resume="run")
    assert weights_of("run") == expected
    assert [resumed[key] for key in TIMELESS] == [whole[key] for key in TIMELESS]
    epochs = [row["epoch"] for row in rows_of("run/metrics.jsonl")]
    assert epochs == sorted(set(epochs)) and (epochs[0], epochs[-1]) == (1, whole["epoch"])


def test_threads_and_buffers_may_change():
    expected = trained("breakout", RUN | {"vec.num_threads": 1}, run_dir="run")
    rewind("run", 4)
    assert trained(None, {"vec.num_threads": 3, "vec.num_buffers": 2}, resume="run") == expected


def test_the_backend_may_change():
    whole = puffer.train("cartpole", RUN, run_dir="run")
    rewind("run", 7)
    resumed = puffer.train(None, {"train.backend": "torch"}, resume="run")
    assert resumed["backend"] == "torch"
    assert resumed["loss/value"] == pytest.approx(whole["loss/value"], rel=1e-4)


def test_a_larger_budget_extends_a_run():
    steady = RUN | {"train.anneal_lr": False, "train.ent_coef": 0.01}  # nothing is scheduled
    puffer.train("cartpole", steady)
    longer = {"train.total_timesteps": 4096}
    assert trained(None, longer, resume="latest") == trained("cartpole", steady | longer)


def test_auto_starts_then_continues_then_has_nothing_to_do():
    first = puffer.train("cartpole", RUN, run_dir="run", resume="auto")
    metrics = Path("run/metrics.jsonl").read_text()
    assert puffer.train("cartpole", RUN, run_dir="run", resume="auto") == first
    assert Path("run/metrics.jsonl").read_text() == metrics


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("base.seed", 1),
        ("vec.total_agents", 64),
        ("policy.hidden_size", 8),
        ("env.gravity", 1),
        ("train.optimizer", "muon"),
    ],
)
def test_a_change_that_cannot_apply_is_refused_by_name(key, value):
    puffer.train("cartpole", RUN, run_dir="run")
    config = Path("run/config.ini").read_text()
    with pytest.raises(ValueError, match=f"{key} cannot change"):
        puffer.train(None, {key: value}, resume="run")
    assert Path("run/config.ini").read_text() == config


def test_window_mode_says_why_episodes_restart(caplog):
    puffer.train("pong", {"vec.total_agents": 256, "train.total_timesteps": 1}, run_dir="run")
    puffer.train(None, {"collector.mode": "window", "train.total_timesteps": 40000}, resume="run")
    assert "other blocks, as for another collector.mode: episodes restart" in caplog.text


def test_saved_threads_are_capped_only_where_they_apply(caplog):
    puffer.train("cartpole", RUN | {"vec.num_threads": 300}, run_dir="run")
    more = {"train.total_timesteps": 2304, "vec.num_threads": 1}
    assert puffer.train(None, more, resume="run")["threads"] == 1 and "capped" not in caplog.text


def test_a_new_state_layout_restarts_episodes_and_keeps_the_rest(caplog):
    Path("mine.c").write_text(f'#include "{PROBE}"\n')
    puffer.train("mine.c", RUN, run_dir="run")
    expected = weights_of("run")
    Path("mine.c").write_text(f'#define STATE_VERSION 2\n#include "{PROBE}"\n')
    summary = puffer.train(
        None, {"train.total_timesteps": 2304, "train.learning_rate": 0}, resume="run"
    )
    assert "state layout has changed: episodes restart" in caplog.text
    assert summary["epoch"] == 9 and weights_of("run") == expected


def test_only_the_last_few_checkpoints_are_kept():
    puffer.train(
        "cartpole", SMALL | {"checkpoint_interval": 3, "train.total_timesteps": 2560}, run_dir="run"
    )
    assert [int(path.stem) for path in checkpoints_of("run")] == [6, 9, 10]


def test_time_alone_brings_a_checkpoint():
    puffer.train("cartpole", SMALL | {"checkpoint_seconds": 0}, run_dir="run")
    assert [int(path.stem) for path in checkpoints_of("run")] == [6, 7, 8]


def test_a_damaged_checkpoint_falls_back_with_a_warning(caplog):
    expected = trained("cartpole", RUN, run_dir="run")
    for path in checkpoints_of("run")[-2:]:
        path.write_bytes(path.read_bytes()[:-1])
    assert trained(None, {}, resume="run") == expected
    assert "damaged checkpoint run/checkpoints/000000008.safetensors" in caplog.text


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return checkpoints_of(
        puffer.train("cartpole", SMALL, run_dir=tmp_path_factory.mktemp("run"))["run_dir"]
    )[-1].read_bytes()


@given(st.data())
def test_an_altered_checkpoint_is_never_loaded(checkpoint, tmp_path, data):
    start = data.draw(st.integers(0, 3000) | st.integers(0, len(checkpoint) - 1))
    end = data.draw(st.sampled_from([start + 1, start + 8, len(checkpoint)]))
    patch = data.draw(st.binary(max_size=8).filter(lambda patch: patch != checkpoint[start:end]))
    (tmp_path / "checkpoints").mkdir(exist_ok=True)
    (tmp_path / "checkpoints/1.safetensors").write_bytes(
        checkpoint[:start] + patch + checkpoint[end:]
    )
    with pytest.raises(RuntimeError, match="is damaged"):
        read_run(RunFolder(tmp_path))


def test_a_newer_format_asks_for_an_upgrade(checkpoint, tmp_path):
    (tmp_path / "checkpoints").mkdir(exist_ok=True)
    (tmp_path / "checkpoints/1.safetensors").write_bytes(
        encode_state(decode_state(checkpoint) | {"format": 99})
    )
    with pytest.raises(ValueError, match="upgrade puffer"):
        read_run(RunFolder(tmp_path))


def test_a_full_disk_is_named_and_leaves_the_older_checkpoints(monkeypatch):
    expected = trained("cartpole", RUN, run_dir="whole")
    real_sync = os.fsync

    def sync(descriptor):
        if len(checkpoints_of("run")) == 3 and Path("run/checkpoints/.puffer-0.partial").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_sync(descriptor)

    with (
        monkeypatch.context() as patch,
        pytest.raises(RuntimeError, match=r"000000003.*No space left"),
    ):
        patch.setattr(os, "fsync", sync)
        puffer.train("cartpole", RUN, run_dir="run")
    assert len(list(Path("run/checkpoints").iterdir())) == 3
    assert trained(None, {}, resume="run") == expected


def test_a_run_is_never_overwritten_nor_shared():
    expected = trained("cartpole", SMALL, run_dir="run")
    with pytest.raises(ValueError, match="already holds a run"):
        puffer.train("cartpole", SMALL | {"seed": 1}, run_dir="run")
    with contextlib.ExitStack() as stack, pytest.raises(RuntimeError, match="another process"):
        RunFolder(Path("run")).claim(stack)
        puffer.train(resume="run")
    assert weights_of("run") == expected


def test_runs_begun_in_the_same_second_get_their_own_folders():
    assert len({puffer.train("cartpole", SMALL)["run_dir"] for _ in range(3)}) == 3


def test_weights_without_checkpoints_are_never_overwritten():
    expected = trained("cartpole", SMALL, run_dir="run")
    shutil.rmtree("run/checkpoints")
    with pytest.raises(ValueError, match="weights but no checkpoint"):
        puffer.train("cartpole", SMALL, run_dir="run", resume="auto")
    assert weights_of("run") == expected and rows_of("run/metrics.jsonl")


def test_the_settings_of_a_failed_start_do_not_linger():
    Path("run").mkdir()
    Path("run/config.ini").write_text("[env]\ngravity = 0\n")
    Path("run/.starting").touch()
    assert trained("cartpole", SMALL, run_dir="run", resume="auto") == trained("cartpole", SMALL)


def test_the_env_may_lose_a_parameter(caplog):
    source = Path(PROBE).read_text()
    Path("mine.c").write_text(source)
    puffer.train("mine.c", SMALL, run_dir="run")
    Path("mine.c").write_text(source.replace("jitter_us", "shake_us"))
    assert puffer.train(None, {"train.total_timesteps": 2304}, resume="run")["epoch"] == 9
    assert "ignored env.jitter_us" in caplog.text


@pytest.mark.parametrize("name", ["000000008.safetensors", "best.safetensors"])
def test_a_file_that_cannot_be_read_just_now_is_not_damaged(name, monkeypatch):
    puffer.train("cartpole", RUN | {"eval.interval": 512}, run_dir="run")
    before, real_open = contents(), Path.open

    def failing(path, *arguments, **options):
        if path.name == name:
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match=f"cannot read .*{name}"):
        patch.setattr(Path, "open", failing)
        puffer.train(None, {"train.total_timesteps": 4096}, resume="run")
    assert contents() == before


def test_the_command_that_began_a_run_from_weights_resumes_it():
    puffer.train("cartpole", SMALL)
    warm = SMALL | KEEP_ALL | {"load_model_path": "latest"}
    expected = trained("cartpole", warm, run_dir="runs/warm", resume="auto")
    config = Path("runs/warm/config.ini").read_text()
    rewind("runs/warm", 3)
    assert trained("cartpole", warm, run_dir="runs/warm", resume="auto") == expected
    assert Path("runs/warm/config.ini").read_text() == config
    with pytest.raises(ValueError, match="has its own weights"):
        puffer.train(None, warm, resume=puffer.train("cartpole", SMALL)["run_dir"])


def test_loaded_weights_bring_their_envs_parameters(caplog):
    puffer.train(PROBE, SMALL | {"env.terminate_at": 3}, run_dir="run")
    warm = SMALL | {"load_model_path": "run/policy.safetensors"}
    assert puffer.train(PROBE, warm)["env/score"] == 3 and not caplog.text
    assert puffer.train(PROBE, warm | {"env.terminate_at": 2})["env/score"] == 2
    assert "trained with env.terminate_at = 3, not 2" in caplog.text
