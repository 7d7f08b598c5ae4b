"""Ctrl-C in puffer.train()."""

import json
import signal
import sys
from pathlib import Path

import pytest
from support import SMALL, checkpoints_of, rows_of, spawn, wait_until

import puffer

PROGRAM = f"""
import puffer, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    puffer.train("cartpole", {SMALL | {"train.total_timesteps": 10**12}}, run_dir="run")
except BaseException as error:
    print(type(error).__name__, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, "KeyboardInterrupt"), (signal.SIGTERM, "SystemExit")]
)
def test_what_a_handler_raises_waits_for_a_checkpoint(number, raised):
    with spawn("-c", PROGRAM, command=[sys.executable]) as process:
        wait_until(lambda: checkpoints_of("run") and Path("run/metrics.jsonl").stat().st_size)
        process.send_signal(number)
        assert process.communicate(timeout=30)[0] == f"{raised} True\n"
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["stop_reason"] == number.name
    assert rows_of("run/metrics.jsonl")[-1]["epoch"] == int(checkpoints_of("run")[-1].stem) > 0


def test_a_second_interrupt_does_not_wait():
    Path("impatient.py").write_text(
        "import signal\ndef tasks():\n    yield from range(2000)\n"
        "    for _ in range(2):\n        signal.raise_signal(signal.SIGINT)\n"
        "        __import__('time').sleep(0.5)\n    __import__('time').sleep(60)\n"
    )
    settings = {"tasks.a.source": "python:impatient:tasks", "train.total_timesteps": 10**9}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        puffer.train("cartpole", SMALL | settings | {"env.max_steps": 2}, run_dir="run")
    signal.signal(signal.SIGINT, previous)
    assert checkpoints_of("run") and not Path("run/summary.json").exists()
