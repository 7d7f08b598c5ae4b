"""The record of a live source's pulls, from which a resume takes those not yet played."""

import json
import os
from collections import deque
from collections.abc import Callable

from puffer.errors import RunFailed
from puffer.store.files import Appender, Folder, writing

Item = int | str  # a seed, or a level's text


class Journal:
    """Every pull, one JSON value a line. Those past `offset` have not been dealt."""

    def __init__(
        self, folder: Folder, name: str, offset: int, check: Callable[[object], Item]
    ) -> None:
        path, self.offset = folder.path / name, offset
        with writing(path), folder.open(name, "a+b") as file:
            if file.seek(0, os.SEEK_END) < offset:
                raise RunFailed(f"{path} is shorter than the checkpoint says: tasks would be lost")
            file.seek(offset)
            *lines, _ = file.read().split(b"\n")  # a kill may tear the last
        self.backlog: deque[tuple[Item, int]] = deque()  # with the size of each line
        end = offset
        for line in lines:
            try:
                self.backlog.append((check(json.loads(line)), len(line) + 1))
            except (ValueError, RecursionError) as error:
                raise RunFailed(f"{path} is damaged at byte {end}: {error}") from None
            end += len(line) + 1
        self._file = Appender(folder, name, end)

    def add(self, item: Item) -> None:
        line = json.dumps(item) + "\n"
        self._file.append(line)
        self.backlog.append((item, len(line)))

    def take(self) -> Item:
        item, size = self.backlog.popleft()
        self.offset += size
        return item

    def sync(self) -> None:
        self._file.sync()

    def close(self) -> None:
        self._file.close()
