"""How sure a mean is."""

import numpy as np
from numpy.typing import ArrayLike


def mean_with_margin(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Along the first axis. The margin is Student's, at 95%; 0 for one value."""
    samples = np.asarray(values, float)
    if (count := len(samples)) == 1:
        return samples[0], np.zeros_like(samples[0])
    error = samples.std(axis=0, ddof=1) / np.sqrt(count)
    return samples.mean(axis=0), _students_t(count - 1) * error


def _students_t(freedom: int) -> float:
    """With t = sqrt(freedom) tan(a), the density over a goes as cos(a) ** (freedom - 1)."""
    edges = np.linspace(0, np.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))
