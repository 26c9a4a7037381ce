"""Beams fitted to each user, in which its paths leak less than in the panel's fixed DFT beams."""

import numpy as np

from ...core.arrays import Array, adjoint, constant, like, namespace, phasor, power
from ...core.geometry import Panel

# Candidate ratios of the uplink carrier to the downlink's, by which the uplink's beams squint.
_CARRIER_RATIOS = np.arange(0.8, 1.21, 0.025, dtype=np.float32)
_SEARCH_OVERSAMPLING = 8
# Most FDD bands have their uplink a few per cent below the downlink (TS 38.101-1 Table 5.2-1). A small panel shows the
# ratio poorly, so a candidate's agreement is lowered by this much times its squared distance from the usual one.
_USUAL_RATIO, _PULL = 0.94, 3.0


def beam_shape(panel: Panel, oversampling: int) -> tuple[int, int]:
    """How many modes and directions `user_beams` gives: beam = mode·directions + direction."""
    length = max(panel.rows, panel.columns)
    return panel.ports // length, oversampling * length


def ports_by_mode(panel: Panel) -> np.ndarray:
    """The ports in the order [mode, element along the panel's longer side]."""
    layout = np.arange(panel.ports).reshape(panel.polarizations, panel.columns, panel.rows)
    return (layout.swapaxes(1, 2) if panel.columns >= panel.rows else layout).ravel()


def user_beams(pilots: Array, uplink: Array, panel: Panel, oversampling: int) -> tuple[Array, Array, Array]:
    """The downlink's beams and the matching ones of the uplink: `oversampling` unitary bases, [batch, beam, port].

    Along the panel's longer side they are DFT beams, turned so that one points at the strongest direction. Across its
    shorter side and its polarisations, where paths are too close to resolve, they are the user's eigenvectors.
    The third result is the estimated ratio of the uplink's carrier to the downlink's, [batch].
    """
    xp = namespace(pilots)
    modes, length = beam_shape(panel, 1)
    ports = ports_by_mode(panel)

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
    agreement = agreement / xp.sqrt(xp.sum(seen * seen, axis=-1, keepdims=True) + 1e-20)
    agreement = agreement - like(_PULL * (_CARRIER_RATIOS - _USUAL_RATIO) ** 2, pilots)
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

    return beams(frequencies), beams(frequencies * ratio[:, None]), ratio
