"""Speed against peers, and over threads and sizes. Each function in SUITES is one suite."""

import contextlib
import statistics
import sys
from pathlib import Path

from harness import Process, flags, unversioned

import puffer
from puffer.system.processes import start_child

LARGE = {
    "policy.num_layers": 1,
    "policy.hidden_size": 128,
    "vec.total_agents": 4096,
    "train.horizon": 64,
    "train.minibatch_size": 32768,
    "train.replay_ratio": 1,
    "train.optimizer": "adam",
    "train.learning_rate": 0.003,  # a better player's observations are denser, and cost more
    "policy.layer_norm": False,
}
PUFFERLIB_OPTIONS = {
    "serial": {},
    "two workers": {"workers": 2},
    "serial, compiled": {"compiles": True},
}
SEEDS = 5


def stepping(bench):
    for env, gym_id in (("cartpole", "CartPole-v1"), ("breakout", None)):
        for size, threads in ((4096, 1), (64, None), (1, None)):
            jobs = {
                "puffer": bench.job("puffer", "puffer_step", env=env, size=size, threads=threads),
                "PufferLib": bench.job("pufferlib", "pufferlib_step", env=env, size=size),
            }
            for peer in ("gymnasium", "envpool", "gymnax") if gym_id else ():
                jobs[peer] = bench.job(peer, f"{peer}_step", env=gym_id, size=size)
            bench.compare(f"{env} step, {size:,} envs, {threads or 'default'} threads", jobs)


def library(bench):
    peers = {"acrobot": "Acrobot-v1", "pendulum": "Pendulum-v1", "mountaincar": "MountainCar-v0"}
    for env in (*peers, "pong", "squared"):
        jobs = {"puffer": bench.job("puffer", "puffer_step", env=env, size=4096, threads=1)}
        if env in peers:
            jobs |= {
                p: bench.job(p, f"{p}_step", env=peers[env], size=4096)
                for p in ("envpool", "gymnax")
            }
        else:
            jobs["PufferLib"] = bench.job("pufferlib", "pufferlib_step", env=env, size=4096)
        bench.compare(f"{env} step, 4,096 envs, one thread", jobs)
    sizes = {"g2048": 4096, "memory": 4096, "snake": 512, "sokoban": 4096}
    sizes |= {env: 4096 for env in puffer.env_names() if env.startswith("minatar")}
    jobs = {
        env: bench.job("puffer", "puffer_step", env=env, size=size, threads=1)
        for env, size in sizes.items()
    }
    if bench.against:
        for env in filter(bench.against.lacks_env, jobs):
            unversioned(jobs[env])
    bench.compare("step, 4,096 agents, one thread", jobs)


def adapter(bench):
    ids = {
        "puffer's adapter": "puffer.adapters.gymnasium:puffer/cartpole-v0",
        "Gymnasium's numpy": "CartPole-v1",
    }
    jobs = {
        label: bench.job("puffer", "gymnasium_step", env=env, size=4096)
        for label, env in ids.items()
    }
    bench.compare("gymnasium.make_vec cartpole step, 4,096 envs, default threads", jobs)


def scores(bench):
    print("\nstock training, by seed: evaluated score (seconds for the whole process)")
    for env in puffer.env_names():
        if env.startswith(
            ("breakout", "sokoban", "minatar", "connect4", "leduc")
        ):  # those have suites
            continue
        runs = [Process(env, f"--seed={seed}", evaluate=[]) for seed in range(3)]
        print(
            f"  {env:12}",
            *(f"{r.evaluation['score']:.4g} ({r.seconds:.1f})" for r in runs),
            flush=True,
        )


def training(bench):
    for env in ("cartpole", "breakout"):

        def ours(env=env, **settings):
            named = {f"train.{key}": value for key, value in settings.items()}
            return bench.job("puffer", "puffer_train", env=env, settings=LARGE | named)

        jobs = {
            "puffer native, Adam": ours(optimizer="adam"),
            "puffer native, Muon": ours(optimizer="muon"),
            "puffer torch, Muon": ours(optimizer="muon", backend="torch"),
        }
        for label, options in PUFFERLIB_OPTIONS.items():
            jobs[f"PufferLib, {label}"] = bench.job(
                "pufferlib", "pufferlib_train", env=env, **options
            )
        bench.compare(f"training {env}: {' '.join(flags(LARGE))}", jobs)


