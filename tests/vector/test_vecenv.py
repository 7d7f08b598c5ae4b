"""VecEnv under odd input, odd sizes and odd orders of calls."""

import contextlib
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule
from support import ACTION, MASKED_QUIZ, PROBE, QUIZ, STEP, python, record, trajectory

import puffer


@pytest.fixture
def envs():
    with puffer.make(PROBE, num_envs=40, num_threads=2) as envs:
        envs.reset()
        yield envs


def ending_in(value, dtype=None):
    return np.array([1] * 39 + [value], dtype)


BAD_ACTIONS = {
    "short": np.zeros(39, np.int32),
    "long": np.zeros(41, np.int32),
    "wide": np.zeros((20, 2), np.int32),
    "scalar": np.int32(0),
    "too large": ending_in(3, np.int32),
    "negative": ending_in(-1, np.int32),
    "wraps to a legal int32": ending_in(2**32, np.int64),
    "most negative": ending_in(-(2**31), np.int32),
    "fractional": ending_in(0.5),
    "nan": ending_in(np.nan, np.float32),
    "text": ["1"] * 40,
    "bytes": bytes(39),
    "none": None,
    "ragged": [[0], *[0] * 39],
    "complex": np.zeros(40, complex),
    "dates": np.zeros(40, "datetime64[s]"),
}


@pytest.mark.parametrize("actions", BAD_ACTIONS.values(), ids=BAD_ACTIONS)
def test_bad_actions_raise_and_change_nothing(envs, actions):
    envs.step(np.zeros(40, np.int32))
    before = envs.snapshot()
    with pytest.raises((ValueError, TypeError)):
        envs.step(actions)
    assert envs.restore(envs.snapshot())[0][:, STEP].tolist() == [1] * 40
    assert trajectory(envs) == (envs.restore(before) and trajectory(envs))


def test_a_bad_action_is_named_and_leaves_its_buffer_free(envs):
    rows = envs.buffers[0].stop
    with pytest.raises(
        ValueError, match="agent 0's action must be a whole number from 0 to 2, not 7"
    ):
        envs.send(0, np.full(rows, 7))
    envs.send(0, np.full(rows, 2))
    assert np.all(envs.recv(0)[0][:, ACTION] == 2)


WANTED = np.arange(40) % 3
GOOD_ACTIONS = {
    "list": WANTED.tolist(),
    "uint8": WANTED.astype(np.uint8),
    "floats": WANTED.astype(np.float32),
    "column": WANTED[:, None],
    "strided": np.repeat(WANTED, 2)[::2],
    "read-only": np.frombuffer(WANTED.tobytes(), WANTED.dtype),
    "unaligned": np.frombuffer(b"x" + WANTED.tobytes(), WANTED.dtype, offset=1),
    "big-endian": WANTED.astype(">i4"),
}


@pytest.mark.parametrize("actions", GOOD_ACTIONS.values(), ids=GOOD_ACTIONS)
def test_actions_come_in_any_form(envs, actions):
    assert np.array_equal(envs.step(actions)[0][:, ACTION], WANTED)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_box_actions_are_clipped_if_finite(dtype):
    with puffer.make(PROBE, num_envs=3, continuous=True) as envs:
        envs.reset()
        assert envs.step(np.array([-9, 0.25, 1e30], dtype))[0][:, ACTION].tolist() == [-1, 0.25, 1]
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match="finite"):
                envs.step(np.array([0, bad, 0], dtype))


def test_spaces_and_masks_follow_the_env():
    with puffer.make(MASKED_QUIZ, num_envs=5, agents=3, dims=2, bytes=True) as envs:
        obs, info = envs.reset()
        assert (envs.num_envs, envs.num_agents) == (5, 15)
        assert obs[0] in envs.single_observation_space and obs.dtype == np.uint8
        assert envs.single_action_space.nvec.tolist() == [3, 4]
        assert info["action_mask"][:, :3].tolist() == [[True, True, False]] * 15
    with puffer.make(QUIZ) as envs:
        assert "action_mask" not in envs.reset()[1]


@pytest.mark.parametrize("num_envs", [1, 3, 257, 4097])
def test_edge_sizes_with_more_threads_than_envs(num_envs):
    many = record("cartpole", num_envs=num_envs, num_threads=5, num_buffers=9)
    assert many == record("cartpole", num_envs=num_envs, num_threads=1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (n, v)
            for n in ("num_envs", "num_threads", "num_buffers", "max_steps")
            for v in (0, -1, 1.5, "x", True)
        ),
        *(("num_threads", 10**6), ("seed", -1), ("seed", 2**64), ("autoreset", "never")),
        *(("gravity", float("nan")), ("gravity", 10**400), ("continuous", 2), ("gravty", 1)),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        puffer.make("cartpole", **{name: value})


def test_a_size_beyond_memory_is_refused_with_its_need():
    with pytest.raises(ValueError, match=r"would need [\d,.]+ GiB"):
        puffer.make("breakout", num_envs=10**12)


def test_an_unknown_env_suggests_the_nearest():
    with pytest.raises(ValueError, match="did you mean cartpole"):
        puffer.make("cartpol")


