"""Joining the beams through the paths that they share.

A path shows in several neighbouring beams. Solved beam by beam it is one unknown in each, and a sparse comb has too
few pilots for so many. The uplink shows the path's pattern over the beams, its signature, which leaves one unknown.
A path's rows and polarisations fade apart on the two links, so only the directions of one mode are joined.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, adjoint, cast, constant, gather, like, namespace, phasor, power, scaled
from .beam_filter import BeamProblem, BeamWiener, evidence
from .pilot_covariance import CombCovariance, DenseCovariance
from .user_beams import beam_shape, ports_by_mode

_SEARCH_OVERSAMPLING = 8
_POWER_ITERATIONS = 2


class Signatures(NamedTuple):
    """The uplink's paths, as the downlink's beams should see them."""

    patterns: Array  # [batch, mode, direction, path], of unit norm over the directions
    places: Array  # [batch, path]: where each path is among the problem's delays
    paths: Array  # [batch, delay]: the path at each delay, or the number of paths if there is none


def path_patterns(wiener: BeamWiener, problem: BeamProblem, gains: Array, turns: Array) -> tuple[Array, Array]:
    """Each path's pattern [batch, mode, direction, path], and the share of its power that has it, [batch, path].

    `gains` [batch, look, port, path] are the uplink's, and `turns` [batch, path] the delays.
    """
    xp, (modes, length) = namespace(gains), beam_shape(wiener.panel, 1)
    ports, looks, count = ports_by_mode(wiener.panel), gains.shape[1], gains.shape[-1]
    # Every look, row and polarisation hears the path along the panel's longer side: [batch, path, line, element].
    lines = xp.reshape(xp.moveaxis(xp.take(gains, ports, axis=2), -1, 1), (-1, count, looks * modes, length))
    radians = (2 * np.pi * (np.arange(length) - (length - 1) / 2)).astype(np.float32)
    search = np.fft.fftfreq(_SEARCH_OVERSAMPLING * length).astype(np.float32)
    covariance = xp.matmul(xp.swapaxes(lines, 2, 3), xp.conj(lines))
    # Averaging forwards and backwards removes the half of the rays' fading that no change of direction explains.
    covariance = covariance + xp.conj(xp.flip(xp.flip(covariance, axis=2), axis=3))
    towards = phasor(np.subtract.outer(radians, radians).reshape(-1, 1) * -search)
    spectrum = xp.real(xp.matmul(xp.reshape(covariance, (-1, length * length)), like(towards, gains)))
    ramp = xp.reshape(xp.take(like(search, gains), xp.argmax(spectrum, axis=-1)), (-1, count, 1, 1))
    ramp = ramp * like(radians[:, None], gains)
    along = phasor(ramp)
    for _ in range(_POWER_ITERATIONS):
        along = _unit(xp.matmul(covariance, along), axis=2)

    across = xp.reshape(xp.matmul(lines, xp.conj(along)), (-1, count, looks, modes))
    by_look = xp.sum(power(across), axis=-1)
    purity = xp.sum(by_look, axis=-1) / (xp.sum(power(lines), axis=(2, 3)) + 1e-20)
    strongest = cast(xp.argmax(by_look, axis=-1), "int32")[..., None] == like(np.arange(looks, dtype=np.int32), gains)
    across = xp.sum(scaled(across, cast(strongest, "float32")[..., None]), axis=2)
    # The same direction has a steeper phase ramp on the higher carrier.
    along = along * phasor(ramp * (1 / problem.carrier_ratio[:, None, None, None] - 1))
    by_port = xp.reshape(across[..., None] * xp.swapaxes(along, 2, 3), (-1, count, modes * length))
    by_port = xp.swapaxes(xp.take(by_port, np.argsort(ports), axis=-1), 1, 2)[:, None]
    by_beam = xp.matmul(problem.beams, wiener.mixed(by_port, turns)[:, 0])
    return _unit(xp.reshape(by_beam, (-1, modes, length, count)), axis=2), purity


def agreement(signatures: Signatures, gains: Array) -> Array:
    """The share of the power in `gains` [batch, rx, beam, delay] that has its path's pattern, [batch, delay]."""
    xp, patterns = namespace(gains), signatures.patterns
    gains = xp.reshape(gather(gains, signatures.places), (-1, gains.shape[1], *patterns.shape[1:]))
    matching = xp.sum(power(xp.sum(xp.conj(patterns)[:, None] * gains, axis=3)), axis=(1, 2))
    return gather(matching / (xp.sum(power(gains), axis=(1, 2, 3)) + 1e-20), signatures.paths)


