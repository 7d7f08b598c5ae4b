"""Other people's benchmarks, and the networks that they bring."""

import functools
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import Process, flags, unversioned

SEEDS = 10
TWO_TOWERS = {"policy.hidden_size": 64, "policy.num_layers": 2, "policy.critic": "separate"}
TWO_TOWERS |= {"policy.layer_norm": False}
PLAIN_PPO = {"train.optimizer": "adam", "train.gae_lambda": 0.95, "train.clip_coef": 0.2}
PLAIN_PPO |= {"train.normalize_rewards": False, "train.reward_scale": 1, "train.reward_clip": None}
PLAIN_PPO |= {"train.momentum": 0.9, "train.vf_coef": 0.5, "train.anneal_ent_coef": False}
PLAIN_PPO |= {"train.max_kl": 0, "train.steer_boxes": False}
RLTOOLS = (
    TWO_TOWERS
    | PLAIN_PPO
    | {
        "vec.total_agents": 4,
        "vec.num_threads": 1,
        "train.total_timesteps": 300_000,
        "train.horizon": 1024,
        "train.minibatch_size": 256,
        "train.replay_ratio": 2,
        "train.learning_rate": 0.001,
        "train.anneal_lr": False,
        "train.gamma": 0.9,
        "train.ent_coef": 0,
        "train.max_grad_norm": None,
        "train.normalize_obs": True,
    }
)
PUREJAXRL = (
    TWO_TOWERS
    | PLAIN_PPO
    | {
        "vec.total_agents": 64,
        "train.total_timesteps": 1 << 20,  # a tenth of its benchmark's, for the peer's sake
        "train.horizon": 128,
        "train.minibatch_size": 1024,
        "train.replay_ratio": 4,
        "train.learning_rate": 0.005,
        "train.anneal_lr": False,  # rejax cannot
        "train.precision": "float32",
        "train.gamma": 0.99,
        "train.ent_coef": 0.01,
        "train.max_grad_norm": 0.5,
        "train.eps": 1e-5,
    }
)
PUBLISHED = {"asterix": 15, "breakout": 28, "freeway": 58, "space_invaders": 131}  # by gymnax


# Whole settings, so that a change to an env's INI changes no comparison with another commit.
def batch(agents, horizon, minibatch, layers, size, optimizer="adam"):
    settings = {"vec.total_agents": agents, "train.horizon": horizon, "train.replay_ratio": 1}
    settings |= {"train.minibatch_size": minibatch, "train.optimizer": optimizer}
    settings |= {"policy.num_layers": layers, "policy.hidden_size": size}
    return settings | {"policy.layer_norm": False}


CONV = batch(2048, 16, 4096, 1, 64) | {"policy.encoder": "conv", "policy.conv_channels": "16,32"}
# How many bricks stand decides how sparse the rows are, so these runs must all learn alike.
ADAM_BREAKOUT = {"train.learning_rate": 0.003, "train.momentum": 0.9, "train.gamma": 0.97}
ADAM_BREAKOUT |= {"train.gae_lambda": 0.95, "train.ent_coef": 0.015, "train.anneal_ent_coef": False}
ADAM_BREAKOUT |= {"train.max_kl": 0, "train.reward_scale": 1, "train.reward_clip": 1}
ON_BREAKOUT = {
    "LSTM 128": batch(256, 32, 1024, 1, 128) | {"policy.network": "lstm"},
    "MinGRU 4 x 128": batch(256, 32, 1024, 4, 128) | {"policy.network": "mingru"},
    "MLP 3 x 512": batch(256, 32, 1024, 3, 512),
    "MLP 2 x 48": batch(256, 32, 1024, 2, 48),
}
WIDER = {f"breakout, {k}": ("breakout", ADAM_BREAKOUT | v) for k, v in ON_BREAKOUT.items()}
WIDER |= {"g2048, MLP 2 x 96": ("g2048", batch(512, 32, 2048, 2, 96))}
WIDER |= {"sokoban, convolutions": ("sokoban", CONV), "sokoban, stock": ("sokoban", {})}
WIDER |= {"MinAtar Breakout, stock": ("minatar_breakout", {})}


def build_rltools(bench, source, folder):
    """With OpenBLAS, which the system must have; without a BLAS it is ten times slower."""
    headers = bench.measure("rltools", "rltools_headers")
    command = ["c++", "-std=c++17", "-Ofast", "-march=native", "-w", f"-I{headers}"]
    command += [
        "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS",
        Path(__file__).with_name(source),
    ]
    subprocess.run(
        [*command, "-lopenblas", "-o", f"{folder}/peer"], check=True, capture_output=True
    )
    return f"{folder}/peer"


def trains(env, settings, evaluate=()):
    def job(seed):
        run = Process(env, *flags(settings), f"--seed={seed}", evaluate=evaluate)
        return run.summary["uptime"], run.evaluation["score"]

    return job


def race(bench, title, jobs, seeds=None):
    """Each job takes a seed, and gives its seconds of training and the score that it reached."""
    scores = {label: [] for label, job in jobs.items() if job}

    def timed(label, seed):
        seconds, score = jobs[label](seed)
        scores[label].append(score)
        return seconds

    timings = {label: unversioned(functools.partial(timed, label)) for label in scores}
    bench.compare(title, timings, "s", 1, seeds)
    for label, own in scores.items():
        spread = f"{min(own):.4g} to {max(own):.4g}"
        print(f"  {label}: median score {statistics.median(own):.4g} ({spread})", flush=True)


