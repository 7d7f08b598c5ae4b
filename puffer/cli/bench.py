"""puffer bench"""

import json
from importlib.util import find_spec

from puffer._core import bindings
from puffer.cli.arguments import Parser
from puffer.cli.console import stdout_reserved
from puffer.config.parameters import Parameter
from puffer.envs.building.isa import current_isa
from puffer.report import formats
from puffer.settings import resolve
from puffer.system.machine import usable_cpus
from puffer.training.speed import stepping_speed, training_speed

SECONDS = Parameter(float, 1.0, "for each measurement", 0.001, 3600)
AGENTS = Parameter(int, 4096, "for stepping alone", 1)


def main(arguments: list[str]) -> int:
    parser = Parser("bench", "Measure steps per second. Settings apply as in puffer train.")
    parser.add_argument("env", nargs="?")
    parser.add_config()
    parser.add_json()
    parser.add_number("seconds", SECONDS)
    parser.add_number("agents", AGENTS)
    options, settings = parser.parse_with_settings(arguments)
    with stdout_reserved():
        config = resolve(options.env, options.config, settings)
        bindings.watch_env(config.definition.name, config.base.stall_timeout)
        stepping = stepping_speed(config, options.agents, options.seconds)
        training = dict([training_speed(config, options.seconds)])
        if config.train.backend == "auto" and "torch" not in training and find_spec("torch"):
            in_torch = config.with_settings({"train.backend": "torch"})
            training |= [training_speed(in_torch, options.seconds)]
    env, isa = config.definition.name, current_isa()
    threads = config.vec.num_threads or usable_cpus().usable
    if options.json:
        facts = {"env": env, "isa": isa, "threads": threads}
        print(json.dumps(facts | {"env_sps": stepping, "train_sps": training}))
        return 0
    print(
        formats.printable(
            f"{env} on {formats.several(threads, 'thread')} ({isa}), steps per second"
        )
    )
    print(f"  {formats.count(stepping):>6}  env only, {formats.several(options.agents, 'agent')}")
    agents = formats.several(config.vec.total_agents, "agent")
    for name, speed in training.items():
        print(f"  {formats.count(speed):>6}  training, {name}, {agents}")
    return 0
