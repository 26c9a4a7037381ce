"""Leaving to `lmmse` the users whose channel is too smooth for the uplink to help."""

import numpy as np

from ...core.arrays import Array, cast, constant, namespace, power, scaled
from ...core.grid import PilotGrid
from ..base import Observation
from ..lmmse import LMMSEFilter

# A band of n pilots resolves only n delays, and a filter on those errs by about this / n³ of the channel's power.
_NARROW_BAND_ERROR = 0.1
# About the share of the noise that `lmmse` leaves on a smooth channel.
_NOISE_LEFT = 0.3
# Up to this many pilots, the links' timing and paths are matched so coarsely that a filter can be far off. It is
# pulled towards `lmmse` once their squared distance exceeds _FURTHEST·n(n − 1) times the error expected of `lmmse`.
_FEW_PILOTS, _FURTHEST = 8, 0.017
# A wider band resolves the uplink's paths well enough, however sparse its comb.
_NARROW_SUBCARRIERS = 200


def roughness(observation: Observation, grid: PilotGrid) -> Array:
    """The power [batch] in the pilots' bends, above the noise. A single pilot shows none.

    The scale is such that an aliased path at a random delay adds its own power.
    """
    xp = namespace(observation.pilots)
    if len(grid.comb) == 1:
        return xp.zeros_like(observation.noise_var)
    pilots = xp.take(constant(observation.pilots), grid.comb, axis=-1)
    steps = pilots[..., 1:] - pilots[..., :-1]
    bends = power(steps[..., 1:] - steps[..., :-1]) / 6 if len(grid.comb) > 2 else power(steps) / 2
    return xp.maximum(xp.mean(bends, axis=(1, 2, 3)) - constant(observation.noise_var), 0)


def trust(band: Array, other: Array, error: Array) -> Array:
    """The weight [batch, 1, 1, 1] of `band` in its best blend with an `other` estimate of this squared `error`."""
    xp = namespace(band)
    return constant(xp.minimum(error / (xp.mean(power(band - other), axis=(1, 2, 3), keepdims=True) + 1e-12), 1))


def lmmse_where_smooth(band: Array, observation: Observation, lmmse: LMMSEFilter, floor: float) -> Array:
    """A filter's `band`, replaced by the estimate of `lmmse` for users who are smoother than the filter is accurate.

    `floor` is the filter's own error on the widest band, as a share of the channel's power.
    """
    xp, pilots = namespace(band), len(lmmse.grid.comb)
    if pilots == 1:  # A single pilot gives the uplink nothing to line up with.
        return lmmse.upsample(observation)
    lmmse_error = (roughness(observation, lmmse.grid) + _NOISE_LEFT * observation.noise_var)[:, None, None, None]
    weight = cast(lmmse_error >= max(floor, _NARROW_BAND_ERROR / pilots**3), "float32")
    is_narrow = pilots <= (_FEW_PILOTS if lmmse.grid.subcarriers <= _NARROW_SUBCARRIERS else 3)
    if xp is np and not is_narrow and weight.all():
        return band
    smooth = lmmse.upsample(observation)
    if is_narrow:
        weight = weight * trust(band, smooth, _FURTHEST * pilots * (pilots - 1) * lmmse_error)
    return smooth + scaled(band - smooth, weight)
