"""puffer check. The env runs only in child processes: see check_child.py."""

import dataclasses
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from puffer.cli.arguments import Parser
from puffer.config.ini import read_ini
from puffer.config.parameters import Parameter
from puffer.envs.building.binaries import binary_of
from puffer.envs.building.catalog import find_env
from puffer.envs.cpu import current_isa
from puffer.envs.opening import build_options, env_name, is_python
from puffer.errors import BadInput
from puffer.report import formats
from puffer.store.run_folder import RUNS, RunFolder
from puffer.system import compiler
from puffer.system.processes import start_child

TIMEOUT = Parameter(float, 10.0, "seconds that one step may take", 0.01, 10**6)
SANITIZE = ("-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
PRELOAD = "DYLD_INSERT_LIBRARIES" if sys.platform == "darwin" else "LD_PRELOAD"
LONGEST_LINKER_SCRIPT = 4096  # bytes; no library is so small
RESULT_PREFIX = "\0puffer "  # sets a child's results apart from what the env prints


def check_command(arguments: list[str]) -> int:
    parser = Parser("check", "Test an env (C under ASan and UBSan). --env.KEY and --raylib apply.")
    parser.add_argument("env")
    parser.add_config()
    parser.add_number("timeout", TIMEOUT)
    parser.add_json()
    options, settings = parser.parse_with_settings(arguments)
    job = {
        "env": options.env,
        "config": options.config and str(options.config),
        "settings": [(entry.key, entry.value, entry.origin) for entry in settings],
        "timeout": options.timeout,
    }
    if is_python(options.env) or find_env(options.env).is_class:
        name, sanitizers = options.env if is_python(options.env) else env_name(options.env), None
        results = run_child(job | {"binary": None, "times": False}, "")
    else:
        source, isa = find_env(options.env), current_isa()
        given = [*(read_ini(options.config) if options.config else ()), *settings]
        building = build_options(source, given, spare_cache=RunFolder(RUNS).cache)
        binary = binary_of(source, isa, building).path
        preload, flags = sanitizer_runtime() if binary != source.path else ("", ())
        checked = binary_of(source, isa, dataclasses.replace(building, flags=flags))
        name, sanitizers = source.name, bool(preload)
        checking = job | {"binary": str(checked.path), "times": False}
        results = run_child(checking, preload, checked.shared_libraries())
    passed = not any(result["status"] == "FAILED" for result in results)
    if passed:
        results += run_child(job | {"times": True}, "")
        passed = results[-1]["status"] != "FAILED"
    report = {"env": name, "passed": passed, "sanitizers": sanitizers, "checks": results}
    print(json.dumps(report) if options.json else describe(report))
    return 0 if passed else 1


def sanitizer_runtime() -> tuple[str, tuple[str, ...]]:
    """The library that Python must preload, and the flags; both empty if the compiler has none."""
    name = "libasan.dylib" if sys.platform == "darwin" else "libasan.so"
    if "clang" in compiler.version():
        ending = "_osx_dynamic.dylib" if sys.platform == "darwin" else f"-{os.uname().machine}.so"
        name = f"libclang_rt.asan{ending}"
    path = Path(compiler.run([f"-print-file-name={name}"]).strip())
    if path.is_absolute() and path.is_file() and path.stat().st_size < LONGEST_LINKER_SCRIPT:
        # As on Fedora: INPUT ( /usr/lib64/libasan.so.8 ). That file is in a package of its own.
        named = re.search(r"(?:INPUT|GROUP)\s*\(\s*([^\s)]+)", path.read_text(errors="replace"))
        path = Path(compiler.run([f"-print-file-name={named[1]}"]).strip()) if named else Path()
    return (str(path), SANITIZE) if path.is_absolute() and path.is_file() else ("", ())


def run_child(
    job: dict[str, Any], preload: str, libraries: Iterable[Path] = ()
) -> list[dict[str, Any]]:
    cxx = Path(compiler.run(["-print-file-name=libstdc++.so.6"]).strip() if preload else "")
    if cxx.is_absolute():  # or ASan cannot let an exception be thrown
        preload += f":{cxx}"
    # Under ASan only this puts a library's functions before the C library's of the same name.
    for path in sorted(libraries) if preload else ():
        preload += "" if re.search("[ :]", str(path)) else f":{path}"
    variables = {PRELOAD: preload, "ASAN_OPTIONS": "detect_leaks=0:color=never:handle_abort=1"}
    command = [sys.executable, "-m", "puffer.cli.check_child", json.dumps(job)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    child = start_child(command, env=os.environ | variables, errors="replace", **pipes)
    said, complaints = child.communicate()
    lines = re.findall(f"{RESULT_PREFIX}(.*)", said)
    results = {each["check"]: each for each in map(json.loads, lines)}  # the last word on each
    if refusal := results.get("input"):
        raise BadInput(refusal["detail"])
    if child.returncode:
        stuck = re.search(r"^Timeout \(.*\)!$", complaints, re.MULTILINE)  # from faulthandler
        cause = (
            re.split(r"\nShadow bytes", complaints)[0].strip()
            or f"it died with status {child.returncode}"
        )
        detail = (
            f"a call did not return in {job['timeout']:g} s: an endless loop?" if stuck else cause
        )
        last = next(reversed(results), "starts")
        results[last] = {"check": last, "status": "FAILED", "detail": detail}
    return list(results.values())


def describe(report: dict[str, Any]) -> str:
    lines = [
        f"{r['status']:8}{r['check']}{': ' if r['detail'] else ''}{r['detail']}"
        for r in report["checks"]
    ]
    if report["sanitizers"] is False:
        lines.append("ASan and UBSan were not available, so memory errors may have gone unseen")
    lines.append(f"{report['env']} {'passed' if report['passed'] else 'failed'}")
    return "\n".join(map(formats.printable, "\n".join(lines).split("\n")))
