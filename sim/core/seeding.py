"""Random streams that depend on the seed, the purpose and the user, and on nothing else."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The generator for one purpose and, say, one user and snapshot. No chunk size or worker count changes it."""
    key = (zlib.crc32(purpose.encode()), *map(int, indices))
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Circular Gaussian complex64 samples of unit variance."""
    return (rng.standard_normal((*shape, 2), np.float32) * np.float32(np.sqrt(0.5))).view(np.complex64)[..., 0]
