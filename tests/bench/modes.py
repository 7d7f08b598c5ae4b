"""Background collection, and several ranks."""

from pathlib import Path

from harness import Process, flags

PROBE = str(Path(__file__).resolve().parents[1] / "envs" / "probe.c")
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def overlap(bench):
    settings = {"vec.total_agents": 256, "policy.hidden_size": 256, "vec.num_threads": 2}
    trial = Process(PROBE, *flags(settings), "--train.total-timesteps=1e6").summary
    # A rollout is 32 steps of two blocks on each thread.
    wait = trial["perf/learn"] / trial["epoch"] / 64
    for env, title, own in (
        (
            PROBE,
            "an env that waits as long as the learner computes",
            settings | {"env.sleep_us": max(round(wait * 1e6) - 50, 1)},
        ),
        ("breakout", "stock breakout", {}),
    ):
        jobs = {
            mode: bench.job(
                "puffer", "puffer_train", env=env, settings=own | {"collector.mode": mode}
            )
            for mode in ("window", "fixed_lag", "sync")
        }
        bench.compare(f"training {title}", jobs)
        split = Process(env, *flags(own), "--train.total-timesteps=1e6").summary
        collecting, learning = split["perf/collect"], split["perf/learn"]
        print(f"  in sync: {collecting:.2f} s collecting, {learning:.2f} s learning")


def ranks(bench):
    settings = {
        "vec.total_agents": 4096,
        "train.minibatch_size": 32768,
        "vec.num_threads": 1,
        "train.total_timesteps": 3e6,
    }
    jobs = {
        label: lambda _, launcher=launcher: Process(
            "breakout", *flags(settings), launcher=launcher
        ).summary["SPS"]
        for label, launcher in (("two ranks", TORCHRUN), ("one process", []))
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
