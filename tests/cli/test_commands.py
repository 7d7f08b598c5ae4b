import json
import os
import pty
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support import PUFFER, ROOT, SMALL, cli, flags, run, weights_of

import puffer
from puffer.cli import bench
from puffer.config.entries import entries_from
from puffer.config.schema import PARAMETERS
from puffer.ranks import Ranks
from puffer.settings import resolve
from puffer.training.trainer import Trainer


def test_train_prints_phases_then_plain_lines():
    result = cli("train", "breakout", "--train.total-timesteps=50000")
    assert result.returncode == 0 and not result.stderr and "\x1b" not in result.stdout
    assert re.search(
        r"(?s)worker threads.*starting 128 envs.*SPS \d.*loss/policy -?\d", result.stdout
    )
    (folder,) = Path("runs/breakout").iterdir()
    assert cli("train", f"--config={folder}/config.ini", "--run-dir", "again").returncode == 0
    assert weights_of("again") == weights_of(folder)


@pytest.mark.parametrize("env", ["cartpole", "breakout"])
def test_a_terminal_gets_a_dashboard_with_changing_losses(env):
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
    command = [*PUFFER, "train", env, "--train.total-timesteps=200000"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        screen = b""
        try:
            while chunk := os.read(ours, 65536):
                screen += chunk
        except OSError:
            os.close(ours)
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen.decode())
    assert process.returncode == 0 and "SPS" in text
    for loss in ("policy", "value", "entropy"):
        assert len(set(re.findall(rf"\b{loss} +(-?\d\S*)", text))) > 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "did you mean train"),
        ("train brekout", "did you mean breakout"),
        ("train cartpole breakout", "unrecognized arguments"),
        ("train CartPole-v1", "as in gym:CartPole-v1"),
        ("train --train.learnig-rate=1", "--train.learnig-rate: unknown key"),
        ("train --train.gamma", "--train.gamma needs a value"),
        ("train --config=none.ini", "cannot read none.ini"),
        ("train --vec.total-agents=1e12", "GiB of memory"),
        ("train --train.horizon=1e7", "train.horizon = 10,000,000 would need"),
        ("train --policy.hidden-size=1e6", "policy.hidden_size = 1,000,000"),
        ("train --train.device=meta --train.backend=native", "cannot run train.device = meta"),
        ("train --train.device=abacus", "train.device 'abacus'"),
        ("train --run-dir=/dev/null/run", "cannot make /dev/null/run"),
        ("train --resume=auto", "--run-dir"),
        ("train --resume=latest", "there is no run"),
        ("eval nowhere", "there is no run in nowhere"),
        ("eval --episodes=0", "--episodes"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(arguments, message):
    result = cli(*arguments.split())
    assert result.returncode == 2 and message in result.stderr
    assert len(result.stderr.splitlines()) == 1 and not list(Path().iterdir())


def test_help_lists_every_setting_with_the_envs_values():
    text = cli("train", "breakout", "--help").stdout
    assert all(f"--{key.replace('_', '-')}=" in text for key in PARAMETERS)
    assert "--env.frameskip=4" in text and "--run-dir" in text


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "latest --headless",
        "cartpole --load-model-path latest",
        "puffer_cartpole",
        "runs/a",
        "runs/a/policy.safetensors",
        "cartpole --load-model-path=alone.safetensors",
    ],
)
def test_eval_finds_the_run(arguments):
    puffer.train("cartpole", SMALL, run_dir="runs/cartpole/new")
    Path("runs/a").symlink_to("cartpole/new")
    Path("alone.safetensors").write_bytes(Path("runs/a/policy.safetensors").read_bytes())
    result = json.loads(cli("eval", *arguments.split(), "--episodes=50", "--json").stdout)
    assert (result["episodes"], result["score"]) == (50, puffer.evaluate(episodes=50)["score"])


def test_eval_refuses_weights_of_another_env():
    puffer.train("cartpole", SMALL, run_dir="run")
    Path("alone.safetensors").write_bytes(Path("run/policy.safetensors").read_bytes())
    result = cli("eval", "breakout", "--load-model-path=alone.safetensors")
    assert result.returncode == 2 and "does not fit breakout" in result.stderr


def test_bench_reports_stepping_and_both_backends():
    result = json.loads(cli("bench", "cartpole", "--json", "--seconds=0.02", *flags(SMALL)).stdout)
    assert result["env_sps"] > 0 and sorted(result["train_sps"]) == ["native", "torch"]