def scaling(bench):
    def train(env, settings):
        return bench.job("puffer", "puffer_train", env=env, settings=settings)

    jobs = {
        f"{n} threads": bench.job("puffer", "puffer_step", env="breakout", size=16384, threads=n)
        for n in (2, 1)
    }
    bench.compare("breakout step, 16,384 envs", jobs)
    for env, name, settings in (
        ("cartpole", "large", LARGE),
        ("breakout", "large", LARGE),
        ("breakout", "stock", {}),
    ):
        jobs = {f"{n} threads": train(env, settings | {"vec.num_threads": n}) for n in (2, 1)}
        bench.compare(f"training {env}, {name}", jobs)
    jobs = {f"{n:,} agents": train("breakout", {"vec.total_agents": n}) for n in (25600, 2560, 256)}
    bench.compare("training breakout, stock but for the agents", jobs)


def crowded(bench):
    jobs = {
        f"{n} threads": unversioned(
            bench.job(
                "puffer", "puffer_train", env="breakout", settings={"vec.num_threads": n}, seconds=3
            )
        )
        for n in (2, 1)
    }
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.callback(start_child([sys.executable, "-c", "while True: pass"]).kill)
        bench.compare("training stock breakout beside two busy processes", jobs)


def memory(bench):
    def peak(agents):
        run = Process("breakout", f"--vec.total-agents={agents}", "--train.total-timesteps=1e6")
        return run.summary["util/peak_memory_mb"]

    small, medium, large = map(peak, (256, 2560, 25600))
    added = (medium - small) / 2.304, (large - medium) / 23.04
    print(f"\nKB for each added agent: {added[0]:.1f} up to 2,560, {added[1]:.1f} up to 25,600")


def time_to_score(bench):
    runs = {"cartpole": [], "breakout": []}

    def ours(env, *arguments, **options):
        def job(seed):
            run = Process(env, f"--seed={seed}", *arguments, **options)
            runs[env] += [run] if run.is_current else []
            return run.seconds

        return job

    has_sb3 = "stable_baselines3" in bench.interpreters
    jobs = {
        "Stable-Baselines3 cartpole to 475": has_sb3
        and unversioned(lambda seed: bench.measure("stable_baselines3", "sb3_cartpole", seed=seed)),
        "puffer cartpole to 475": ours("cartpole", "--train.stop-score=475"),
        "puffer breakout, stock": ours("breakout", evaluate=[]),
    }
    bench.compare("time to a score: ours is the whole process", jobs, "s", 1, SEEDS)
    print("  cartpole stopped by", {run.summary["stop_reason"] for run in runs["cartpole"]})
    scores = [(run.summary["env/score"], run.evaluation["score"]) for run in runs["breakout"]]
    print("  breakout, trained to / evaluated at:", *(f"{a:.0f}/{b:.0f}" for a, b in scores))
    memory = [row["util/peak_memory_mb"] for row in runs["breakout"][0].rows]
    print(
        f"  breakout's peak memory: {memory[1]:.0f} MB at the start, {memory[-1]:.0f} MB at the end"
    )
    if bench.plot:
        plot(runs, bench.plot)


def plot(runs, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (env, seeds) in zip(figure.subplots(1, 2), runs.items(), strict=True):
        for run in seeds:
            start_up = run.seconds - run.summary["uptime"]
            rows = [row for row in run.rows if "env/score" in row]
            axes.plot(
                [row["uptime"] + start_up for row in rows], [row["env/score"] for row in rows]
            )
        axes.set(
            title=f"{env}, {len(seeds)} seeds",
            xlabel="seconds, start-up included",
            ylabel="score",
            xlim=0,
        )
    figure.savefig(Path(path), dpi=110)


def checkpoints(bench):
    shares = {1: [], 60: []}

    def job(seconds):
        def run(_):
            summary = Process(
                "breakout",
                f"--checkpoint-seconds={seconds}",
                "--train.total-timesteps=1.5e7",
                "--checkpoint-interval=1e9",
            ).summary
            shares[seconds].append(
                1 - (summary["perf/collect"] + summary["perf/learn"]) / summary["uptime"]
            )
            return summary["uptime"]

        return unversioned(run)

    bench.compare(
        "15M steps of stock breakout", {"a checkpoint a second": job(1), "none": job(60)}, "s", 1
    )
    with_them, without = (statistics.median(each) for each in shares.values())
    print(f"  time outside collecting and learning: {with_them:.2%} and {without:.2%}")


def header(bench):
    job = unversioned(bench.job("puffer", "header_microseconds", env="breakout"))
    bench.compare("the exported header decides", {"stock breakout": job}, "microseconds", 1)


SUITES = (
    header,
    stepping,
    library,
    adapter,
    scores,
    training,
    scaling,
    crowded,
    memory,
    time_to_score,
    checkpoints,
)
