"""Reading a task set's source, and checking its settings against it."""

import re
from pathlib import Path
from typing import NamedTuple

from puffer.config.entries import Entry
from puffer.config.schema import TaskSetSettings
from puffer.errors import BadInput
from puffer.store.files import user_path
from puffer.system.text import matching_files, patterns_under

MAX_SEED = 2**63 - 1  # procedural seeds lie above
FORMS = "seeds:A..B, file:GLOB, procedural or python:module:function"


class SourceName(NamedTuple):
    kind: str  # seeds, file, procedural or python
    argument: str

    @classmethod
    def parse(cls, text: str) -> "SourceName":
        kind, _, argument = (part.strip() for part in text.partition(":"))
        name = cls(kind.lower(), argument)
        patterns = {"seeds": r".*", "file": r".+", "procedural": "", "python": r"[\w.]+:[\w.]+"}
        if name.kind not in patterns or not re.fullmatch(patterns[name.kind], argument, re.DOTALL):
            raise BadInput(f"must be {FORMS}, not {text[:200]!r}")
        return name

    def seeds(self) -> range:
        ends = [Entry("", end, "").literal for end in self.argument.split("..")]
        if len(ends) > 2 or not all(type(end) is int and 0 <= end <= MAX_SEED for end in ends):
            raise BadInput(
                f"must be seeds:A..B with whole numbers from 0 to 2^63 - 1, "
                f"not {self.argument[:200]!r}"
            )
        if ends[0] > ends[-1]:
            raise BadInput(f"has no tasks: {ends[0]} is above {ends[-1]}")
        return range(ends[0], ends[-1] + 1)

    def __str__(self) -> str:
        return f"{self.kind}:{self.argument}" if self.argument else self.kind


def absolute_pattern(pattern: str, entry: Entry) -> str:
    """A relative one starts in the working directory or, failing that, beside its INI."""
    pattern = str(user_path(pattern))
    folders = [Path.cwd(), *([entry.file.resolve().parent] if entry.file else [])]
    candidates = [each for folder in folders for each in patterns_under(folder, pattern)]
    return next(filter(matching_files, candidates), pattern)


def checked_set(name: str, task_set: TaskSetSettings, origins: dict[str, Entry]) -> str:
    """Gives the source in the form in which it is saved. `name` is tasks.NAME."""
    blamed = origins.get(f"{name}.source") or next(
        e for k, e in origins.items() if k.startswith(f"{name}.")
    )
    try:
        source = SourceName.parse(task_set.source)
        if source.kind == "seeds":
            source.seeds()
    except BadInput as error:
        raise blamed.error(f"{name}.source {error}") from None
    for key in ("max_epochs", "easy_threshold", "hard_threshold"):
        if getattr(task_set, key) is not None and source.kind not in ("seeds", "file"):
            raise origins[f"{name}.{key}"].error(
                f"{name}.{key} needs a finite source: seeds: or file:"
            )
    easy, hard = task_set.easy_threshold, task_set.hard_threshold
    if easy is not None and hard is not None and easy <= hard:
        raise origins[f"{name}.easy_threshold"].error(
            f"{name}.easy_threshold must be above hard_threshold"
        )
    if source.kind == "file":
        source = SourceName("file", absolute_pattern(source.argument, blamed))
    return str(source)