@pytest.mark.parametrize(
    ("env", "settings"), [("acrobot", {}), ("tag", {}), ("pendulum", {"train.algorithm": "sac"})]
)
def test_bench_times_the_sizes_that_train_would_take(env, settings, monkeypatch):
    config, timed = resolve(env, overrides=entries_from(settings)), []
    monkeypatch.setattr(bench, "Trainer", lambda *a: timed.append(Trainer(*a)) or timed[0])
    bench.training_speed(config, 0.001)
    with closing(Trainer(config, Ranks())) as trainer:
        budget = {"train.total_timesteps": config.train.total_timesteps}
        assert timed[0].config.with_settings(budget).sections() == trainer.config.sections()


def test_envs_lists_them_all():
    assert [line[2:].split()[0] for line in cli("envs").stdout.splitlines()] == puffer.env_names()


def test_the_version_is_the_packages():
    result = cli("--version")
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert (result.returncode, result.stdout) == (0, f"puffer {version[1]}\n")


def test_doctor_reports_the_machine():
    report = json.loads(cli("doctor", "--json", env={"PUFFER_ISA": "baseline"}).stdout)
    assert (report["isa"], report["threads_start"], report["openmp_region"]) == (
        "baseline",
        True,
        "finishes",
    )
    assert 1 <= report["usable_cpus"] <= os.cpu_count()


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["brekout"], {}, "unknown env 'brekout'"),
        (["breakout", "--fast"], {}, "unknown option --fast"),
        (["breakout", "--cpu", "--float"], {"CC": "no-such-cc"}, "no C compiler 'no-such-cc'"),
        (["breakout"], {"PYTHON": PUFFER[0], "PYTHONPATH": "."}, "no Python headers"),
    ],
)
def test_build_sh_says_what_is_wrong_in_one_line(arguments, variables, message):
    Path("sitecustomize.py").write_text(
        "import sysconfig; sysconfig.get_path = lambda name: '/none'"
    )
    result = run([ROOT / "build.sh", *arguments], variables)
    assert (
        result.returncode != 0 and message in result.stderr and len(result.stderr.splitlines()) == 1
    )


def test_a_tilde_in_a_flag_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    assert cli("train", "cartpole", *flags(SMALL), "--run-dir=~/a").returncode == 0
    assert (
        cli("train", "--config=~/a/config.ini", "--load-model-path=~/a", "--run-dir=~/b").returncode
        == 0
    )
    assert [path.name for path in Path().iterdir()] == ["home"]


@pytest.mark.parametrize("command", ["eval", "export --out=a.h", "train --resume"])
def test_a_folder_of_seeds_is_not_said_to_hold_no_run(command):
    puffer.train("cartpole", SMALL, run_dir="all/seed-3")
    result = cli(*command.split(), "all")
    assert result.returncode == 2 and "give one, such as all/seed-3" in result.stderr


def build_with_a_python_that_answers(cases):
    """`cases` are of a shell's `case` over its arguments."""
    Path("python").write_text(f'#!/bin/sh\ncase "$*" in {cases} *scripts*) pwd;; esac')
    Path("python").chmod(0o755)
    return run([ROOT / "build.sh"], {"PYTHON": str(Path.cwd() / "python"), "PATH": "/usr/bin:/bin"})


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_build_sh_installs_the_checkout_again_over_a_copy_of_it(is_a_copy):
    for _ in range(2):
        build_with_a_python_that_answers(f"""
            *origin*) echo {ROOT / ("copy" if is_a_copy else "puffer")}/__init__.py;;
            *--editable*) echo puffer.cli.main >puffer; echo >>installs;;""")
    assert len(Path("installs").read_text()) == 1 + is_a_copy


@pytest.mark.parametrize("available", ["torch>=2.4,<3", "none"])
def test_build_sh_falls_back_from_the_tested_torch(available):
    result = build_with_a_python_that_answers(f"""
        *find_spec*torch) test -e torch;;
        *install*"{available}") touch torch;;
        *install*torch*) exit 1;;
        *install*/dev/stdin) cat >>installed;;
        *install*) echo "$*" >>installed;;""")
    installed = Path("installed").read_text()
    assert result.returncode == 0 and "--editable" in installed
    assert (
        ("only the C backend" in result.stderr) == ("numpy" in installed) == (available == "none")
    )
