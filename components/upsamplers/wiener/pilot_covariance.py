"""Inverting each beam's pilot covariance C = A·P·Aᴴ + σ²I.

Both classes take the `prior` P [batch, beam, delay], the `noise` σ² [batch, beam, 1] and the `steering` matrix A
[batch, delay, pilot], whose first pilot is at tone 0. No gradient passes through them.
"""

import numpy as np

from ...core.arrays import Array, adjoint, cast, constant, like, namespace, pad, power, scaled
from ...core.transforms import from_delays, to_delays
from ..toeplitz import prediction_filters


class CombCovariance:
    """On a uniform comb C is Toeplitz, so one prediction filter describes its inverse (Gohberg and Semencul)."""

    def __init__(self, prior: Array, noise: Array, steering: Array) -> None:
        xp = namespace(prior)
        prior, noise, self.steering = constant(prior), constant(noise), steering
        lags = correlations(prior, steering)
        self.filter, self.error = _levinson(lags, xp.sum(prior, axis=-1) + noise[..., 0])
        self.pilots = steering.shape[-1]
        self.length = 16 * -(-self.pilots // 8)
        backward = xp.conj(xp.flip(pad(self.filter[..., 1:], self.pilots), axis=-1))
        both = xp.stack([self.filter, backward])[:, :, None]
        self.spectra = from_delays(pad(both, self.length)) * self.length**0.5

    def solve(self, pilots: Array) -> Array:
        """C⁻¹y: [batch, rx, beam, pilot] -> the same."""
        correlated = to_delays(namespace(pilots).conj(self.spectra) * from_delays(pad(pilots, self.length)))
        terms = self.spectra * from_delays(pad(correlated[..., : self.pilots], self.length))
        return scaled(to_delays(terms[0] - terms[1])[..., : self.pilots], 1 / self.error[:, None, :, None])

    def precision(self) -> Array:
        """aᴴC⁻¹a for each delay's steering vector a, [batch, beam, delay], by the Christoffel-Darboux formula."""
        xp, back = namespace(self.filter), adjoint(self.steering)
        ramp = like(np.arange(self.pilots, -self.pilots, -2).astype(np.complex64), self.filter)
        plain, weighted = xp.matmul(self.filter, back), xp.matmul(self.filter * ramp, back)
        return xp.abs(xp.real(xp.conj(plain) * weighted)) / self.error[..., None]


class DenseCovariance:
    """The full matrix, for pilots that are not evenly spaced.

    `lags` [batch, delay, lag] is the steering matrix of the distances between pilots, and `lag_of_pair` [pilot, pilot]
    indexes each pair's distance.
    """

    def __init__(self, prior: Array, noise: Array, steering: Array, lags: Array, lag_of_pair: np.ndarray) -> None:
        xp, self.steering = namespace(prior), steering
        correlation = correlations(constant(prior), lags)
        identity = like(np.eye(len(lag_of_pair), dtype=np.float32), prior)
        self.matrix = xp.take(correlation, lag_of_pair, axis=-1) + cast(
            constant(noise)[..., None] * identity, "complex64"
        )

    def solve(self, pilots: Array) -> Array:
        xp = namespace(pilots)
        return xp.moveaxis(xp.linalg.solve(self.matrix, xp.moveaxis(pilots, 1, -1)), -1, 1)

    def precision(self) -> Array:
        xp = namespace(self.matrix)
        vectors = xp.swapaxes(self.steering, 1, 2)[:, None]
        return xp.abs(xp.sum(xp.conj(vectors) * xp.matmul(xp.linalg.inv(self.matrix), vectors), axis=2))


def _levinson(lags: Array, variance: Array) -> tuple[Array, Array]:
    """The prediction filter [batch, beam, pilot] and its error power [batch, beam] for correlations `lags`."""
    xp, size = namespace(lags), lags.shape[-1]
    if xp is np:
        columns = lags.astype(complex).reshape(-1, size)
        columns[:, 0] = variance.ravel()
        taps, errors = prediction_filters(columns)
        return cast(taps.reshape(lags.shape), "complex64"), cast(errors.reshape(variance.shape), "float32")
    # A graph needs fixed shapes, and with the lag first every step works on whole rows.
    lags = xp.moveaxis(lags, -1, 0)

    def raised(order: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        taps, error = state
        mirrored = xp.take(taps, (order - xp.arange(size)) % size, axis=0)
        reflection = scaled(xp.sum(mirrored * lags, axis=0), -1 / error)
        return taps + reflection * xp.conj(mirrored), error * xp.maximum(1 - power(reflection), 1e-6)

    taps = xp.concatenate([xp.zeros_like(lags[:1]) + 1, xp.zeros_like(lags[1:])], axis=0)
    taps, variance = xp.fori_loop(1, size, raised, (taps, variance))
    return xp.moveaxis(taps, 0, -1), variance


def correlations(prior: Array, steering: Array) -> Array:
    """The pilots' correlation at each lag: `prior` [batch, beam, delay] times `steering` [batch, delay, lag]."""
    if namespace(prior) is np:  # A real product is half the work.
        return np.matmul(cast(prior, "float32"), np.ascontiguousarray(steering).view(np.float32)).view(np.complex64)
    return namespace(prior).matmul(cast(prior, "complex64"), steering)
