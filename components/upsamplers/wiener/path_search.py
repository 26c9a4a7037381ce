"""The exact delays of a user's strongest paths.

A path between two points of a delay grid needs two or three of them, so it collects that many times the noise and
cannot be told from an aliased path nearby. At its exact delay it needs one. Delays here are in turns per subcarrier.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, adjoint, cast, constant, delay_phasors, gather, like, namespace, power
from ..delay_grid import DelayGrid

# For each round: how many of the paths so far it keeps, and how many peaks of the residual it adds to them.
_ROUNDS = ((0, 14), (14, 10), (20, 8))
PATHS = sum(_ROUNDS[-1])
_LONGEST_STEP_TAPS = 0.3
# The standard deviation of the downlink's delays about the aligned uplink's: common to all paths, and of each path.
_COMMON_SPREAD_TAPS, _OWN_SPREAD_TAPS = 0.1, 0.02


class FoundPaths(NamedTuple):
    turns: Array  # [batch, path]
    gains: Array  # [batch, antenna, path]
    rest: Array  # [batch, antenna, tone]: what the paths do not explain


def find_paths(uplink: Array, delays: DelayGrid) -> FoundPaths:
    """Fits `PATHS` paths to the `uplink` [batch, antenna, srs tone] at unit power. Spare ones fit the noise."""
    xp, uplink = namespace(uplink), constant(uplink)
    tones, rest = np.array(delays.grid.uplink), uplink
    turns: Array = None
    variances: Array = None
    for kept, added in _ROUNDS:
        new_turns, new_variances = _peaks(rest, delays, added)
        left = xp.mean(power(rest), axis=(1, 2))[:, None] + 1e-5
        noise = xp.maximum(left - xp.sum(new_variances, axis=-1, keepdims=True), 0.1 * left)
        if kept:
            strongest = xp.argsort(-variances, axis=-1)[:, :kept]
            new_turns = xp.concatenate([gather(turns, strongest), new_turns], axis=-1)
            new_variances = xp.concatenate([gather(variances, strongest), new_variances], axis=-1)

        gains, slope, curvature = _linearize(uplink, tones, new_turns, noise / (new_variances + 1e-12), delays.sounded)
        damping = _diagonal(0.02 * xp.abs(xp.diagonal(curvature, axis1=1, axis2=2)) + 3 * noise)
        turns = new_turns + _step(curvature + damping, slope) / delays.sounded

        waves = delay_phasors(turns, tones)
        back = adjoint(waves)
        inverse = _inverse(xp.matmul(waves, back), noise / (xp.mean(power(gains), axis=1) + 1e-12))
        gains = xp.matmul(xp.matmul(uplink, back), inverse)
        rest, variances = uplink - xp.matmul(gains, waves), xp.mean(power(gains), axis=1)
    return FoundPaths(turns, gains, rest)


def on_downlink(paths: FoundPaths, pilots: Array, tones: np.ndarray, noise: Array, subcarriers: int) -> Array:
    """The paths' delays [batch, path], moved to fit `pilots` [batch, antenna, tone] with `noise` [batch, 1]."""
    xp = namespace(pilots)
    # Weak paths that were not found act as noise.
    noise = noise + 0.01
    ridge = noise / (xp.mean(power(paths.gains), axis=1) + 1e-12)
    spread = _OWN_SPREAD_TAPS**2 * np.eye(PATHS) + _COMMON_SPREAD_TAPS**2
    stiffness = noise[..., None] * like(np.linalg.inv(2 * spread).astype(np.float32), noise)
    shift = xp.zeros_like(paths.turns)
    for _ in range(2):
        _, slope, curvature = _linearize(constant(pilots), tones, paths.turns + shift / subcarriers, ridge, subcarriers)
        shift = shift + _step(curvature + stiffness, slope - xp.matmul(stiffness, shift[..., None])[..., 0])
    return paths.turns + shift / subcarriers


def _peaks(rest: Array, delays: DelayGrid, count: int) -> tuple[Array, Array]:
    """The delays and powers [batch, count] of the highest peaks, placed between grid points by a parabola."""
    xp = namespace(rest)
    level = xp.log(xp.mean(power(delays.of_uplink(rest, tapered=True)), axis=1) + 1e-20)
    before, after = xp.roll(level, 1, axis=-1), xp.roll(level, -1, axis=-1)
    height = xp.where((level > before) & (level >= after), level, level - 100)
    highest = xp.take(xp.argsort(-height, axis=-1), np.arange(count) % delays.size, axis=-1)
    between = xp.clip((after - before) / (2 * xp.abs(2 * level - before - after) + 1e-6), -0.5, 0.5)
    turns = like(delays.turns.astype(np.float32), level) + between / delays.period
    return gather(turns, highest), xp.exp(gather(level, highest))


def _linearize(
    data: Array, tones: np.ndarray, turns: Array, ridge: Array, subcarriers: int
) -> tuple[Array, Array, Array]:
    """The paths' gains, and the slope and curvature of the fit with respect to their delays, per tap.

    The gains are refitted as the delays move (variable projection, in Kaufman's form).
    `ridge` [batch, path] is the noise over each path's variance.
    """
    xp, count = namespace(data), turns.shape[-1]
    waves = delay_phasors(turns, tones)
    rates = like((-2j * np.pi * (tones - tones.mean()) / subcarriers).astype(np.complex64), data)
    both = xp.concatenate([waves, waves * rates], axis=1)
    back = adjoint(both)
    gram, heard = xp.matmul(both, back), xp.matmul(data, back)
    inverse, cross = _inverse(gram[:, :count, :count], ridge), gram[:, :count, count:]
    gains = xp.matmul(heard[..., :count], inverse)
    slope = xp.sum(xp.real(xp.conj(gains) * (heard[..., count:] - xp.matmul(gains, cross))), axis=1)
    free = gram[:, count:, count:] - xp.matmul(adjoint(cross), xp.matmul(inverse, cross))
    return gains, slope, xp.real(xp.conj(xp.matmul(adjoint(gains), gains)) * free)


def _step(curvature: Array, slope: Array) -> Array:
    xp = namespace(slope)
    return xp.clip(xp.linalg.solve(curvature, slope[..., None])[..., 0], -_LONGEST_STEP_TAPS, _LONGEST_STEP_TAPS)


def _inverse(gram: Array, ridge: Array) -> Array:
    # The extra 1e-5 of the diagonal keeps the matrix invertible in single precision when two paths share a delay.
    xp = namespace(gram)
    return xp.linalg.inv(gram + cast(_diagonal(ridge + 1e-5 * xp.real(gram[:, 0, :1])), "complex64"))


def _diagonal(values: Array) -> Array:
    return values[..., None] * like(np.eye(values.shape[-1], dtype=np.float32), values)
