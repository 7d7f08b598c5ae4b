"""Background collection, and several ranks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Process, flags
from networks import batch

PROBE = str(Path(__file__).resolve().parents[1] / "envs" / "probe.c")
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def overlap(bench):
    cases = {"stock breakout": ("breakout", {})}
    for threads in (1, 2):
        settings = batch(64, 32, 1024, 2, 512) | {"vec.num_threads": threads}
        trial = Process(PROBE, *flags(settings), "--train.total-timesteps=1e5").summary
        # 64 agents are four blocks in every mode and version. The threads share 32 steps of each,
        # and a sleep overruns by 50 us.
        wait = trial["perf/learn"] / trial["epoch"] / (128 / threads)
        settings["env.sleep_us"] = max(round(wait * 1e6) - 50, 1)
        cases[f"an env that waits as long as the learner computes, {' '.join(flags(settings))}"] = (
            PROBE,
            settings,
        )
    for title, (env, settings) in cases.items():
        jobs = {
            mode: bench.job(
                "puffer", "puffer_train", env=env, settings=settings | {"collector.mode": mode}
            )
            for mode in ("window", "fixed_lag", "sync")
        }
        bench.compare(f"training {title}", jobs)


def ranks(bench):
    settings = {
        "vec.total_agents": 4096,
        "train.minibatch_size": 32768,
        "vec.num_threads": 1,
        "train.total_timesteps": 4e6,
    }

    def speed(launcher=(), **changes):
        first, *_, last, _ = Process("breakout", *flags(settings | changes), launcher=launcher).rows
        return (last["agent_steps"] - first["agent_steps"]) / (last["uptime"] - first["uptime"])

    def unconnected(_):
        halves = {key: value // 2 for key, value in settings.items() if key != "vec.num_threads"}
        with ThreadPoolExecutor(2) as both:
            return 2 * min(both.map(lambda _: speed(**halves), range(2)))

    jobs = {
        "two ranks": lambda _: speed(TORCHRUN),
        "one process": lambda _: speed(),
        "two halves, unconnected": unconnected,  # the most that the machine allows
    }
    bench.compare(f"training breakout: {' '.join(flags(settings))}", jobs)


def staleness(bench):
    print("\nstock breakout in fixed_lag mode: evaluated score, by seed")
    for lag, corrected in ((0, True), (1, True), (1, False), (4, True), (4, False)):
        settings = {
            "collector.mode": "fixed_lag",
            "collector.max_staleness": lag,
            "collector.correct_staleness": corrected,
        }
        runs = [
            Process("breakout", *flags(settings), f"--seed={seed}", evaluate=[])
            for seed in range(3)
        ]
        label = f"lag {lag}, {'corrected' if corrected else 'uncorrected'}"
        print(f"  {label:20}", *(f"{run.evaluation['score']:.0f}" for run in runs), flush=True)


SUITES = (overlap, ranks, staleness)
