"""When output, memory, a lock or the disk is not to be had."""

import shutil
from pathlib import Path

import pytest
from support import (
    ENDLESS,
    PROBE,
    SMALL,
    cli,
    flags,
    in_shell,
    rows_of,
    run,
    spawn,
    wait_for_line,
)

import puffer


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", "<&- >&- 2>&-", "&>/dev/full"])
def test_it_trains_whatever_became_of_its_output(redirection):
    arguments = [PROBE, *flags(SMALL), "--env.fault=print", "--run-dir=run"]
    result = in_shell(f'"$@" {redirection}', "train", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    assert rows_of("run/metrics.jsonl")[-1]["epoch"] == 8
    assert not any(b"from the env" in f.read_bytes() for f in Path("run").iterdir() if f.is_file())


@pytest.mark.parametrize("command", ["envs", "doctor --json", "eval", "--help"])
def test_a_result_that_cannot_be_written_is_one_line_and_a_failure(command):
    puffer.train("cartpole", SMALL)
    result = in_shell('"$@" >/dev/full', *command.split())
    assert result.returncode == 1 and "No space left" in result.stderr
    assert len(result.stderr.splitlines()) == 1


LIMITED = 'ulimit -v 1000000; "$@"'


def test_threads_leave_room_for_the_run():
    result = in_shell(LIMITED, "train", "cartpole", *flags(SMALL), "--vec.num-threads=1024")
    assert result.returncode == 0 and result.stderr.endswith(" of 1024\n")


@pytest.mark.parametrize(
    ("flag", "sizes"),
    [
        ("--tasks.a.easy-threshold=0.9 --tasks.a.source=seeds:0..", (12e6, 25e6, 50e6)),
        ("--train.horizon=4 --train.minibatch-size=1e6 --vec.total-agents=", (1.2e6, 2.2e6, 4e6)),
    ],
)
@pytest.mark.slow
def test_a_run_fits_in_memory_and_resumes_or_is_refused_first(flag, sizes):
    statuses = []
    for size in sizes:
        arguments = ["train", "cartpole", *f"{flag}{size:.0f}".split(), "--vec.num-threads=1"]
        arguments += ["--policy.hidden-size=4", "--run-dir=run", "--resume=auto"]
        result = in_shell(LIMITED, *arguments, "--train.total-timesteps=1")
        statuses.append(result.returncode)
        if result.returncode:
            assert "GiB of memory" in result.stderr and not Path("run").exists()
        else:
            assert in_shell(LIMITED, *arguments).returncode == 0
            shutil.rmtree("run")
    assert statuses[0] == 0 and statuses[-1] == 2 and set(statuses) == {0, 2}


def test_a_held_lock_is_no_fault_of_the_input():
    with spawn("train", "cartpole", *flags(ENDLESS)) as process:
        wait_for_line(process, "SPS")
        result = cli("train", "--resume=run")
        process.kill()
    assert result.returncode == 1 and "another process is using" in result.stderr


@pytest.mark.parametrize(
    ("disk", "arguments"),
    [
        ("nr_inodes=1", "--run-dir=disk/run"),
        ("nr_inodes=2", "--run-dir=disk/run"),
        ("nr_inodes=3", "--run-dir=disk/run"),
        ("size=8k", f"{PROBE} --run-dir=run"),
    ],
)
def test_a_full_disk_is_no_fault_of_the_input(disk, arguments):
    Path("disk").mkdir()
    own_mounts = f"unshare -rm sh -c 'mount -t tmpfs -o {disk} none disk && \"$@\"' sh"
    if run(["sh", "-c", f"{own_mounts} true"]).returncode:
        pytest.skip("no file system can be mounted here")
    variables = {"PUFFER_CACHE": "disk/cache"}
    result = in_shell(f'{own_mounts} "$@"', "train", *arguments.split(), env=variables)
    assert result.returncode == 1 and "No space left" in result.stderr
    assert len(result.stderr.splitlines()) == 1
