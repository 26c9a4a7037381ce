"""Scores of an estimate against the truth, one value per sample. Both are [batch, stream, port, frequency]."""

import numpy as np

from .core.arrays import Array, power, rms, to_numpy
from .core.errors import CsiloopError


def squared_error_ratio(estimate: Array, truth: Array) -> np.ndarray:
    """‖estimate − truth‖² / ‖truth‖², [batch]."""
    estimate, truth = _pair(estimate, truth)
    scale = rms(truth)
    return power((estimate - truth) * (1 / scale)).reshape(len(truth), -1).mean(axis=1).astype(float)


def nmse_db(estimate: Array, truth: Array) -> float:
    """10·log10 of the mean per-sample ratio."""
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(squared_error_ratio(estimate, truth).mean()))


def squared_cosines(estimate: Array, truth: Array) -> np.ndarray:
    """|êᴴe|² / (‖ê‖²‖e‖²) over the ports, [batch, stream, frequency]. A zero vector scores 0."""
    estimate, truth = (x * (1 / rms(x)) for x in _pair(estimate, truth))
    norms = power(estimate).sum(axis=-2, dtype=float) * power(truth).sum(axis=-2, dtype=float)
    inner = power((estimate.conj() * truth).sum(axis=-2))
    return np.minimum(np.divide(inner, norms, out=np.zeros_like(norms), where=norms > 0), 1)


def gcs(estimate: Array, truth: Array) -> np.ndarray:
    """Generalised cosine similarity, averaged over streams and frequencies, [batch]."""
    return np.sqrt(squared_cosines(estimate, truth)).mean(axis=(1, 2))


def sgcs(estimate: Array, truth: Array) -> np.ndarray:
    """Squared generalised cosine similarity, averaged over streams and frequencies, [batch]."""
    return squared_cosines(estimate, truth).mean(axis=(1, 2))


def _pair(estimate: Array, truth: Array) -> tuple[np.ndarray, np.ndarray]:
    estimate, truth = to_numpy(estimate), to_numpy(truth)
    if estimate.shape != truth.shape or truth.ndim != 4:
        raise CsiloopError(
            f"scores compare two [batch, stream, port, frequency] arrays, not {estimate.shape} and {truth.shape}"
        )
    return estimate, truth
