"""[build]: all that an env needs besides its own source."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from puffer.errors import BadInput, explained

MAX_BYTES = 1 << 30  # of the data, which a run holds in memory until it has copied it
MAX_FILES = 100_000


@dataclass(frozen=True)
class Recipe:
    """Every path is absolute."""

    sources: tuple[Path, ...] = ()
    include: tuple[Path, ...] = ()
    libraries: tuple[Path | str, ...] = ()  # a file, or the name of one of the system's
    flags: tuple[str, ...] = ()
    data: tuple[Path, ...] = ()  # files and folders

    def __add__(self, other: "Recipe") -> "Recipe":
        return Recipe(*(getattr(self, key) + getattr(other, key) for key in KEYS))

    def library_files(self) -> list[Path]:
        """A shared library is loaded by its versioned name, which lies beside it."""
        named = [each for each in self.libraries if isinstance(each, Path)]
        shared = [each for each in named if ".so" in each.suffixes]
        kin = (
            other
            for each in shared
            for other in sorted(each.parent.iterdir())
            if other.name.startswith(each.name) and other.resolve() == each.resolve()
        )
        return list(dict.fromkeys([*named, *kin]))

    def read_data(self) -> dict[Path, bytes]:
        files, size = [], 0
        try:
            for named in self.data:
                for path in filter(Path.is_file, named.rglob("*") if named.is_dir() else [named]):
                    files.append(path)
                    size += path.stat().st_size
                    if size > MAX_BYTES or len(files) > MAX_FILES:
                        limits = f"{MAX_BYTES >> 30} GiB and {MAX_FILES:,} files"
                        raise BadInput(f"build.data may hold {limits}, and {named} goes past that")
            return {path: path.read_bytes() for path in sorted(files)}
        except OSError as error:
            raise explained(error, f"cannot read {error.filename}") from None

    def data_named(self, text: str, folder: Path) -> Path | None:
        """Text names data by its path from `folder`, or by its bare name."""
        path = Path(os.path.normpath(folder / text))
        if text and any(map(path.is_relative_to, self.data)):
            return path
        return next((each for each in self.data if each.name == text), None)


KEYS = tuple(field.name for field in dataclasses.fields(Recipe))
