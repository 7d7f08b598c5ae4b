"""Shuffles that are computed and not stored, so any place in any epoch is reached at once."""

import hashlib

import numpy as np

ROUNDS = 6
MIN_BITS = 4  # a Feistel network on fewer mixes poorly


def key_of(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:8], "little")


def mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's mixer, on uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: np.ndarray = x ^ (x >> np.uint64(31))
    return mixed


def shuffled(places: np.ndarray, epochs: np.ndarray, size: int, key: int) -> np.ndarray:
    """What stands at each place of its epoch's permutation of range(size).

    A Feistel network permutes the next power of two; a value beyond `size` goes through again.
    """
    bits = max((size - 1).bit_length(), MIN_BITS)
    keys = mix(epochs.astype(np.uint64) + np.uint64(key))
    values = _feistel(places.astype(np.uint64), keys, bits)
    beyond = np.flatnonzero(values >= size)
    while len(beyond):
        values[beyond] = _feistel(values[beyond], keys[beyond], bits)
        beyond = beyond[values[beyond] >= size]
    return values.astype(np.int64)


def _feistel(values: np.ndarray, keys: np.ndarray, bits: int) -> np.ndarray:
    low_bits, high_bits = bits // 2, bits - bits // 2
    low, high = values & np.uint64(2**low_bits - 1), values >> np.uint64(low_bits)
    for index in range(ROUNDS):
        noise = mix(keys + low + np.uint64(index << 40)) >> np.uint64(64 - high_bits)
        low, high, low_bits, high_bits = high ^ noise, low, high_bits, low_bits
    joined: np.ndarray = high << np.uint64(low_bits) | low
    return joined
