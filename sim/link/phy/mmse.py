"""The MMSE-IRC receiver. Matrices have their two small axes first, so each step runs over all tones at once."""

import numpy as np


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[i, k, ...] times [k, j, ...] -> [i, j, ...]."""
    out = a[:, 0, None] * b[None, 0]
    for k in range(1, len(b)):
        out += a[:, k, None] * b[None, k]
    return out


def hermitian(a: np.ndarray) -> np.ndarray:
    """[i, j, ...] -> the conjugate [j, i, ...]."""
    return a.conj().swapaxes(0, 1)


def covariance(a: np.ndarray) -> np.ndarray:
    """A·Aᴴ: [i, k, ...] -> [i, i, ...]."""
    return product(a, hermitian(a))


def loaded_inverse(a: np.ndarray, loading: np.ndarray | float) -> np.ndarray:
    """(A + loading·I)⁻¹ for positive semi-definite A [n, n, ...], by Gauss-Jordan elimination."""
    a = a.copy()
    for k in range(len(a)):
        a[k, k] += loading
    for k in range(len(a)):
        # No pivot is below the loading, except by rounding.
        pivot = (1 / np.maximum(a[k, k].real, loading)).astype(a.real.dtype, copy=False)
        a[k, k] = 1
        a[k] *= pivot
        for row in range(len(a)):
            if row != k:
                factor = a[row, k].copy()
                a[row, k] = 0
                a[row] -= factor * a[k]
    return a


def own_and_interference(arrived: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits [group, user, rx, sender, layer, slot, tone], where user i is served by sender i.

    Returns the own channel [rx, layer, group, user, slot, tone] and the others' covariance [rx, rx, ...].
    """
    groups, users, rx, _, _, slots, tones = arrived.shape
    own = np.ascontiguousarray(np.einsum("guruyst->rygust", arrived))
    interference = np.zeros((rx, rx, groups, users, slots, tones), arrived.dtype)
    for user in range(users):
        for sender in set(range(users)) - {user}:
            interference[:, :, :, user] += covariance(np.moveaxis(arrived[:, user, :, sender], 0, 2))
    return own, interference


def mmse_errors(own: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matched filter HᴴR⁻¹ [layer, rx, ...] and the error covariance (I + HᴴR⁻¹H)⁻¹ [layer, layer, ...].

    `own` is H [rx, layer, ...] and `precision` R⁻¹ [rx, rx, ...], for interference and noise of covariance R.
    """
    matched = product(hermitian(own), precision)
    return matched, loaded_inverse(product(matched, own), 1.0)


def noise_precision(interference: np.ndarray, noise_var: np.ndarray | float) -> np.ndarray:
    """R⁻¹ [rx, rx, ...] for the covariance of the `interference` plus noise, inverted in double precision."""
    inverse = loaded_inverse(interference.astype(np.complex128, copy=False), noise_var)
    return inverse.astype(interference.dtype, copy=False)


def ideal_sinrs(arrived: np.ndarray, noise_vars: np.ndarray) -> np.ndarray:
    """The SINRs of a UE that knows its channel and interference, [layer, group, user, slot, tone].

    `arrived` is [group, user, rx, sender, layer, slot, tone], and `noise_vars` [group, user].
    """
    own, interference = own_and_interference(arrived)
    return sinrs(mmse_errors(own, noise_precision(interference, noise_vars[..., None, None]))[1])


def sinrs(errors: np.ndarray) -> np.ndarray:
    """The error covariance [layer, layer, ...] -> each layer's SINR, [layer, ...]."""
    return np.maximum(1 / np.einsum("ii...->i...", errors).real - 1, 0)
