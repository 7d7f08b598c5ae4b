"""Envs written, or already compiled, against the headers of ABI 1."""

import re
from pathlib import Path

import pytest
from support import ENVS, ROOT, record, run

RELEASED, CURRENT = ROOT / "tests/data/abi-1", ROOT / "csrc/include"


@pytest.mark.parametrize("env", ["probe.c", "masked_quiz.c", "chores.c", "../data/abi-1/pong.c"])
def test_a_binary_of_the_released_headers_plays_as_its_source_does(env):
    build = ["cc", "-shared", "-fPIC", "-O1", "-ffp-contract=off", ENVS / env, "-lm"]
    for name, headers in (("old.so", RELEASED), ("new.so", CURRENT)):
        assert run([*build, f"-I{headers}", "-o", name]).returncode == 0
    assert record("old.so", num_envs=70) == record("new.so", num_envs=70)


def test_no_released_field_has_moved():
    abi = re.sub(r"//.*", "", (RELEASED / "puffer/abi.h").read_text())
    lines = []
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", abi, re.DOTALL):
        plain = re.sub(r"\(\*(\w+)\)\(.*?\)|\[\w+\]", r"\1", body)
        for field in re.findall(r"(\w+)[,;]", plain):
            place = f"offsetof({struct}, {field}), sizeof((({struct} *)0)->{field})"
            lines.append(f'printf("{struct}.{field} %zu %zu\\n", {place});')
    head = "#include <puffer/abi.h>\n#include <stdio.h>\n"
    Path("fields.c").write_text(head + "int main(void) {" + "\n".join(lines) + "}")
    layouts = []
    for headers in (RELEASED, CURRENT):
        assert run(["cc", f"-I{headers}", "fields.c", "-o", "fields", "-lm"]).returncode == 0
        layouts.append(run(["./fields"]).stdout.splitlines())
    assert layouts[0] == layouts[1] and len(layouts[0]) > 80


def with_includes(header):
    text = header.read_text()
    beside = (header.parent / name for name in re.findall(r'#include "(.*)"', text))
    return text + "".join(with_includes(each) for each in beside if each.exists())


def test_every_released_name_is_still_in_its_header():
    # No env sees the adapter, which comes after it.
    for header in set(RELEASED.rglob("*.h")) - {RELEASED / "pufferlib/adapter.h"}:
        current = with_includes(CURRENT / header.relative_to(RELEASED))
        names = set(re.findall(r"\b(?:puf_|PUF_|Puf)\w+", header.read_text()))
        assert names and not names - set(re.findall(r"\w+", current)), header.name
