"""NR's QAM (TS 38.211 5.1), as two independent amplitudes, which makes exact demapping cheap."""

import functools

import numpy as np


@functools.cache
def _amplitudes(bits_per_symbol: int) -> tuple[np.ndarray, np.ndarray]:
    """One axis's levels [level], and their bits [bit, level]."""
    count = bits_per_symbol // 2
    bits = np.arange(2**count) >> np.arange(count)[::-1, None] & 1
    levels = np.zeros(2**count)
    for position, row in enumerate(bits[::-1]):
        levels = (1 - 2 * row) * (2**position - levels)
    return (levels / np.sqrt(2 * np.mean(levels**2))).astype(np.float32), bits.astype(np.float32)


def modulate(bits: np.ndarray, bits_per_symbol: int) -> np.ndarray:
    """[symbol · bit] -> complex64 [symbol], of unit mean power."""
    per_axis = bits.reshape(-1, bits_per_symbol // 2, 2).view(np.uint8).transpose(1, 0, 2)
    labels = functools.reduce(lambda high, low: 2 * high + low, per_axis)
    return _amplitudes(bits_per_symbol)[0].take(labels).view(np.complex64)[:, 0]


def demodulate(symbols: np.ndarray, sinrs: np.ndarray, bits_per_symbol: int) -> np.ndarray:
    """Unbiased complex64 `symbols` and their `sinrs`, both [symbol] -> log P(0)/P(1), [symbol · bit]."""
    levels, bits = _amplitudes(bits_per_symbol)
    metrics = np.subtract.outer(levels, symbols.view(np.float32))
    metrics *= metrics
    metrics -= metrics.min(axis=0)
    metrics *= -np.repeat(sinrs.astype(np.float32, copy=False), 2)
    likelihoods = np.exp(np.maximum(metrics, -40, out=metrics), out=metrics)
    llrs = np.log(((1 - bits) @ likelihoods) / (bits @ likelihoods))
    return llrs.reshape(len(bits), -1, 2).swapaxes(0, 1).ravel()
