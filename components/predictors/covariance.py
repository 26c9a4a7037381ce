"""Covariances for linear prediction."""

import numpy as np

from ..core.arrays import adjoint


def covariance(rows: np.ndarray) -> np.ndarray:
    """The mean of conj(x[i])·x[j] over the rows x: [..., row, n] -> complex128 [..., n, n]."""
    return (adjoint(rows) @ rows).astype(np.complex128) / rows.shape[-2]


def both_ways(lags: np.ndarray) -> np.ndarray:
    """A covariance [..., n, n] averaged with that of the series read backwards, which has the same spectrum."""
    return (lags + lags[..., ::-1, ::-1].conj()) / 2