def pendulum(bench):
    race_rltools(bench, "rltools_pendulum.cpp", RLTOOLS, {}, [])


def race_rltools(bench, source, theirs, stock, evaluate):
    def peer(seed):
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return map(float, subprocess.check_output([binary, str(seed)], env=variables).split()[-2:])

    ours = {
        "puffer, RLtools' settings": theirs,
        "the same in float32": theirs | {"train.precision": "float32"},
        "puffer, stock": stock | {"vec.num_threads": 1},
    }
    with tempfile.TemporaryDirectory() as folder:
        binary = "rltools" in bench.interpreters and build_rltools(bench, source, folder)
        jobs = {label: trains("pendulum", each, evaluate) for label, each in ours.items()}
        race(bench, "training pendulum on one thread", {"RLtools": binary and peer} | jobs, SEEDS)


def purejaxrl(bench):
    steps = PUREJAXRL["train.total_timesteps"]
    jobs = {
        "rejax": "rejax" in bench.interpreters
        and (lambda seed: bench.measure("rejax", "rejax_minatar", seed=seed, steps=steps)),
        "puffer": trains("minatar_breakout", PUREJAXRL),
    }
    race(bench, f"{steps:,} steps of MinAtar Breakout with PureJaxRL's settings", jobs)


def minatar(bench):
    print("\nstock MinAtar, by seed: evaluated score (median seconds for the whole process)")
    for game, published in PUBLISHED.items():
        runs = [Process(f"minatar_{game}", f"--seed={seed}", evaluate=[]) for seed in range(5)]
        scores = " ".join(f"{run.evaluation['score']:.1f}" for run in runs)
        seconds = statistics.median(run.seconds for run in runs)
        print(f"  {game:16}{scores} ({seconds:.1f}); published: {published}", flush=True)


def peak_memory(env, settings, _):
    run = Process(env, *flags(settings), "--train.total-timesteps=5e4")
    return run.summary["util/peak_memory_mb"]


def networks(bench):
    jobs = {
        label: bench.job("puffer", "puffer_train", env=env, settings=settings)
        for label, (env, settings) in WIDER.items()
    }
    bench.compare("training", jobs, "K steps/s", 1e-3)
    jobs = {label: functools.partial(peak_memory, *each) for label, each in WIDER.items()}
    bench.compare("peak memory", jobs, "MB", 1, 1)


def convolution(bench):
    # Multiply-adds of 10 x 10 x 5 to 8 x 8 x 16 to 6 x 6 x 32 to 64 to the heads. A step takes two
    # forward passes, the weights' gradients, and the inputs' of all but the first layer.
    first, rest = 64 * 16 * 45, 36 * 32 * 144 + 1152 * 64 + 64 * 5
    flops = 2 * (3 * first + 4 * rest)

    def ours(more):
        job = bench.job("puffer", "puffer_train", env="sokoban", settings=CONV | more, seconds=3)
        return unversioned(lambda index: flops * job(index))

    jobs = {
        "puffer native": ours({}),
        "puffer torch, two threads": ours({"train.backend": "torch", "train.torch_threads": 2}),
        "torch.mm, two threads": unversioned(bench.job("puffer", "torch_mm")),
    }
    bench.compare(f"training convolutions on sokoban, {flops:,} FLOP a step", jobs, "GFLOP/s", 1e-9)


def sets(bench):
    """Each rate is all of a run's products over all of its time, counted as for convolutions."""
    crowd = str(Path(__file__).with_name("crowd.c"))
    plain = batch(2048, 16, 4096, 1, 64) | {"policy.num_layers": 2, "train.precision": "float32"}

    def rate(env, settings, first, rest):
        job = bench.job("puffer", "puffer_train", env=env, settings=plain | settings, seconds=3)
        return unversioned(lambda index: 2 * (3 * first + 4 * rest) * job(index))

    dense = {"policy.hidden_size": 256, "policy.num_layers": 3}
    jobs = {"dense, 3 x 256": rate("cartpole", dense, 4 * 256, 2 * 256 * 256 + 256 * 3)}
    for size, things in (32, 8), (32, 16), (32, 64), (64, 8), (64, 16), (64, 64):
        first = (things + 1) * 8 * size
        rest = things * size * size + (8 + 2 * size) * 64 + 64 * 64 + 64 * 5
        settings = {"env.things": things, "policy.set_size": size, "policy.attention": False}
        jobs[f"{things} things of {size} features"] = rate(crowd, settings, first, rest)
    bench.compare("training on a set of 64 slots", jobs, "GFLOP/s", 1e-9)


def arena(_):
    print("\narena by reward alone, by seed: greedy score (median seconds for the whole process)")
    by_hand = ["--env.sorted=true", "--policy.encoder=linear"]
    for label, own in ("unsorted, set encoder", []), ("sorted, MLP", by_hand):
        runs = [Process("arena", f"--seed={n}", *own, evaluate=["--greedy"]) for n in (11, 12, 13)]
        scores = " ".join(f"{run.evaluation['score']:.1f}" for run in runs)
        print(f"  {label}: {scores} ({statistics.median(run.seconds for run in runs):.0f} s)")


SUITES = (pendulum, purejaxrl, minatar, networks, convolution, sets, arena)
