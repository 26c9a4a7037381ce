"""The timing offset between the links, from the likelihood of a sparse comb's pilots.

A few pilots fold all paths onto a few taps, where magnitudes no longer show the offset. The likelihood also asks
whether each beam is silent where the uplink says it should be.
"""

import numpy as np

from ...core.arrays import Array, adjoint, constant, delay_phasors, like, namespace, power, scaled
from .pilot_covariance import correlations

# With up to FEW_PILOTS the uplink's paths are timed in this way, and with VERY_FEW_PILOTS its whole spectrum too.
# With more, the correlation of magnitudes is the safer search on a weak uplink.
FEW_PILOTS, VERY_FEW_PILOTS = 30, 20
_STEP_TAPS = 1 / 48
# This share of each beam's power counts as noise, since the prior misses some paths.
_MISSED = 0.01


def likeliest_shift(pilots: Array, noise: Array, prior: Array, steering: Array, step: int, reach: float) -> Array:
    """By how much [batch], up to `reach`, the `prior`'s delays should be later. Both are in turns per subcarrier.

    `pilots` [batch, rx, beam, pilot] are `step` subcarriers apart, with `noise` [batch, 1, 1]. `prior` is
    [batch, beam, delay] and `steering` [batch or 1, delay, pilot]. A shift only turns the pilots, so one inverse
    serves all candidates.
    """
    xp, pilots, count = namespace(pilots), constant(pilots), pilots.shape[-1]
    lags = correlations(constant(prior), steering)
    lags = xp.concatenate([xp.conj(xp.flip(lags[..., 1:], axis=-1)), lags], axis=-1)
    floor = constant(noise) + _MISSED * xp.mean(power(pilots), axis=(1, 3))[..., None] + 1e-9
    lags = lags + scaled(like((np.arange(1 - count, count) == 0).astype(np.complex64), lags), floor)
    inverse = xp.linalg.inv(xp.take(lags, np.subtract.outer(np.arange(count), np.arange(count)) + count - 1, axis=-1))
    by_beam = xp.swapaxes(pilots, 1, 2)
    form = xp.sum(xp.matmul(adjoint(by_beam), by_beam) * inverse, axis=1)

    spacing = _STEP_TAPS / (count * step)
    candidates = (spacing * np.arange(-int(reach / spacing), int(reach / spacing) + 1)).astype(np.float32)
    ramps = like(delay_phasors(candidates, step * np.arange(count)), form)
    misfit = xp.sum(xp.real(xp.matmul(ramps, form) * xp.conj(ramps)), axis=-1)
    return xp.take(like(candidates, form), xp.argmin(misfit, axis=-1))
