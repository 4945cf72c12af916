"""Randomness that depends on names alone, never on order, process or what ran before."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def key(*parts: object) -> int:
    """A stable 64-bit hash of the parts' text."""
    text = "\x1f".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def keys(words: Sequence[str]) -> NDArray[np.uint64]:
    """The `key` of each word."""
    digests = [hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words]
    return np.frombuffer(b"".join(digests), "<u8")


def generator(*parts: object) -> np.random.Generator:
    """The random stream named by `parts`, such as (seed, site, stage, round)."""
    return np.random.Generator(np.random.PCG64(key(*parts)))


def mix(keys: NDArray[np.uint64], salt: NDArray[np.uint64] | np.uint64) -> NDArray[np.uint64]:
    """A hash of each key with its salt (SplitMix64's mixer)."""
    x = keys * np.uint64(0x9E3779B97F4A7C15) + salt
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def uniform(keys: NDArray[np.uint64], *purpose: object) -> NDArray[np.float64]:
    """One draw from (0, 1) per key, independent between purposes."""
    bits = mix(keys, np.uint64(key(*purpose))) >> np.uint64(12)
    return (bits.astype(np.float64) + 0.5) / 2.0**52


def some_pairs(items: int, most: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Draws up to `most` different pairs of items, each with the lower first."""
    total = items * (items - 1) // 2
    numbers = random.choice(total, min(most, total), replace=False)
    higher = ((1 + np.sqrt(1 + 8 * numbers)) // 2).astype(np.int64)
    return np.column_stack([numbers - higher * (higher - 1) // 2, higher])
