"""env.wrappers: a list of module:callable, each with any literal arguments after the env."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from puffer.errors import BadInput
from puffer.system.imports import import_object

EXAMPLE = "gymnasium.wrappers:ClipAction, gymnasium.wrappers:FrameStackObservation(4)"

Wrapper = Callable[[Any], Any]


def parse_wrappers(items: Sequence[str]) -> list[Wrapper]:
    """The innermost comes first. Nothing in the text is run, but for importing what it names."""
    text = ", ".join(items).replace("\xa0", " ")
    try:
        # Between braces, such a list reads as a dict from modules to names or calls.
        pairs: Any = ast.parse(f"{{{text}}}", mode="eval").body
        return [_wrapper(*pair) for pair in zip(pairs.keys, pairs.values, strict=True)]
    except BadInput:
        raise
    except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError):
        raise BadInput(f"env.wrappers must read like {EXAMPLE}, not {text[:200]!r}") from None


def _wrapper(module: ast.expr, value: ast.expr) -> Wrapper:
    call = value if isinstance(value, ast.Call) else ast.Call(value, [], [])
    function = import_object(f"{ast.unparse(module)}:{ast.unparse(call.func)}", "env.wrappers")
    arguments = [ast.literal_eval(each) for each in call.args]
    keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    return lambda env: function(env, *arguments, **keywords)
