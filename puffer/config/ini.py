"""Reading and writing INI files.

configparser keeps no line numbers, and joins an indented key to the value above it.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from puffer.config.arguments import as_literal
from puffer.config.build import format_build
from puffer.config.entries import Entry, canonical_key
from puffer.config.schema import Config, parameters_of
from puffer.errors import BadInput
from puffer.store import migrations
from puffer.system.text import MAX_INI_BYTES, read_utf8

HEADING = f"# Written by puffer, at format {migrations.FORMAT}"

_SECTION = re.compile(r"\[([^\[\]]*)\]\s*([#;].*)?")
_SETTING = re.compile(r"([\w.\- \t\xa0]+)[=:](.*)")
_QUOTED = re.compile(
    r"""("(?:[^"\\]|\\.)*"|'[^']*'|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019)\s*([#;].*)?"""
)


def read_ini(path: Path) -> list[Entry]:
    return list(parse_ini(read_utf8(path, MAX_INI_BYTES).decode(), path))


def parse_ini(text: str, path: Path) -> Iterator[Entry]:
    section = ""
    first_lines: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, migrations.settings(text).split("\n")), start=1):
        origin = f"{path}:{number}"
        if not line or line[0] in "#;":
            continue
        if header := _SECTION.fullmatch(line):
            section = header[1] + "."
            if re.fullmatch(r"\s*tasks\s*\.[^.]*\.", section, re.IGNORECASE):
                # A set that has a header and no keys still lacks a source.
                name = canonical_key(section + "source")
                if name not in first_lines:
                    yield Entry(name, "", origin, path)
        elif setting := _SETTING.fullmatch(line):
            key = canonical_key(section + setting[1])
            if key in first_lines:
                raise BadInput(f"{origin}: {key} is already set on line {first_lines[key]}")
            first_lines[key] = number
            value, is_quoted = _unquoted(setting[2].strip())
            yield Entry(key, value, origin, path, setting[1], is_quoted)
        else:
            raise BadInput(f"{origin}: expected [section] or key = value, not {line[:60]!r}")


def _unquoted(value: str) -> tuple[str, bool]:
    if not (quoted := _QUOTED.fullmatch(value)):
        return re.split(r"(?:^|\s)[#;]", value)[0].strip(), False
    try:
        return str(json.loads(quoted[1])), True
    except ValueError:
        return quoted[1][1:-1], True


def format_value(value: Any, unset: str = "") -> str:
    if value is None:
        return unset or "none"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, list):
        value = json.dumps(value)
    if isinstance(value, str):
        is_word = re.fullmatch(r"[\w./:*+-]+", value, re.ASCII)
        return value if is_word and Entry("", value, "").literal is value else json.dumps(value)
    return str(value)


def format_argument(value: Any) -> str:
    """Of no declared type, so that `Entry.argument` gives it back with its own."""
    text = format_value(value) if not isinstance(value, list | tuple | dict) else ""
    is_kept = isinstance(value, str) or repr(Entry("", text, "").literal) == repr(value)
    return text if is_kept else as_literal(value)


def format_ini(config: Config) -> str:
    """Every setting, as `--config` reads it back."""

    def env_lines(values: dict[str, Any], prefix: str) -> Iterator[str]:
        for key, value in values.items():
            declared = config.definition.parameters.get(key)
            text = format_value(value, declared.unset) if declared else format_argument(value)
            yield f"{prefix}{key} = {text}"

    lines = [HEADING]
    for name, section in config.sections().items():
        lines.append(f"[{name}]")
        for key, parameter in parameters_of(type(section)).items():
            if f"{name}.{key}" not in config.guessed:
                lines.append(f"{key} = {format_value(getattr(section, key), parameter.unset)}")
        lines += env_lines(getattr(section, "env", {}) if name != "base" else {}, "env.")
        lines.append("")
        if name == "base":
            lines += ["[env]", *env_lines(config.env, ""), ""]
    if config.schedule:
        ranges = (f"env.{key} = {a!r}..{b!r}" for key, (a, b) in config.schedule.items())
        lines += ["[schedule]", *ranges, ""]
    if config.definition.binary and config.definition.binary.own_files:
        lines += format_build(config.definition.binary.build)
    return "\n".join(lines)