def test_arrays_outlive_the_envs():
    envs = puffer.make(PROBE, num_envs=3)
    envs.reset()
    obs = envs.step([0, 1, 2])[0]
    envs.close()
    del envs
    assert obs[:, ACTION].tolist() == [0, 1, 2]


class CallOrders(RuleBasedStateMachine):
    """Each call works exactly when this model says so, and otherwise raises."""

    def __init__(self):
        super().__init__()
        self.envs = puffer.make(PROBE, num_envs=32, num_threads=2)
        self.started, self.closed, self.sent, self.steps = False, False, set(), [0, 0]

    def attempt(self, legal, call, *arguments):
        if legal and not self.closed:
            return call(*arguments) or True
        with pytest.raises(RuntimeError):
            call(*arguments)

    @rule()
    def reset(self):
        if self.attempt(not self.sent, self.envs.reset):
            self.started, self.steps = True, [0, 0]

    @rule()
    def step(self):
        if result := self.attempt(self.started and not self.sent, self.envs.step, [0] * 32):
            self.steps = [steps + 1 for steps in self.steps]
            assert result[0][::16, STEP].tolist() == self.steps

    @rule(buffer=st.integers(0, 1))
    def send(self, buffer):
        if self.attempt(self.started and buffer not in self.sent, self.envs.send, buffer, [0] * 16):
            self.sent.add(buffer)

    @rule(buffer=st.integers(0, 1))
    def recv(self, buffer):
        if result := self.attempt(buffer in self.sent, self.envs.recv, buffer):
            self.sent.remove(buffer)
            self.steps[buffer] += 1
            assert np.all(result[0][:, STEP] == self.steps[buffer])

    @rule()
    def snapshot(self):
        self.attempt(
            self.started and not self.sent, lambda: self.envs.restore(self.envs.snapshot())
        )

    @rule()
    def log(self):
        self.attempt(not self.sent, self.envs.log)

    @rule(really=st.integers(0, 9))
    def close(self, really):
        if really == 9:
            self.teardown()

    def teardown(self):
        self.envs.close()
        self.closed = True


TestCallOrders = CallOrders.TestCase
TestCallOrders.settings = settings(max_examples=60, stateful_step_count=30)


def test_racing_threads_work_or_raise():
    envs = puffer.make(PROBE, num_envs=32, num_threads=2, sleep_us=50)
    envs.reset()
    calls = [
        lambda: envs.step([0] * 32),
        lambda: envs.send(1, [0] * 16),
        lambda: envs.recv(1),
        envs.reset,
    ]
    finished = []

    def race(seed):
        for turn, call in enumerate(np.random.default_rng(seed).choice(calls, 400)):
            with contextlib.suppress(RuntimeError):
                envs.close() if turn > 390 else call()
        finished.append(seed)

    threads = [threading.Thread(target=race, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 4


def test_a_step_releases_the_gil():
    with puffer.make(PROBE, sleep_us=300_000) as envs:
        envs.reset()
        stepping = threading.Thread(target=envs.step, args=([0],))
        stepping.start()
        with pytest.raises(RuntimeError, match="another thread"):
            while stepping.is_alive():
                envs.log()
        stepping.join()


def test_closing_leaks_no_threads_or_memory_and_exit_needs_no_close():
    python("""
        import os, puffer
        from puffer.system.machine import peak_memory_mb
        def cycle(count):
            for _ in range(count):
                envs = puffer.make("breakout", num_envs=2048, num_threads=3)
                envs.reset(); envs.step([0] * 2048); envs.close()
            return len(os.listdir("/proc/self/task")), peak_memory_mb()
        (threads, memory), (threads_after, memory_after) = cycle(30), cycle(200)
        assert threads_after <= threads + 2 and memory_after < memory + 10
        envs = puffer.make("cartpole", num_envs=64, num_threads=2)
        envs.reset(); envs.send(0, [0] * 32)
    """)


def test_importing_the_package_loads_nothing_heavy():
    python("import sys, puffer; assert not {'numpy', 'torch', 'gymnasium'} & set(sys.modules)")


# ---- Snapshots


def test_a_snapshot_replays_under_other_threads(envs):
    envs.step([1] * 40)
    snapshot, expected = envs.snapshot(), trajectory(envs)
    with puffer.make(PROBE, num_envs=40, num_threads=1, seed=5) as other:
        assert np.all(other.restore(snapshot)[0][:, STEP] == 1)
        assert trajectory(other) == expected


@pytest.mark.parametrize("change", [{"num_envs": 41}, {"terminate_at": 2}, {"env": "cartpole"}])
def test_a_snapshot_of_other_envs_is_refused(envs, change):
    with (
        puffer.make(**{"env": PROBE, "num_envs": 40} | change) as other,
        pytest.raises(ValueError, match="another env"),
    ):
        other.restore(envs.snapshot())


@given(st.data())
def test_a_damaged_snapshot_is_refused(envs, data):
    snapshot = bytearray(envs.snapshot())
    at = data.draw(st.integers(0, 400) | st.integers(0, len(snapshot) - 1))
    if data.draw(st.booleans()):
        snapshot[at] ^= data.draw(st.integers(1, 255))
    else:
        del snapshot[at:]
    with pytest.raises(ValueError, match="truncated or altered"):
        envs.restore(snapshot)
