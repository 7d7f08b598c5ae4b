"""Imports run from the top of the package to its bottom, and never in a circle."""

import ast
import graphlib
import re
import sys

from support import ROOT

LAYERS = """__init__ __main__ cli adapters sweep api export training playing settings selfplay teams
algorithms learning experience policy envs ranks report compat config _core store system spaces
errors networks""".split()  # noqa: SIM905
C_LAYERS = ["isa", "sac", "collect", "search", "descent", "losses", "nn", "vec", "system", "puffer"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "puffer").rglob("*.py")
}


def imports_of(module):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("puffer."):
            parts = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from [part for part in parts if part in MODULES] or [node.module]


def test_no_import_runs_upward():
    def depth(module):
        return LAYERS.index(module.split(".")[1])

    assert not [(a, b) for a in MODULES for b in imports_of(a) if depth(b) < depth(a)]


def test_no_imports_form_a_circle():
    order = graphlib.TopologicalSorter({module: set(imports_of(module)) for module in MODULES})
    assert set(order.static_order()) >= set(MODULES)


def test_no_include_runs_upward():
    for depth, folder in enumerate(C_LAYERS[:-1]):
        for path in (ROOT / "csrc" / folder).rglob("*.[ch]"):
            used = set(re.findall(r'#include ["<](\w+)/', path.read_text()))
            assert not used & set(C_LAYERS[:depth]), path


def test_a_rollout_enters_no_file_twice(build_trainer):
    trainer, entered = build_trainer("cartpole", {}), []
    trainer.start()
    trainer.run_epoch()

    def note(frame, event, _):
        path = frame.f_code.co_filename
        if event == "call" and "/puffer/" in path and path != frame.f_back.f_code.co_filename:
            entered.append(path.rpartition("/puffer/")[2])

    sys.setprofile(note)
    trainer.feed.next_rollout()
    sys.setprofile(None)
    assert "experience/collector.py" in entered and len(entered) == len(set(entered)), entered
