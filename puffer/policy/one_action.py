"""One action, as numpy for the env. It also has `numpy()`, so code that reads a batch reads it."""

from typing import Any

import numpy as np


class _Choice(np.int64):
    def numpy(self) -> np.ndarray:
        return np.array(int(self))

    def __repr__(self) -> str:
        return repr(np.int64(self))


class _Array(np.ndarray):
    def numpy(self) -> np.ndarray:
        return np.asarray(self)

    def __repr__(self) -> str:
        return repr(self.numpy())

    def __array_wrap__(self, result: Any, *_: Any) -> Any:
        """What an env computes from an action is plain numpy."""
        return np.asarray(result)[()]


def one_action(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: one_action(each) for key, each in action.items()}
    if isinstance(action, tuple):
        return tuple(map(one_action, action))
    return _Choice(action) if isinstance(action, np.integer) else np.asarray(action).view(_Array)
