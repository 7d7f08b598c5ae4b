"""Finding the class that a file holds, and giving a file to a class that has none of its own."""

import contextlib
import hashlib
import importlib.util
import linecache
import logging
import sys
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from puffer.envs.building.binaries import writable_cache
from puffer.envs.compiled.env import Env, name_of_class
from puffer.envs.compiled.plain import own_places
from puffer.envs.compiled.program import is_installed
from puffer.envs.compiled.writing import NoSource, source_of
from puffer.errors import BadInput, explained
from puffer.system.text import read_source

LOST = "the source of {} could not be kept, since {}: give the class itself as env="

logger = logging.getLogger("puffer")


@dataclass(frozen=True)
class Lent:
    """While this is kept, its path stands for the class itself, whose errors name its own lines."""

    cls: type[Env]
    path: Path


_lent = weakref.WeakValueDictionary[Path, Lent]()


def lend_class(cls: type[Env], spare_cache: Path) -> Lent:
    try:
        text = source_of(cls)
    except NoSource as reason:
        message = LOST.format(cls.__name__, reason)
        logger.warning("%s, to evaluate or resume a run", message)
        text = f"raise ValueError({message!r})  # {id(cls)}\n"
    cache, content = writable_cache(spare_cache), text.encode()
    path = cache / f"class-{hashlib.sha256(content).hexdigest()[:32]}" / f"{name_of_class(cls)}.py"
    try:
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            Path(scratch, "out").write_bytes(content)
            Path(scratch, "out").replace(path)
    except OSError as error:
        raise explained(error, f"cannot write {path}") from None
    _lent[path] = lent = Lent(cls, path)
    return lent


def class_at(path: Path) -> tuple[type[Env], dict[Path, bytes]]:
    """Gives the files beside it that it has imported too."""
    if lent := _lent.get(path):
        return lent.cls, {}
    module, content = ModuleType(f"{path.stem} (an env)"), read_source(path)
    module.__file__ = str(path)
    with _importing_afresh(path.parent) as files:
        sys.modules[module.__name__] = module  # a dataclass looks for it
        try:
            linecache.checkcache()
            exec(compile(content, path, "exec", dont_inherit=True), vars(module))
        except BadInput:
            raise
        except (Exception, SystemExit) as error:
            said = "\n".join([f"cannot run {path}: {error!r}", *own_places(error)])
            raise BadInput(said) from error
        finally:
            del sys.modules[module.__name__]
    return _class_in(module, path), files | {path: content}


def _class_in(module: ModuleType, path: Path) -> type[Env]:
    found = {x for x in vars(module).values() if isinstance(x, type) and issubclass(x, Env)} - {Env}
    named = [x for x in found if x.__name__.lower() == path.stem.lower().replace("_", "")]
    last = named or [x for x in found if not any(x in other.__mro__[1:] for other in found)]
    if len(last) > 1:
        names = ", ".join(sorted(x.__name__ for x in last))
        raise BadInput(f"{path} has several envs ({names}): name the file after the one to train")
    if not last:
        raise BadInput(
            f"{path} has no class that derives from puffer.Env. A Gymnasium env is named as in "
            f"python:{path.stem}:Class"
        )
    return last[0]


def _lies_in(folder: Path, name: str, module: ModuleType) -> bool:
    """As it would if Python had found it there."""
    first = folder / name.partition(".")[0]
    places = getattr(module, "__file__", None), *getattr(module, "__path__", ())
    return any(Path(x).is_relative_to(first) or x == f"{first}.py" for x in filter(None, places))


@contextlib.contextmanager
def _importing_afresh(folder: Path) -> Iterator[dict[Path, bytes]]:
    """A module in the folder is read as it is now, whichever of its name this process has. The dict
    is filled with those that were."""
    files: dict[Path, bytes] = {}
    names = {path.name.removesuffix(".py") for path in folder.iterdir()} - {"__main__"}

    def own_modules() -> dict[str, ModuleType]:
        named = {k: x for k, x in sys.modules.items() if k.partition(".")[0] in names}
        return {name: x for name, x in named.items() if x and not is_installed(x)}

    hidden = {name: sys.modules.pop(name) for name in own_modules()}
    before = sys.path[:], sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    sys.dont_write_bytecode = True  # a run's copy stays as it is
    try:
        yield files
    finally:
        sys.path[:], sys.dont_write_bytecode = before
        for name, module in own_modules().items():
            if _lies_in(folder, name, module):
                del sys.modules[name]
                if file := getattr(module, "__file__", None):
                    files[Path(file)] = read_source(Path(file))
        sys.modules.update(hidden)
