"""One file that defines a class as it now stands, with all of the user's own that it needs.

A script that trains cannot serve as that file, since running it would train again.
"""

import ast
import contextlib
import enum
import inspect
import itertools
import linecache
import os
import pickle
import sys
import textwrap
import types
from pathlib import Path
from typing import Any

import numpy as np

from puffer.envs.compiled.env import Env
from puffer.envs.compiled.program import attributes_in, is_installed, read_by

LONGEST_LIST = 1000  # numbers; a longer array is pickled


class NoSource(Exception):
    pass


def source_of(cls: type[Env]) -> str:
    writer = _Writer(cls)
    writer.define(cls.__name__, cls)
    imports = ["from __future__ import annotations", *sorted(writer.imports)]
    return "\n".join([*imports, "", *writer.statements]).rstrip() + "\n"


def _block(lines: list[str], code: Any, name: str) -> str:
    """The text of a function or a class."""
    try:
        text = textwrap.dedent("".join(inspect.getblock(lines[code.co_firstlineno - 1 :])))
        if getattr(ast.parse(text).body[0], "name", "") == name:
            return text
    except (AttributeError, IndexError, SyntaxError):
        pass
    raise NoSource(f"Python does not have the text of {name}")


def _lines_of(function: types.FunctionType) -> list[str]:
    """Of its file or its cell. A file may have been edited since it was imported."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    with contextlib.suppress(SyntaxError):
        if not os.path.isfile(code.co_filename):
            return lines
        if code in _codes_in(compile("".join(lines), code.co_filename, "exec", dont_inherit=True)):
            return lines
    raise NoSource(f"{code.co_filename} has changed since it was imported")


def _codes_in(code: types.CodeType) -> list[types.CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [code, *(each for outer in inner for each in _codes_in(outer))]


class _Writer:
    def __init__(self, cls: type[Env]) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._defined: dict[str, Any] = {}
        self._lines: dict[str, list[str]] = {}  # by file, as they were when a class was made
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        self._home = Path(file).resolve().parent if file else Path.cwd()

    def _is_own(self, module: types.ModuleType | None) -> bool:
        """A library that is being developed elsewhere is imported, as an installed one is."""
        file = getattr(module, "__file__", None)
        return not is_installed(module) and Path(file or "").resolve().is_relative_to(
            self._home if file else "/"
        )

    def define(self, name: str, value: Any, attributes: list[str] | None = None) -> None:
        if inspect.ismodule(value) and self._is_own(value):
            self._define_module(name, value, attributes or [])
        elif name in self._defined and self._defined[name] is value:
            return
        elif name in self._defined and (callable(value) or callable(self._defined[name])):
            raise NoSource(f"it uses two things that are named {name}")
        elif inspect.ismodule(value):
            self._import_module(name, value, attributes or [])
        else:
            self._defined[name] = value
            if (text := self._expression(value)) != name:
                self.statements.append(f"{name} = {text}")

    def _import_module(self, name: str, module: types.ModuleType, attributes: list[str]) -> None:
        full = module.__name__
        self.imports.add(f"import {full}" + f" as {name}" * (name != full))
        self.imports |= {
            f"import {x}" for each in attributes if (x := f"{full}.{each}") in sys.modules
        }

    def _define_module(self, name: str, module: types.ModuleType, attributes: list[str]) -> None:
        if name not in self._defined:
            self._defined[name] = module
            self.imports.add("import types")
            self.statements.append(f"{name} = types.ModuleType({module.__name__!r})")
        for each in dict.fromkeys(attributes):
            if each in vars(module):
                rest = [other for other in attributes if other != each]
                self.define(f"{name}.{each}", getattr(module, each), rest)

    def _expression(self, value: Any) -> str:
        """It first defines all that this names."""
        value = value.py_func if type(value).__name__ == "CPUDispatcher" else value
        if isinstance(value, enum.Enum):
            return f"{self._expression(type(value))}[{value.name!r}]"
        if callable(value) and hasattr(value, "__name__"):
            return self._named(value)
        if type(value) is dict:
            pairs = (": ".join(map(self._expression, each)) for each in value.items())
            return f"{{{', '.join(pairs)}}}"
        if type(value) in (list, tuple) or hasattr(value, "_fields"):
            items = ", ".join(map(self._expression, value))
            if type(value) in (list, tuple):
                return (
                    f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
                )
            return f"{self._expression(type(value))}({items})"
        if type(value) in (type(None), bool, int, float, str, bytes):
            return (
                f"float('{value}')"
                if type(value) is float and not np.isfinite(value)
                else repr(value)
            )
        is_numpy = type(value) is np.ndarray and value.dtype.kind in "biuf"
        if is_numpy and 0 < value.size <= LONGEST_LIST:
            self.imports.add("import numpy")
            return f"numpy.array({self._expression(value.tolist())}, {str(value.dtype)!r})"
        return self._pickled(value)

    def _pickled(self, value: Any) -> str:
        kind = type(value)
        try:
            if self._is_own(sys.modules.get(kind.__module__)):
                raise TypeError
            self.imports.add("import pickle")
            return f"pickle.loads({pickle.dumps(value, 4)!r})"
        except Exception:  # it runs the user's code
            what = getattr(value, "__name__", f"a {kind.__name__}")
            raise NoSource(f"it uses {what}, which cannot be written down") from None

    def _named(self, value: Any) -> str:
        """A function or a class."""
        name, home = value.__name__, getattr(value, "__module__", None) or ""
        if not self._is_own(sys.modules.get(home)):
            return self._imported(value, home)
        if self._defined.setdefault(name, value) is not value and not _wraps(
            self._defined[name], value
        ):
            raise NoSource(f"it uses two things that are named {name}")
        if (key := f"def {name}") not in self._defined:
            self._defined[key] = value
            self._write_class(value) if isinstance(value, type) else self._write_function(value)
        return str(name)

    def _imported(self, value: Any, home: str) -> str:
        """From the outermost package that has it, whose names are the likeliest to last."""
        name = value.__name__
        for package in itertools.accumulate(home.split("."), "{}.{}".format):
            found = getattr(sys.modules.get(package), name, None)
            if found is value or found is getattr(value, "__wrapped__", value):  # IPython's `open`
                self.imports.add(f"import {package}")
                return f"{package}.{name}"
        return self._pickled(value)

    def _define_for(self, function: types.FunctionType) -> None:
        attributes = attributes_in(function.__code__)
        for name, value in read_by(function).items():
            if name != "__class__":
                self.define(name, value, attributes)

    def _write_function(self, function: types.FunctionType) -> None:
        """Its decorators and annotations go, and its defaults are given by their values."""
        if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
            raise NoSource(f"{function.__name__} is wrapped in another function")
        file, code = function.__code__.co_filename, function.__code__
        lines = self._lines.get(file) or _lines_of(function)
        tree: Any = ast.parse(_block(lines, code, function.__name__)).body[0]
        tree.decorator_list, tree.returns = [], None
        for each in ast.walk(tree.args):
            if isinstance(each, ast.arg):
                each.annotation = None
        tree.args.defaults = [ast.Name(self._expression(x)) for x in function.__defaults__ or ()]
        self.statements += ["", ast.unparse(tree), ""]
        self._define_for(function)

    def _write_class(self, cls: Any) -> None:
        name = cls.__name__
        if issubclass(cls, Env):
            self._write_env(cls)
        elif issubclass(cls, enum.Enum):
            members = self._expression({k: x.value for k, x in cls.__members__.items()})
            self.statements.append(f"{name} = {self._named(cls.__base__)}({name!r}, {members})")
        elif hasattr(cls, "_fields"):
            self.imports.add("import collections")
            defaults = self._expression([*cls._field_defaults.values()])
            made = f"collections.namedtuple({name!r}, {cls._fields}, defaults={defaults})"
            self.statements.append(f"{name} = {made}")
        elif issubclass(cls, Exception):
            self.statements.append(f"{name} = type({name!r}, ({self._named(cls.__base__)},), {{}})")
        else:
            raise NoSource(f"it uses {name}, a class of another kind")

    def _write_env(self, cls: type[Env]) -> None:
        lines, body, outside, members, _ = cls._definition
        text = _block(lines, body, cls.__name__)
        assert body
        self._lines[body.co_filename] = lines
        bases = ", ".join(map(self._named, cls.__bases__))
        tree: Any = ast.parse(text).body[0]
        named = [x.id for x in ast.walk(tree) if isinstance(x, ast.Name)]
        attributes = [x.attr for x in ast.walk(tree) if isinstance(x, ast.Attribute)]
        for name in (x for x in dict.fromkeys(named) if x in outside):
            self.define(name, outside[name], attributes)
        header = max(each.end_lineno for each in tree.bases)
        header += text.splitlines()[header].startswith(")")
        self.statements += ["", f"class {cls.__name__}({bases}):", *text.splitlines()[header:], ""]
        for name, member in vars(cls).items():
            inner = getattr(member, "fget", getattr(member, "__func__", member))
            if name != "_definition" and member is not members.get(name) and name[:2] != "__":
                self.statements.append(f"{cls.__name__}.{name} = {self._expression(member)}")
            elif inspect.isfunction(inner):
                self._define_for(inner)


def _wraps(outer: Any, inner: Any) -> bool:
    return getattr(outer, "py_func", None) is inner