def joint_gains(
    covariance: CombCovariance | DenseCovariance,
    pilots: Array,
    prior: Array,
    noise: Array,
    joint_prior: Array,
    signatures: Signatures,
) -> Array:
    """The Wiener estimate [batch, rx, beam, delay] of the gains' part that has the paths' patterns.

    `joint_prior` [batch, beam, delay] is that part's variance. The rest has the variance `prior`, and with the `noise`
    it makes each beam's `covariance` T. With F for what the paths give on the pilots, their amplitudes are
    (I + FᴴT⁻¹F)⁻¹FᴴT⁻¹y, which takes one small inverse for each mode.
    """
    xp, (modes, length, count) = namespace(pilots), signatures.patterns.shape[1:]
    variances = xp.reshape(gather(joint_prior, signatures.places), (-1, modes, length, count))
    shapes = scaled(signatures.patterns, xp.sqrt(xp.sum(variances, axis=2, keepdims=True) + 1e-20))[:, None]
    steering = xp.swapaxes(gather(xp.swapaxes(covariance.steering, 1, 2), signatures.places), 1, 2)

    def by_mode(x: Array) -> Array:
        """[batch, n, beam, pilot] -> [batch, mode, n, direction and pilot]."""
        return xp.swapaxes(xp.reshape(x, (-1, x.shape[1], modes, length * x.shape[-1])), 1, 2)

    def gains(amplitudes: Array) -> Array:
        """[batch, mode, rx, path] -> [batch, rx, beam, path]."""
        by_direction = xp.swapaxes(amplitudes, 1, 2)[:, :, :, None] * shapes
        return xp.reshape(by_direction, (-1, pilots.shape[1], modes * length, count))

    by_beam = xp.swapaxes(xp.reshape(constant(shapes), (-1, modes * length, count)), 1, 2)
    seen = by_beam[..., None] * steering[:, :, None]
    whitened = adjoint(by_mode(covariance.solve(seen)))
    inverse = _inverse(xp.matmul(by_mode(seen), whitened) + like(np.eye(count, dtype=np.complex64), pilots))
    amplitudes = xp.matmul(xp.matmul(by_mode(constant(pilots)), whitened), inverse)
    # As in `evidence`, one step of refinement carries the gradient.
    rest = pilots - xp.matmul(gains(amplitudes), steering[:, None])
    found = xp.reshape(
        gather(evidence(covariance, rest, prior, noise), signatures.places), (-1, pilots.shape[1], *shapes.shape[2:])
    )
    residual = xp.swapaxes(xp.sum(xp.conj(shapes) * found, axis=3), 1, 2) - amplitudes
    return gather(gains(amplitudes + xp.matmul(residual, inverse)), signatures.paths)


def _unit(x: Array, axis: int) -> Array:
    xp = namespace(x)
    return scaled(x, 1 / xp.sqrt(xp.sum(power(x), axis=axis, keepdims=True) + 1e-30))


def _inverse(matrices: Array) -> Array:
    """The inverses of positive definite matrices. XLA has no complex inverse, so tensors get Gauss-Jordan's steps."""
    xp, size = namespace(matrices), matrices.shape[-1]
    if xp is np:
        return np.linalg.inv(matrices)

    def eliminate(index: Array, matrices: Array) -> Array:
        unit = cast(xp.arange(size) == index, "complex64")
        row, column = xp.take(matrices, index, axis=2), xp.take(matrices, index, axis=3)
        pivot = xp.take(row, index, axis=2)[..., None]
        return matrices - (column - unit)[..., None] * ((row + unit) / pivot)[:, :, None]

    return xp.fori_loop(0, size, eliminate, matrices)
