"""One setting as the user gave it, and how its text becomes a value."""

import decimal
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from puffer.config.arguments import as_plain, from_literal
from puffer.config.parameters import Parameter
from puffer.errors import BadInput

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    key: str  # section.key
    value: Any  # text, or a Python value
    origin: str  # starts an error message: "file.ini:12" or "--flag"
    file: Path | None = None
    typed: str = ""  # the key before it was made canonical
    is_quoted: bool = False  # or a Python value: so text is text, wherever text may stand

    @property
    def spelled_key(self) -> str:
        """With the capitals of its last part, which a Python env's constructor may need."""
        start, _, last = self.key.rpartition(".")
        typed = self.typed.rpartition(".")[2].strip().replace("-", "_")
        return f"{start}.{typed}" if typed.lower() == last else self.key

    def error(self, message: str) -> BadInput:
        return BadInput(f"{self.origin}: {message}")

    def renamed(self, key: str, value: Any) -> "Entry":
        return replace(self, key=key, value=value)

    @property
    def literal(self) -> Any:
        """The value, with text read as a boolean, a number or None if it is one."""
        if not isinstance(self.value, str):
            return self.value
        word = self.value.strip()
        bare = re.split("[#;]", word)[0].strip()
        if self.file and not self.is_quoted and _literal(bare) != bare:
            word = bare  # a comment may follow these without a space
        literal = _literal(word)
        return self.value if literal == word else literal

    @property
    def argument(self) -> Any:
        """For a parameter of no declared type. It must survive being saved."""
        if isinstance(self.value, str) and not self.is_quoted:
            is_bracketed = self.value.startswith(("[", "{", "(", '"'))
            return from_literal(self.value) if is_bracketed else self.literal
        try:
            return as_plain(self.value)
        except (TypeError, ValueError, RecursionError):
            raise self.error(
                f"{self.key} must be text, a number, or a list, tuple or dict of those"
            ) from None

    def parse(self, parameter: Parameter) -> Any:
        is_text = parameter.kind in (str, list) and not (parameter.unset and self.literal is None)
        value = self.value if is_text else self.literal
        if isinstance(value, str) and parameter.unset:
            value = None if value.strip().lower() == parameter.unset else value
        try:
            return parameter.check(self.key, value)
        except BadInput as error:
            raise type(error)(f"{self.origin}: {error}") from None


def last_value(entries: Sequence[Entry], *keys: str) -> str | None:
    return next((str(entry.value) for entry in reversed(entries) if entry.key in keys), None)


def canonical_key(name: str) -> str:
    """Letter case, hyphens and stray spaces do not matter, and [base] keys need no prefix."""
    parts = [part.strip() for part in name.lower().split(".")]
    is_set_name = parts[0] == "tasks" and len(parts) > 2
    parts = [p if is_set_name and i == 1 else p.replace("-", "_") for i, p in enumerate(parts)]
    return ".".join(parts if len(parts) > 1 else ["base", *parts])


def _literal(word: str) -> Any:
    if word.lower() in BOOLEANS:
        return BOOLEANS[word.lower()]
    if word.lower() == "none":
        return None
    if len(word) > 400 or not _NUMBER.fullmatch(word):
        return word
    number = decimal.Decimal(word)  # exact, unlike a float, for 1e17 + 1 written out
    is_whole = number == number.to_integral_value() and "." not in word
    return int(number) if is_whole else float(number)


def entries_from(settings: Mapping[str, object]) -> list[Entry]:
    return [
        Entry(canonical_key(key), value, f"settings[{key!r}]", typed=key, is_quoted=True)
        for key, value in settings.items()
    ]
