"""What a large machine gives. Run it with --rounds 3."""

import subprocess
import sys

from harness import Process, unversioned
from speed import LARGE

from puffer._core.bindings import bfloat16_on
from puffer.envs.building.isa import current_isa, supported_isas
from puffer.system.machine import usable_cpus

MINGRU = LARGE | {"policy.network": "mingru", "policy.num_layers": 4}
STEP_SIZES = (256, 4096, 65536)


def has_gpu():
    probe = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def machine(bench):
    cpus = usable_cpus().usable

    def train(env, settings, isa=None):
        return bench.job("puffer", "puffer_train", env=env, settings=settings, seconds=1.2, isa=isa)

    def on_threads(env, settings):
        return {f"{n} threads": train(env, settings | {"vec.num_threads": n}) for n in (cpus, 1)}

    def on_other_isas(settings):
        others = [isa for isa in supported_isas()[1:] if isa != current_isa()]
        return {
            f"PUFFER_ISA={isa}": unversioned(train("breakout", settings, isa)) for isa in others
        }

    def to_850(seed):
        return Process("breakout", f"--seed={seed}", "--train.stop-score=850").seconds

    jobs = {
        f"{size:,} cartpoles": bench.job("puffer", "default_over_best", size=size, cpus=cpus)
        for size in STEP_SIZES
    }
    bench.compare("step: default threads over the best count, target 0.95", jobs, "ratio", 1)
    jobs = on_threads("breakout", LARGE) | on_other_isas(LARGE)
    bench.compare("breakout, MLP 1 x 128, large batches: target 13x on 16 threads", jobs)
    bench.compare("stock sokoban: target 10x on 16 threads", on_threads("sokoban", {}))
    bench.compare("breakout to 850", {"the whole process": to_850}, "s", 1)
    jobs = {
        each: unversioned(train("breakout", MINGRU | {"train.precision": each}))
        for each in ("float32", "bfloat16")[: 1 + bool(bfloat16_on(current_isa()))]
    }
    jobs |= on_other_isas(MINGRU)
    bench.compare("breakout, MinGRU 4 x 128", jobs)
    if not has_gpu():
        print("\nthere is no GPU")
        return
    networks = {"MLP 1 x 128": LARGE, "MinGRU 4 x 128": MINGRU}
    jobs = {k: train("breakout", v | {"train.device": "cuda"}) for k, v in networks.items()}
    bench.compare("breakout on the GPU, large batches", jobs)


SUITES = (machine,)
