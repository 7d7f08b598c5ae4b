"""puffer doctor"""

import importlib.metadata
import json
import platform

from puffer._core import bindings
from puffer.cli.arguments import Parser
from puffer.cli.console import show_result
from puffer.envs.building.catalog import default_env
from puffer.envs.building.isa_table import ISAS
from puffer.envs.cpu import current_isa, supported_isas, try_region
from puffer.system import compiler, machine
from puffer.system.text import BUNDLED


def doctor_command(arguments: list[str]) -> int:
    parser = Parser("doctor", "Report what this machine allows, and how puffer was built.")
    parser.add_json()
    options = parser.parse_args(arguments)
    cpus = machine.usable_cpus()
    build = json.loads((BUNDLED / "build.json").read_text())
    flags = [*compiler.COMMON_FLAGS, *ISAS[current_isa()].flags]
    report = {
        "puffer": version_of("puffer-runtime"),
        "python": platform.python_version(),
        "torch": version_of("torch"),
        "usable_cpus": cpus.usable,
        "usable_cpus_reason": cpus.reason,
        "usable_memory_mb": machine.usable_memory() // 10**6,
        "isa": current_isa(),
        "supported_isas": ", ".join(supported_isas()),
        "compiler": build["compiler"],
        "build_flags": " ".join(flags),
        "include": str(BUNDLED / "include"),
        "debug_build": build["debug"],
        "openmp_build": bindings.HAS_OPENMP,
        "threads_start": bindings.Pool(2).threads == 2,
        "openmp_region": try_region(),
        "default_env": default_env(),
    }
    show_result(report, options.json)
    return 0


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
