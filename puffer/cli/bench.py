"""puffer bench"""

import dataclasses
import json
from pathlib import Path

from puffer.cli.arguments import Parser, checked
from puffer.cli.console import stdout_reserved
from puffer.config.resolve import resolve
from puffer.report import formats
from puffer.training.speed import stepping_speed, training_speed
from puffer.vector.machine import current_isa, usable_cpus
from puffer.vector.parameters import Parameter

SECONDS = Parameter(float, 1.0, "for each measurement", 0.001, 3600)
AGENTS = Parameter(int, 4096, "for stepping alone", 1)


def main(arguments: list[str]) -> int:
    parser = Parser("bench", "Measure steps per second. Settings apply as in puffer train.")
    parser.add_argument("env", nargs="?")
    parser.add_argument("--config", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    for name, parameter in (("seconds", SECONDS), ("agents", AGENTS)):
        parser.add_argument(
            f"--{name}",
            type=checked(name, parameter),
            default=parameter.default,
            help=parameter.help,
        )
    options, settings = parser.parse_with_settings(arguments)
    with stdout_reserved():
        config = resolve(options.env, options.config, settings)
        stepping = stepping_speed(config, options.agents, options.seconds)
        training = {}
        for backend in dict.fromkeys([config.train.backend, "torch"]):
            if backend == config.train.backend or (
                config.train.backend == "auto" and "torch" not in training
            ):
                chosen = dataclasses.replace(
                    config, train=dataclasses.replace(config.train, backend=backend)
                )
                name, speed = training_speed(chosen, options.seconds)
                training[name] = speed
    env, isa, threads = (
        config.definition.name,
        current_isa(),
        config.vec.num_threads or usable_cpus().usable,
    )
    if options.json:
        print(
            json.dumps(
                {
                    "env": env,
                    "isa": isa,
                    "threads": threads,
                    "env_sps": stepping,
                    "train_sps": training,
                }
            )
        )
        return 0
    print(formats.printable(f"{env} on {threads} threads ({isa}), steps per second"))
    print(f"  {formats.count(stepping):>6}  env only, {options.agents:,} agents")
    for name, speed in training.items():
        print(f"  {formats.count(speed):>6}  training, {name}, {config.vec.total_agents:,} agents")
    return 0
