"""Arguments that an env does not declare: plain data, which keeps its types in an INI and in JSON.

Plain data is None, booleans, numbers and text, and lists, tuples and dicts of those.
"""

import ast
import contextlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from puffer.system.imports import read_call

KEY = re.compile(r"\w(?:[\w. ]*\w)?")
# As env.KEY, each means more than an argument.
_OURS = ("max_steps", "max_episode_steps", "vectorizer", "wrappers", "num_envs")
_SCALARS = (bool, int, float, str)
_LITERAL = "$literal"  # in JSON, the one key of a value that is written as Python writes it


def is_plain(value: Any) -> bool:
    """Exactly: an enum or a numpy number is not."""
    if type(value) in (list, tuple, dict):
        return all(map(is_plain, value.items() if type(value) is dict else value))
    return value is None or type(value) in _SCALARS


def as_plain(value: Any) -> Any:
    """A subclass, or a numpy number, becomes the type that it stands for. Raises TypeError."""
    if isinstance(value, dict):
        return dict(map(as_plain, value.items()))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_plain, value))
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()
    return value if is_plain(value) else json.loads(json.dumps(value))


class _Floats(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(float(node.id)) if node.id in ("inf", "nan") else node


def from_literal(text: str) -> Any:
    """Reads JSON, or what Python prints of plain data. Any other text stays as it is."""
    for each in (text, spaced := text.replace("\xa0", " ")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(each)
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(_Floats().visit(ast.parse(spaced, mode="eval")))
        return value if is_plain(value) else text
    return text


def as_literal(value: Any) -> str:
    """One line, in brackets, in which no comment can start."""
    text = ascii(value).replace("#", r"\x23").replace(";", r"\x3b")
    return text if isinstance(value, list | tuple | dict) else f"({text})"


def _as_code(value: Any) -> str:
    text = ast.unparse(_Floats().visit(ast.parse(ascii(value), mode="eval")))  # inf is 1e309
    ast.literal_eval(text)  # not nan
    return text.encode("ascii", "backslashreplace").decode()


def as_call(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str | None:
    """In brackets, as `ast.literal_eval` reads each. None if it cannot."""
    with contextlib.suppress(ValueError, RecursionError):
        if is_plain([*arguments, *keywords.values()]) and all(map(str.isidentifier, keywords)):
            each = [*map(_as_code, arguments)]
            each += [f"{key}={_as_code(value)}" for key, value in sorted(keywords.items())]
            return f"({', '.join(each)})" if each else ""
    return None


def as_parameters(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those that env.KEY can stand for."""
    lowered = [*map(str.lower, keywords), *_OURS]
    return {k: v for k, v in keywords.items() if k.isidentifier() and lowered.count(k.lower()) == 1}


def split_reference(reference: str) -> tuple[str, dict[str, Any]]:
    """python:module:make(size=3) is the env python:module:make, with env.size = 3."""
    if not (reference.startswith("python:") and (call := read_call(reference))):
        return reference, {}
    name, arguments, keywords = call
    own = {key: value for key, value in as_parameters(keywords).items() if is_plain(value)}
    rest = as_call(arguments, {key: keywords[key] for key in keywords.keys() - own.keys()})
    return (reference if rest is None else name + rest), own


def is_constant(value: Any) -> bool:
    """Plain data that nothing can change, so that a copy serves as well."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    return value is None or type(value) in _SCALARS


def to_json(value: Any) -> Any:
    return value if _json_keeps(value) else {_LITERAL: as_literal(value)}


def from_json(value: Any) -> Any:
    is_literal = isinstance(value, dict) and list(value) == [_LITERAL]
    return from_literal(str(value[_LITERAL])) if is_literal else value


def _json_keeps(value: Any) -> bool:
    if isinstance(value, dict):
        keys = all(isinstance(key, str) and not key.startswith("$") for key in value)
        return keys and all(map(_json_keeps, value.values()))
    if isinstance(value, list):
        return all(map(_json_keeps, value))
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, tuple)
