"""The parts of a C header, as they are gathered."""

import string
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from puffer.errors import BadInput


def literal(number: float) -> str:
    """The shortest that gives the same float32."""
    return f"{np.float32(number)!s}f"


def wrapped(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(items), 100, initial_indent="    ", subsequent_indent="    ")


class CSource:
    """Keeps the declared arrays, and notes which functions of kernels.h.in are called."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._arrays: list[str] = []
        self._called: set[str] = set()

    def array(self, label: str, values: ArrayLike) -> str:
        """Gives its identifier."""
        identifier = f"{self._name}_{label.removeprefix('trunk.').replace('.', '_')}"
        flat = np.ravel(values)
        if not np.isfinite(flat).all():
            raise BadInput(f"the policy's {label} holds NaN or infinity")
        numbers = wrapped(map(literal, flat))
        self._arrays.append(f"static const float {identifier}[{len(flat)}] = {{\n{numbers}}};\n")
        return identifier

    def call(self, function: str, *arguments: object) -> str:
        self._called.add(function)
        return f"{self._name}_{function}({', '.join(map(str, arguments))})"

    def statement(self, function: str, *arguments: object) -> str:
        return self.call(function, *arguments) + ";"

    def fill(self, template: str, **values: object) -> str:
        text = Path(__file__).with_name(template).read_text()
        names = {"name": self._name, "NAME": self._name.upper()}
        return string.Template(text).substitute(values, arrays="\n".join(self._arrays), **names)

    def kernels(self) -> str:
        _, *sections = self.fill("kernels.h.in").split("//: ")
        parts = (section.partition("\n") for section in sections)
        return "".join(code for callers, _, code in parts if self._called & set(callers.split()))
