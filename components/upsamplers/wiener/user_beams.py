"""Beams fitted to each user, in which its paths leak less than in the panel's fixed DFT beams."""

import numpy as np

from ...core.arrays import Array, adjoint, constant, like, namespace, phasor, power
from ...core.geometry import Panel

# Candidate ratios of the uplink carrier to the downlink's, by which the uplink's beams squint.
_CARRIER_RATIOS = np.arange(0.8, 1.21, 0.025, dtype=np.float32)
_SEARCH_OVERSAMPLING = 8


def beam_shape(panel: Panel, oversampling: int) -> tuple[int, int]:
    """How many modes and directions `user_beams` gives: beam = mode·directions + direction."""
    length = max(panel.rows, panel.columns)
    return panel.ports // length, oversampling * length


def user_beams(pilots: Array, uplink: Array, panel: Panel, oversampling: int) -> tuple[Array, Array]:
    """The downlink's beams and the matching ones of the uplink: `oversampling` unitary bases, [batch, beam, port].

    Along the panel's longer side they are DFT beams, turned so that one points at the strongest direction. Across its
    shorter side and its polarisations, where paths are too close to resolve, they are the user's eigenvectors.
    """
    xp = namespace(pilots)
    modes, length = beam_shape(panel, 1)
    layout = np.arange(panel.ports).reshape(panel.polarizations, panel.columns, panel.rows)
    ports = (layout.swapaxes(1, 2) if panel.columns >= panel.rows else layout).ravel()

    def covariance(x: Array) -> Array:
        """The covariance of the ports, [batch, mode, element, mode, element]."""
        x = xp.take(constant(x), ports, axis=2)
        return xp.reshape(xp.sum(xp.matmul(x, adjoint(x)), axis=1), (-1, modes, length, modes, length))

    def steering(frequencies: Array) -> Array:
        return phasor(-2 * np.pi * frequencies[..., None] * like(np.arange(length, dtype=np.float32), pilots))

    def spectrum(cov: Array, frequencies: np.ndarray) -> Array:
        """Magnitude towards each spatial frequency: [...] -> [batch, ...]."""
        along = sum(cov[:, mode, :, mode] for mode in range(modes))
        lags = np.subtract.outer(np.arange(length), np.arange(length))
        by_lag = (lags.reshape(-1, 1) == np.arange(1 - length, length)).astype(np.complex64)
        table = phasor((-2 * np.pi * np.outer(np.arange(1 - length, length), frequencies)).astype(np.float32))
        sums = xp.matmul(xp.matmul(xp.reshape(along, (-1, length * length)), like(by_lag, cov)), like(table, cov))
        return xp.reshape(power(sums) ** 0.25, (-1, *frequencies.shape))

    down = covariance(pilots)
    search = np.fft.fftfreq(_SEARCH_OVERSAMPLING * length).astype(np.float32)
    seen = spectrum(down, search)
    heard = spectrum(covariance(uplink), np.outer(_CARRIER_RATIOS, search))
    agreement = xp.sum(heard * seen[:, None], axis=-1) / xp.sqrt(xp.sum(heard * heard, axis=-1) + 1e-20)
    ratio = xp.take(like(_CARRIER_RATIOS, pilots), xp.argmax(agreement, axis=-1))
    strongest = xp.take(like(search, pilots), xp.argmax(seen, axis=-1))
    directions = oversampling * length
    frequencies = strongest[:, None] + like(np.arange(directions, dtype=np.float32), pilots) / directions
    frequencies = frequencies - xp.round(frequencies)

    across = sum(down[:, :, element, :, element] for element in range(length))
    eigenmodes = adjoint(xp.linalg.eigh(across)[1]) * length**-0.5

    def beams(frequencies: Array) -> Array:
        product = eigenmodes[:, :, None, :, None] * steering(frequencies)[:, None, :, None, :]
        return xp.take(xp.reshape(product, (-1, oversampling * panel.ports, panel.ports)), np.argsort(ports), axis=-1)

    return beams(frequencies), beams(frequencies * ratio[:, None])
