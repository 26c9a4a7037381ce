"""Removing the timing offset between the links, from the report and the uplink estimate alone."""

import numpy as np

from ..core.arrays import Array, cast, constant, like, namespace, phasor, power
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.transforms import to_beams, to_delays
from .base import Observation
from .delay_grid import DelayGrid

# Offsets are sought over half a cyclic prefix either way, in steps of this many taps.
_REACH_PREFIXES = 0.5
_STEP_TAPS = 1 / 32
_MOST_BEAMS = 8


def timing_reach(grid: PilotGrid) -> float:
    """The largest offset that is sought, in turns per subcarrier."""
    return min(_REACH_PREFIXES * grid.prefix_s * grid.spacing_hz, 0.45 / grid.pilot_step)


def aligned_uplink(observation: Observation, panel: Panel, grid: PilotGrid) -> Array:
    """The uplink [batch, look, port, srs tone], delayed so that its paths line up with the downlink's.

    The offset is where the two links' beam-delay magnitudes correlate best.
    """
    pilots, uplink = observation.pilots, observation.uplink
    xp, delays = namespace(pilots), DelayGrid(grid)
    # The strongest beams hold nearly all of the evidence.
    order = xp.argsort(-xp.sum(power(to_beams(pilots, panel)), axis=(1, 3)), axis=-1)[:, :_MOST_BEAMS]
    beams = xp.take(like(panel.beam_matrix(), pilots), order, axis=0)[:, None]

    down, up = delays.of_band(xp.matmul(beams, grid.adjoint(pilots))), delays.of_uplink(xp.matmul(beams, uplink))
    down, up = (xp.sum(power(constant(taps)), axis=1) for taps in (down, up))
    lags = np.fft.fftfreq(delays.size).astype(np.float32)

    def best(around: Array, limit: float, step: float, exponent: float) -> Array:
        """The shift [batch], in grid points, at which the powers raised to `exponent` correlate best."""
        seen, heard = (to_delays(cast(x**exponent, "complex64")) for x in (down, up))
        cross = xp.sum(seen * xp.conj(heard), axis=1) * phasor(-2 * np.pi * around[:, None] * like(lags, down))
        candidates = step * np.arange(-int(limit / step), int(limit / step) + 1, dtype=np.float32)
        scores = xp.real(xp.matmul(cross, like(phasor(-2 * np.pi * np.outer(lags, candidates)), cross)))
        return around + xp.take(like(candidates, cross), xp.argmax(scores, axis=-1))

    reach = timing_reach(grid) * delays.period
    # The two links may have different strongest paths. The coarse search therefore compresses the powers, so that
    # the many weak paths count too. The fine search uses magnitudes, which place the peak more exactly.
    shift = best(xp.zeros_like(down[:, 0, 0]), reach, 0.5, exponent=0.3)
    shift = best(shift, 0.625, _STEP_TAPS * delays.oversampling, exponent=0.5)
    ramp = like((-2 * np.pi / delays.period * np.array(grid.uplink)).astype(np.float32), down)
    return uplink * phasor(shift[:, None, None, None] * ramp)
